"""Tells the late slots that a lowered clock may have caused from those that the host has at any clock."""

import math
from collections import deque
from statistics import median
from typing import Final

_REMEMBERED_COUNTS: Final = 15
_SIGMAS: Final = 3.0


class LateSlots:
    """Judges each count of late slots against the host's own rate.

    The host's own rate λ is the median of the latest counts. It starts at zero, so on a host that is usually
    on time every late slot is too many, and a burst at start-up does not become the norm. A count n is too
    many if it lies above the Poisson spread of that rate:

        n > λ + 3 √λ
    """

    def __init__(self) -> None:
        self._counts = deque([0.0] * _REMEMBERED_COUNTS, maxlen=_REMEMBERED_COUNTS)

    def too_many(self, count: int | None, *, lowered: bool) -> bool:
        """Take the late slots of one stretch of time, and return whether they exceed the host's own rate.

        :param lowered: whether a clock may have been below its baseline. Such a count can lower the host's
            own rate and never raise it, so that a starved stack does not come to look normal.
        """
        if count is None:
            return False
        own = median(self._counts)
        self._counts.append(min(count, own) if lowered else count)
        return count > own + _SIGMAS * math.sqrt(own)
