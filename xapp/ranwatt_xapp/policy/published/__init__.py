"""BP-vRAN and SBP-vRAN as published: one GP per target over all eleven inputs.

Ayala-Romero, Garcia-Saavedra, Costa-Perez and Iosifidis, "Bayesian Online Learning for Energy-Aware Resource
Orchestration in Virtualized RANs", IEEE INFOCOM 2021.
"""

from ranwatt_xapp.policy.published.policy import PublishedPolicy

__all__ = ["PublishedPolicy"]
