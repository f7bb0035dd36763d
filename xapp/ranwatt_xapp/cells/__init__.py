"""Attaches cells and answers their Reports, whichever way those arrive."""

from ranwatt_xapp.cells.cell import Received
from ranwatt_xapp.cells.fleet import Attachment, Fleet

__all__ = ["Attachment", "Fleet", "Received"]
