"""The agent's side of the stream to the xApp, and the base stations behind it."""

from ranwatt_agent.node.loop import Node, Period

__all__ = ["Node", "Period"]
