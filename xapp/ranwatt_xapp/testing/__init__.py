"""Tests for other people's policies, and a toy cell to write more with. They need only unittest."""

from ranwatt_xapp.testing.contract import PolicyContract

__all__ = ["PolicyContract"]
