"""The Linux interfaces that the node and the profiler share: sysfs, procfs and ``perf_event_open``."""
