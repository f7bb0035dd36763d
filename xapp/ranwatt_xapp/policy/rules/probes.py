"""Short returns to the baseline, which let far UEs attach, relieve a congested link and measure a saving."""

import math
from collections.abc import Iterator, Sequence
from typing import Final

import numpy as np
from scipy.special import ndtri

from ranwatt_common.actions import Action
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.models.link import LinkModel
from ranwatt_xapp.policy.models.queue import COUNTER_SCATTER
from ranwatt_xapp.policy.models.site import SiteModel
from ranwatt_xapp.policy.rules.knob_range import KnobRange

PROBE_S: Final = 3.0
"""A probe holds TX power at nominal for this long, in which a searching UE finds the cell and connects."""
INTERVAL_S: Final = 110.0
"""The time between probes, so that a new UE waits under two minutes. An empty cell probes twice as often."""
CONGESTED_PERIODS: Final = 2
"""A link's knobs return to the baseline after this many congested periods. One download can cause one."""
RELIEF_PERIODS: Final = 3
"""A congested link's knobs first return to the baseline for this many periods, which lets its queue drain."""
BASELINE_ERROR: Final = 0.005
"""The baseline's power is read until its standard error is this share: a twentieth of a saving of 10 %."""
BASELINE_EVERY: Final = 20
"""Until then, one power reading in this many is of the baseline, so that slow drift averages out."""


def baseline_reading_is_due(site: SiteModel) -> bool:
    """Return whether a site's next power reading should be of its baseline.

    The saving is reported against the baseline, which the search leaves within a few readings. A meter whose
    noise is a share σ of the power needs (σ / :data:`BASELINE_ERROR`)² readings there, once.
    """
    turn, since = divmod(site.readings, BASELINE_EVERY)
    if since or site.baseline_readings >= turn or not site.meter.on_time:
        return False
    gp = site.power.gp
    noise_w = np.median(np.abs(gp.posterior.residuals)) / ndtri(3 / 4)
    return bool(turn < (noise_w / gp.unit / BASELINE_ERROR) ** 2)


class BaselineProbes:
    """Returns TX power to nominal at intervals, and a congested link's knobs to the baseline at once.

    If the baseline relieves the link, the return lasts twice as long each time that the congestion recurs. If
    it does not, the load is more than the link can carry, and the models decide until the next interval ends.

    :param newcomers: whether TX power returns to nominal at intervals, for far UEs to attach.
    """

    def __init__(self, setup: Setup, *, newcomers: bool) -> None:
        self._baseline, self._newcomers = setup.uncontrolled, newcomers
        self._length = math.ceil(1000 * PROBE_S / setup.period_ms)
        self._interval = max(int(1000 * INTERVAL_S / setup.period_ms), 1)
        self._ranges: list[KnobRange] = []
        self._period = self._end = self._relief_due = 0
        self._nominal_at: float = -math.inf
        self._relief_length = RELIEF_PERIODS
        self._relieving: tuple[LinkModel, float] | None = None
        """The congested link, and its throughput before its knobs returned to the baseline."""

    @property
    def active(self) -> bool:
        return self._period < self._end

    def postpone(self) -> None:
        """Delay the first return to nominal TX power by half an interval, for a cell that has resumed."""
        self._nominal_at = -self._interval / 2

    def observe(self, report: Report, applied: Action, links: Sequence[LinkModel], *, relieve: bool) -> None:
        """Take in a period, and start a probe if one is due. With ``relieve``, congestion starts one."""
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
                reason = "a link is congested, so its knobs return to the baseline"
                self._start(link.knobs, self._relief_length, reason)
                self._relief_due = self._end + self._interval
                return
        waited = self._period - max(self._nominal_at, self._end or -math.inf)
        if self._newcomers and waited * (2 if report.ue_count == 0 else 1) >= self._interval:
            reason = "TX power is nominal for a moment, so that far UEs can attach"
            self._start(["tx_power_db"], self._length, reason)

    def measure_baseline(self, knobs: Sequence[str]) -> None:
        """Return ``knobs`` to the baseline for the next period, along with those of a running probe.

        A new return of TX power lasts long enough for far UEs to attach, since it delays their next probe.
        """
        reason = "the baseline runs for a moment, since the saving is reported against its power"
        fresh = "tx_power_db" in knobs and self._nominal_at < self._period
        periods = max(self._end - self._period, self._length if fresh else 1)
        self._start([*knobs, *(each.knob for each in self.ranges())], periods, reason)

    def stop(self) -> None:
        """End a running probe."""
        self._end = min(self._end, self._period)

    def ranges(self) -> Iterator[KnobRange]:
        yield from self._ranges if self.active else ()

    def _start(self, knobs: Sequence[str], periods: int, reason: str) -> None:
        levels = {knob: self._baseline[knob] for knob in knobs}
        self._ranges = [
            KnobRange(k, reason, level, level, soft=True, urgent=True) for k, level in levels.items()
        ]
        self._end = self._period + periods

    def _judge_relief(self, link: LinkModel, before_bps: float) -> None:
        """If returning to the baseline eased a link's congestion, allow the next such return at once.

        The return helped if the link now carries more, or carries as much with no queue.
        """
        ratio = (link.queue.throughput_bps or 0) / (before_bps or 1)
        scatter = max(COUNTER_SCATTER, 2 * link.demand.log_std * (not link.shows_saturation))
        cleared = not link.congested_periods and link.shows_saturation and ratio > 1 - 3 * COUNTER_SCATTER
        if cleared or ratio > 1 + scatter:
            self._relief_due, self._relieving = self._end, None
        elif not self.active:
            self._relieving = None
