"""Counting a workload's events through ``perf_event_open``, and timing its control cycles."""
