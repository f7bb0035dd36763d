"""An imitation of what the O-RAN SC RIC shows an xApp, in front of simulated cells. It has no SCTP."""
