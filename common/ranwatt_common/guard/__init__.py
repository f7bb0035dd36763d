"""What stands between a controller and a cell: the safety rules, and the way back to the baseline."""

from ranwatt_common.guard.departures import Trouble
from ranwatt_common.guard.journal import Entry, Journal, default_folder, leftovers
from ranwatt_common.guard.rules import Guard

__all__ = ["Entry", "Guard", "Journal", "Trouble", "default_folder", "leftovers"]
