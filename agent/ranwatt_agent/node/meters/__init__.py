"""The power meters that a node can read: RAPL, a wall meter, a Prometheus query, or a model of CPU time."""
