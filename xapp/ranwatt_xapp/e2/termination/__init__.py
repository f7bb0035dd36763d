"""ranwatt's own E2 termination: a small process that holds the SCTP connections for the xApp.

Released gNBs connect only once, so the connection must outlive the xApp. The process also lifts the xApp's
PRB caps when the xApp dies. It never imports NumPy, torch, gRPC or pydantic, so that it starts at once.
"""
