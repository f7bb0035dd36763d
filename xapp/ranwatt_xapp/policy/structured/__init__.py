"""The default model: a GP on each link's rate, and one on the power that their work draws."""

from ranwatt_xapp.policy.structured.policy import StructuredPolicy

__all__ = ["StructuredPolicy"]
