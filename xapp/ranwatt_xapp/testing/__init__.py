"""A test suite for plug-in policies, and a toy cell for writing more tests. Both need only unittest."""

from ranwatt_xapp.testing.contract import PolicyContract

__all__ = ["PolicyContract"]
