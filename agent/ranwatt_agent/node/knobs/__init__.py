"""Sets the knobs of a real cell and of its host, and tracks the level that each really has."""

from ranwatt_agent.node.knobs.cell import Knobs, adjustable

__all__ = ["Knobs", "adjustable"]
