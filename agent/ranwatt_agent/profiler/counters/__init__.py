"""Counts a program's events through ``perf_event_open``, and times its control cycles."""
