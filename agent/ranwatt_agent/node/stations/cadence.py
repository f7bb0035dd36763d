"""Tracks the interval between a base station's metrics messages, whose wall-clock timestamps can jump."""

from collections import deque
from statistics import median_low
from typing import Final

_LONGEST_PERIOD_S: Final = 60.0
"""The largest ``period_ms`` allowed. A first interval that is longer than this is a gap in the metrics."""
_SHORTEST_PERIOD_S: Final = 0.001
_LATE_S: Final = 1.0
_REMEMBERED: Final = 5


class Cadence:
    """Estimates the usual interval between messages, as the median of the last five, and detects gaps.

    :param nominal_s: the interval to assume until two messages have arrived.
    """

    def __init__(self, nominal_s: float) -> None:
        self._nominal_s = nominal_s
        self._intervals_s: deque[float] = deque(maxlen=_REMEMBERED)

    @property
    def usual_s(self) -> float:
        return median_low(self._intervals_s) if self._intervals_s else self._nominal_s

    def period_s(self, before_s: float | None, now_s: float) -> float | None:
        """Return the time between two messages, or ``None`` if the clock stepped or messages were missed."""
        if before_s is None or (interval_s := now_s - before_s) < _SHORTEST_PERIOD_S:
            return None
        longest_s = 2 * self.usual_s + _LATE_S if self._intervals_s else _LONGEST_PERIOD_S + _LATE_S
        if interval_s <= longest_s or self._intervals_s:  # A gap must not be the only sample.
            self._intervals_s.append(interval_s)
        return interval_s if interval_s <= longest_s else None
