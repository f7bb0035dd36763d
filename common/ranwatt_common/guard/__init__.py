"""What stands between a controller and a cell: the safety rules, and the way back to the baseline."""

from ranwatt_common.guard.journal import Entry, Journal, default_folder, leftovers
from ranwatt_common.guard.rules import Guard, Trouble

__all__ = ["Entry", "Guard", "Journal", "Trouble", "default_folder", "leftovers"]
