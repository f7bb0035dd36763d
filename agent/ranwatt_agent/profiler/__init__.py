"""Profiles programs under cache and memory bandwidth allocations, and recommends allocations."""
