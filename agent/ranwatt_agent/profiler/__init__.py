"""Profiles programs under cache and bandwidth allocations, and advises on those allocations."""
