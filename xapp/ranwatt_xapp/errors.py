"""The errors with which the xApp refuses a node or an operator."""

from ranwatt_common.errors import RanwattError


class Refusal(RanwattError):
    """A valid request that the xApp cannot serve at present. The caller may try again."""


class AlreadyAttached(Refusal):
    """The cell cannot attach, because another stream or replica holds the cell or its meter."""


class Superseded(Refusal):
    """This stream has lost its cell to a newer stream or to another replica."""


class LimitReached(Refusal):
    """Serving the request would exceed a limit, such as ``--max-cells``."""


class Unavailable(Refusal):
    """The xApp is stopping, or the store cannot be reached."""
