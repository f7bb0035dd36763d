"""All the bytes that are packed by hand. Nothing here opens a socket or needs more than the standard library.

Only the subset of each protocol that the xApp uses is covered. Anything else raises :class:`WireError`.
"""

from ranwatt_common.errors import InputError


class WireError(InputError):
    """Bytes that are damaged, or that use a part of their protocol which is not supported."""
