"""The simulator: cells, a RIC and a host that stand in for hardware."""
