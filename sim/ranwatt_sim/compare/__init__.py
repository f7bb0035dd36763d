"""Policies against each other and the oracle, over seeds and scenarios."""
