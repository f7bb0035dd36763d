"""Encoders and decoders for the parts of E2AP and its service models that ranwatt uses.

They need only the standard library and open no socket. Anything unsupported raises :class:`WireError`.
"""

from ranwatt_common.errors import InputError


class WireError(InputError):
    """A message is damaged, or uses a part of its protocol that is not supported."""
