"""Why the xApp turns a node or an operator away."""

from ranwatt_common.errors import RanwattError


class Refusal(RanwattError):
    """A request that is sound, but cannot be served now. It may be tried again."""


class AlreadyAttached(Refusal):
    """Another stream, or another replica, controls the cell."""


class Superseded(Refusal):
    """A newer stream, or another replica, has taken the cell over."""


class LimitReached(Refusal):
    """One of the stated limits would be passed."""


class Unavailable(Refusal):
    """The xApp is stopping, or the store cannot be reached."""
