"""Measures how much of its real-time deadline a base station uses to process each slot or subframe."""
