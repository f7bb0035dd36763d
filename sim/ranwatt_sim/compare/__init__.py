"""Compares policies with each other and with the oracle, over seeds and scenarios."""
