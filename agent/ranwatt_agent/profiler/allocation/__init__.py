"""Giving a workload its own CPUs, cache ways and memory bandwidth, and giving them back."""
