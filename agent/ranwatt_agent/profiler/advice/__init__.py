"""Putting profiles to use: the allocation that meets a deadline, and the service that offers it."""
