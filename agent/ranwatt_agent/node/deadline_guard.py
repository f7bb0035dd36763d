"""Raises the clocks at once when slots are late, nearly late or not timed, without waiting for the xApp."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from ranwatt_common.guard.slack import SlackRule
from ranwatt_common.messages import Report

log = logging.getLogger(__name__)


class Reflex:
    """The guard looks at slack once a period. This acts in between, from any thread, until the period ends.

    :param raise_clocks: puts the clocks at their baseline, and returns the levels of those that were not.
    :param any_lowered: returns whether a clock may be below its baseline.
    """

    def __init__(self, raise_clocks: Callable[[], dict[str, float]], any_lowered: Callable[[], bool]) -> None:
        self._raise_clocks, self._any_lowered = raise_clocks, any_lowered
        self.lock = threading.RLock()
        """To be held while a clock is set or read."""
        self._in_time = self._held = self._blinded = False
        self._slack = SlackRule()
        self._short_at: dict[str, float] = {}
        self.raises = 0

    @property
    def allows_lowering(self) -> bool:
        """Whether the latest slots were timed and had slack, and none of this period's lacked it."""
        return self._in_time and not self._held

    def note(self, peak_share: float | None, late_slots: int | None = None) -> None:
        """Take the timing of the latest slots.

        :param peak_share: the slowest slot's share of its deadline, or ``None`` if they were not timed.
        :param late_slots: how many of them the stack itself found late, if it counts them.
        """
        with self.lock:
            cause = self._slack.shortage(peak_share, late_slots, lowered=self._any_lowered())
            if cause is None:
                self._in_time = True
                return
            self._in_time, self._held = False, True
            if lowered := self._raise_clocks():
                self._short_at, self._blinded = lowered, peak_share is None
                self.raises += 1
                log.info("the clocks were raised, because %s", cause)

    def end_period(self, report: Report) -> Report:
        """Return the report with the clocks under which its slow slot ran, and not the raised ones."""
        with self.lock:
            if self._short_at and report.applied:
                applied = None if self._blinded else report.applied.with_levels(self._short_at)
                report = replace(report, applied=applied)
            self._short_at, self._held = {}, False
            return report
