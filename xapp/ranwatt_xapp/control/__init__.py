"""Attaches cells and answers their Reports, whichever way those arrive."""

from ranwatt_xapp.control.cell import Received
from ranwatt_xapp.control.fleet import Attachment, Fleet

__all__ = ["Attachment", "Fleet", "Received"]
