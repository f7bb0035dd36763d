"""Short returns to the baseline. They measure it again, whatever the models believe of it."""

import math
from collections.abc import Iterator, Sequence
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.models.link import LinkModel
from ranwatt_xapp.policy.models.queue import COUNTER_SCATTER
from ranwatt_xapp.policy.rules.base import Limit

PROBE_S: Final = 3.0
"""A UE that is searching finds a cell and connects to it within this time."""
INTERVAL_S: Final = 110.0
"""Between probes, so that a newcomer waits less than two minutes. An empty cell probes twice as often."""
CONGESTED_PERIODS: Final = 2
"""One download can fill a link for a period, so congestion counts from the second."""
RELIEF_PERIODS: Final = 3
"""A congested link returns to its baseline for so long at first, which lets its queue drain."""


class Probes:
    """TX power returns to nominal now and then, for far UEs to attach. A congested link returns at once.

    If that relieves the link, it returns for twice as long each time that it is congested again. If not, the
    load is simply more than the link can carry, and the models decide until the next interval has passed.

    :param newcomers: whether TX power returns to nominal on a link that is not congested.
    """

    def __init__(self, setup: Setup, *, newcomers: bool) -> None:
        self._baseline, self._newcomers = setup.uncontrolled, newcomers
        self._length = math.ceil(1000 * PROBE_S / setup.period_ms)
        self._interval = max(int(1000 * INTERVAL_S / setup.period_ms), 1)
        self._limits: list[Limit] = []
        self._period = self._end = self._relief_due = 0
        self._nominal_at: float = -math.inf
        self._relief_length = RELIEF_PERIODS
        self._relieving: tuple[LinkModel, float] | None = None
        """The congested link, and its throughput before the probe."""

    @property
    def active(self) -> bool:
        return self._period < self._end

    def recall(self) -> None:
        """Note that the cell has a history, and so has been probed before. The next probe is not urgent."""
        self._nominal_at = -self._interval / 2

    def observe(self, report: Report, applied: Action, links: Sequence[LinkModel], *, relieve: bool) -> None:
        """:param relieve: whether a congested link is to return to its baseline."""
        self._period += 1
        if applied.tx_power_db >= self._baseline.tx_power_db:
            self._nominal_at = self._period
        if self._relieving:
            self._judge_relief(*self._relieving)
        if self.active and self._relief_due > self._period:
            return
        for link in links if relieve and self._period >= self._relief_due else ():
            off_baseline = any(applied[knob] != self._baseline[knob] for knob in link.knobs)
            if off_baseline and link.congested_periods >= CONGESTED_PERIODS:
                again = self._period < self._end + 2 * RELIEF_PERIODS
                self._relief_length = (
                    min(2 * self._relief_length, self._interval) if again else RELIEF_PERIODS
                )
                self._relieving = link, link.queue.throughput_bps or 0.0
                self._start(
                    link.knobs,
                    self._relief_length,
                    "a link is congested, so its knobs return to the baseline",
                )
                self._relief_due = self._end + self._interval
                return
        waited = (self._period - max(self._nominal_at, self._end or -math.inf)) * (
            2 if report.ue_count == 0 else 1
        )
        if self._newcomers and waited >= self._interval:
            self._start(
                ["tx_power_db"], self._length, "TX power is nominal for a moment, so that far UEs can attach"
            )

    def restrict(self) -> Iterator[Limit]:
        yield from self._limits if self.active else ()

    def _start(self, knobs: Sequence[str], periods: int, reason: str) -> None:
        levels = {knob: self._baseline[knob] for knob in knobs}
        self._limits = [
            Limit(k, reason, level, level, yields=True, urgent=True) for k, level in levels.items()
        ]
        self._end = self._period + periods

    def _judge_relief(self, link: LinkModel, before_bps: float) -> None:
        """The baseline has relieved a link if it carries more, or as much with no queue."""
        ratio, scatter = (
            (link.queue.throughput_bps or 0) / (before_bps or 1),
            max(COUNTER_SCATTER, 2 * link.demand.log_std * link.blind),
        )
        cleared = not link.congested_periods and not link.blind and ratio > 1 - 3 * COUNTER_SCATTER
        if cleared or ratio > 1 + scatter:
            self._relief_due, self._relieving = self._end, None
        elif not self.active:
            self._relieving = None
