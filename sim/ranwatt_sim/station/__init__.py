"""The simulated base station and its meter, whose traffic is streams or file transfers."""
