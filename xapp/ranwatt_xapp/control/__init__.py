"""Attaches cells and answers their Reports with Controls, whether they come over gRPC or over E2."""

from ranwatt_xapp.control.cell import Received
from ranwatt_xapp.control.fleet import Attachment, Fleet

__all__ = ["Attachment", "Fleet", "Received"]
