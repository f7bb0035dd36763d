"""Gives a program its own CPUs, cache ways and memory bandwidth, and restores the host afterwards."""
