"""Finds the base station's process on this host, the CPUs that it runs on, and its config."""
