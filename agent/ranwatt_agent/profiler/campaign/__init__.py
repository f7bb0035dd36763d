"""Profiling a workload many times, across allocations and inputs."""
