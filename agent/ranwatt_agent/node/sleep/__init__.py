"""Puts a real cell to sleep and wakes it, which is the knob ``awake``."""
