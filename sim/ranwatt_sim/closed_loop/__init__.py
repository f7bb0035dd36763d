"""Runs simulated cells under a real xApp: over gRPC through the agent's node, or through an emulated RIC."""
