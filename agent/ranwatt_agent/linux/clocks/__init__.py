"""Caps the frequency of the host's CPU cores and uncore through sysfs, and restores it."""
