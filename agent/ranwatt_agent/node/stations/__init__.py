"""What a node needs from a base station, and how a running stack provides it."""
