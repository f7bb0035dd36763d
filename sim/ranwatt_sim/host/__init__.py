"""A simulated server: a kernel with resctrl and MemGuard, and a synthetic program that they slow down."""
