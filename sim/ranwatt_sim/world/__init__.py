"""A simulated cell's load, channel and physics. A ``World`` keeps no state between periods, and no queue."""
