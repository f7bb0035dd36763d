"""Emulators of gNBs' E2 agents and of the O-RAN SC RIC, in front of simulated cells."""
