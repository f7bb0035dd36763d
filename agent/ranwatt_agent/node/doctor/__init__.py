"""The checks of ``ranwatt-agent doctor``, which look at a node's stack, meter and host and change nothing."""
