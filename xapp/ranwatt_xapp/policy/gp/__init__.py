"""Gaussian processes that learn from a stream, in constant time and memory. Nothing here is about radio."""

from ranwatt_xapp.policy.gp.basis import Basis, Inputs, basis_of
from ranwatt_xapp.policy.gp.kernel import Curve, Term
from ranwatt_xapp.policy.gp.online import OnlineGP
from ranwatt_xapp.policy.gp.stratified import StratifiedGP
from ranwatt_xapp.policy.gp.window import Records

__all__ = ["Basis", "Curve", "Inputs", "OnlineGP", "Records", "StratifiedGP", "Term", "basis_of"]
