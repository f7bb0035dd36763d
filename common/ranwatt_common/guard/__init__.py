"""The safety rules that stand between a controller and a cell."""

from ranwatt_common.guard.departures import Trouble
from ranwatt_common.guard.rules import Guard

__all__ = ["Guard", "Trouble"]
