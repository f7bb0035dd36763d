"""A simulated server: a kernel with resctrl and MemGuard, and a synthetic workload that feels them."""
