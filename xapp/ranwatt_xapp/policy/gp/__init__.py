"""Gaussian processes that learn from a stream, at a cost that does not grow. They know no base station."""

from ranwatt_xapp.policy.gp.basis import Basis, Inputs, basis_of
from ranwatt_xapp.policy.gp.kernel import Curve, Term
from ranwatt_xapp.policy.gp.online import OnlineGP, Records

__all__ = ["Basis", "Curve", "Inputs", "OnlineGP", "Records", "Term", "basis_of"]
