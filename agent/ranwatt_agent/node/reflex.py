"""The node's own rule for the clocks: up at once when slack runs short, and never down without a view."""

import logging
import threading
from collections.abc import Callable
from dataclasses import replace

from ranwatt_common.guard.rules import SHORT_OF_SLACK
from ranwatt_common.messages import Report

log = logging.getLogger(__name__)


class Reflex:
    """The guard looks at slack once a period. This acts in between, from any thread, until the period ends.

    :param raise_clocks: puts the clocks at their baseline, and returns the levels of those that were not.
    """

    def __init__(self, raise_clocks: Callable[[], dict[str, float]]) -> None:
        self._raise_clocks = raise_clocks
        self.lock = threading.RLock()
        """To be held while a clock is set or read."""
        self._seen = self._held = self._blinded = False
        self._short_at: dict[str, float] = {}
        self.raises = 0

    @property
    def allows_lowering(self) -> bool:
        return self._seen and not self._held

    def note(self, peak_share: float | None) -> None:
        """Take the slowest of the latest slots, or ``None`` if they could not be seen."""
        with self.lock:
            self._seen = peak_share is not None
            if peak_share is not None and peak_share <= SHORT_OF_SLACK:
                return
            self._held = True
            if lowered := self._raise_clocks():
                self._short_at, self._blinded = lowered, peak_share is None
                self.raises += 1
                cause = f"a slot took {peak_share:.0%} of its time" if peak_share else "slack is out of sight"
                log.info("the clocks were raised, because %s", cause)

    def end_period(self, report: Report) -> Report:
        """Lay a slow slot at the door of the clocks that it ran under, and not of those that followed it."""
        with self.lock:
            if self._short_at and report.applied:
                applied = None if self._blinded else report.applied.with_levels(self._short_at)
                report = replace(report, applied=applied)
            self._short_at, self._held = {}, False
            return report
