"""What is learned about a base station: each link's channel, demand and rate, and the power of their work."""
