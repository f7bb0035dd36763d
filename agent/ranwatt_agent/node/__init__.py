"""The node, which reports a base station's periods to the xApp and applies the xApp's answers."""

from ranwatt_agent.node.loop import Node, Period

__all__ = ["Node", "Period"]
