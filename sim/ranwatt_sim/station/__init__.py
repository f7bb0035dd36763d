"""The simulated base station and its meter. Its traffic is fixed-rate streams or file transfers."""
