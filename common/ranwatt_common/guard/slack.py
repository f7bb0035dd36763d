"""Decides when a stack is so close to its slot deadline that the host's clocks must be raised."""

import math
from collections import deque
from statistics import median
from typing import Final, NamedTuple

SHORT_OF_SLACK: Final = 0.95
"""A slot that takes more than this share of its deadline is nearly late. The xApp aims well below this."""
_REMEMBERED_COUNTS: Final = 15
_SIGMAS: Final = 3.0


class SlotReading(NamedTuple):
    """What one cell's period means for the clocks of its host."""

    peak_share: float | None = None
    """The slowest slot's time over its deadline, or ``None`` if the slots were not timed."""
    late_slots: int | None = None
    waking: bool = False
    """Whether the cell is waking, for which it gets the baseline's clocks although nothing is wrong."""


class SlackRule:
    """Finds a stack short of slack if its slots are not timed, one is nearly late, or too many are late.

    Some hosts have late slots at any clock. That background rate λ is the median of the latest counts. It
    starts at zero, so on a host that is usually on time a single late slot is too many, and a burst at
    start-up does not become the norm. A count n is too many if it lies above the rate's Poisson spread:

        n > λ + 3 √λ
    """

    def __init__(self) -> None:
        self._counts = deque([0.0] * _REMEMBERED_COUNTS, maxlen=_REMEMBERED_COUNTS)

    def shortage(self, peak_share: float | None, late_slots: int | None, *, lowered: bool) -> str | None:
        """Judge the slots since the last call. Return why the clocks must rise, or ``None`` if all is well.

        :param peak_share: the slowest slot's time over its deadline, or ``None`` if slots were not timed.
        :param late_slots: how many slots the stack itself found late, if it counts them.
        :param lowered: whether a clock may have been below its baseline. Such a count never raises the
            background rate, so that a stack that is short of CPU time does not come to look normal.
        """
        late = False
        if late_slots is not None:
            background = median(self._counts)
            self._counts.append(min(late_slots, background) if lowered else late_slots)
            late = late_slots > background + _SIGMAS * math.sqrt(background)
        if peak_share is None:
            return "the stack's slots are not being timed"
        if peak_share > SHORT_OF_SLACK:
            return f"a slot took {peak_share:.0%} of its time"
        return f"the stack reported {late_slots} late slot(s)" if late else None
