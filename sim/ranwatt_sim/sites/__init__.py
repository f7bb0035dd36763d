"""Simulated sites: several carriers on one meter and one host, some of which can sleep."""
