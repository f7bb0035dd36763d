"""Profiles a program many times, under several allocations and on several inputs."""
