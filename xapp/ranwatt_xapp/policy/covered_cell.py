"""Remembers how often one cell has slept, and whether its UEs found its cover when it did."""

import math
from collections import deque
from typing import Final

from ranwatt_common.guard.departures import FLOWING_BPS
from ranwatt_common.messages import ActionSource, Report, Setup

DAY_S: Final = 86_400
MAX_SLEEPS_A_DAY: Final = 6
"""Each sleep interrupts the cell's users, and heats and cools its radio."""
MOVE_S: Final = 60.0
"""A UE that can hear the cover has attached to it within this time, even after a failed re-establishment."""


class CoveredCell:
    """A cell that has a cover, and so may sleep by load.

    :param index: the cell's place among the site's cells.
    :param cover: its cover's place, or ``None`` if the cover is not in the site.
    """

    def __init__(self, setup: Setup, index: int, cover: int | None) -> None:
        self.setup, self.index, self.cover = setup, index, cover
        self.wake_s = ((setup.site and setup.site.wake_ms) or 0) / 1000
        self.loss_per_w = 0.0
        """The share of their speed that the site's users lose for each watt that this cell's sleep saves."""
        self._slept_at_s: deque[float] = deque(maxlen=MAX_SLEEPS_A_DAY)
        self._now_s, self._stranded_at_s = 0.0, -math.inf
        self._served = self._has_ues = True
        self._ues_to_move = False

    @property
    def sleeps(self) -> int:
        """The number of times that the cell has gone to sleep in the last 24 hours."""
        return sum(self._now_s - slept_s < DAY_S for slept_s in self._slept_at_s)

    @property
    def strands_ues(self) -> bool:
        """Whether the cell has UEs, and its cover stayed empty after a busy cell's sleep within 24 hours."""
        return self._has_ues and self._now_s - self._stranded_at_s < DAY_S

    def observe(self, report: Report | None, cover: Report | None, *, served: bool) -> None:
        """Take in the reports of the cell and of its cover for one period."""
        self._now_s += self.setup.period_ms / 1000
        if self._served and not served:
            self._slept_at_s.append(self._now_s)
        elif served and not self._served and report and report.ruled_by == ActionSource.OPERATOR:
            # A pause or an uncontrolled block only interrupts a sleep, which counts again if it resumes.
            self._slept_at_s.pop()
        self._served = served
        if served:
            self._has_ues = not report or report.ue_count != 0
            links = report.links if report else ()
            self._ues_to_move = any((link.throughput_bps or 0) > FLOWING_BPS for link in links)
        elif not cover or cover.ue_count != 0:
            self._ues_to_move = False
        elif self._ues_to_move and self._now_s - self._slept_at_s[-1] >= MOVE_S:
            self._ues_to_move, self._stranded_at_s = False, self._now_s
