"""Reads one link's traffic counters, and tells from them whether the link was full."""

import math
from collections.abc import Callable
from typing import Final

from ranwatt_common.messages import Link
from ranwatt_common.radio.speed import LOAD_PERIODS

IMPLAUSIBLE: Final = 4.0
"""A traffic counter is rejected if it is this many times higher than the link's other counters allow."""
COUNTER_SCATTER: Final = 0.03
"""Two counters of the same traffic may differ by this share, because they are read at different moments."""
QUEUED_MS: Final = 20.0
"""A packet delay shows a queue if it exceeds twice its usual value by this much."""


class QueueCounters:
    """Checks a link's counters against arrivals − throughput = Δbacklog + loss, and rejects outliers.

    :param prbs: the carrier's width. A gNB rounds its airtime cap and its reported airtime to whole PRBs.
    :param data_share: the share of the PRBs that the common channels are expected to leave.
    """

    def __init__(self, prbs: int | None, data_share: float = 1.0) -> None:
        self._rounding = 2 / prbs if prbs else 0.0
        self._least_full_airtime = 1 - 2 * (1 - data_share)
        """A link may be full from this airtime, if its common channels take far more than expected."""
        self._flooded = False
        self._short_periods = 0
        self.arrivals_bps: float | None = None
        self.throughput_bps: float | None = None
        self.backlog_bps = self._was_queued_bps = 0.0
        """The queue's length, as the rate that would clear it in one period."""
        self.estimated_backlog_bps = 0.0
        """:attr:`backlog_bps`, or an estimate of it if the Report gives no backlog."""
        self.lost_bps = 0.0
        """The traffic that arrived in the latest period and was neither served nor queued."""
        self._usual_delay_ms: float | None = None

    def observe(self, link: Link, period_s: float, usual_bps: float | None, peak_bps: float) -> list[str]:
        """Take in a period, and return the names of the fields rejected as outliers."""
        arrivals, throughput, rejected = link.arrivals_bps, link.throughput_bps, []
        backlog = None if link.backlog_bits is None else link.backlog_bits / period_s
        most_bps = IMPLAUSIBLE * max(usual_bps or 0, throughput or 0, peak_bps)
        if backlog is not None and backlog > IMPLAUSIBLE * (most_bps + self.backlog_bps):
            backlog, rejected = self.backlog_bps, ["backlog_bits"]
        waiting_bps = math.inf if arrivals is None else arrivals + self.backlog_bps
        if (throughput or 0) > IMPLAUSIBLE * max(waiting_bps, usual_bps or math.inf):
            throughput, rejected = None, [*rejected, "throughput_bps"]
        # A sudden flood of arrivals is rejected once. A real one is still there in the next period.
        self._flooded = bool(usual_bps) and (arrivals or 0) > most_bps and not self._flooded
        if self._flooded:
            arrivals, rejected = None, [*rejected, "arrivals_bps"]

        self._was_queued_bps, self.backlog_bps, self.lost_bps = self.backlog_bps, backlog or 0.0, 0.0
        self.arrivals_bps, self.throughput_bps = arrivals, throughput
        if arrivals is not None and throughput is not None:
            lost_bps = arrivals + self._was_queued_bps - throughput - self.backlog_bps
            self.lost_bps = lost_bps if lost_bps > COUNTER_SCATTER * arrivals else 0.0
        return rejected

    def estimate_backlog(self, link: Link, period_s: float, peak_bps: float, *, congested: bool) -> None:
        """Estimate a queue that the Report does not show, since it still draws power when it drains.

        Such a queue is delay × throughput, by Little's law. Without a delay, it is all that has arrived and
        has not been served since the link became congested, up to what one period can carry.
        """
        throughput = self.throughput_bps or 0.0
        if link.backlog_bits is not None or not congested:
            self.estimated_backlog_bps = self.backlog_bps
        elif link.delay_ms is not None:
            self.estimated_backlog_bps = throughput * link.delay_ms / 1000 / period_s
        elif self.arrivals_bps is not None:
            self.estimated_backlog_bps = min(
                max(self.estimated_backlog_bps + self.arrivals_bps - throughput, 0), peak_bps
            )

    def is_delayed(self, delay_ms: float | None, *, maybe_full: bool) -> bool:
        """Return whether a period's packet delay shows a queue. If not, update the usual delay."""
        if delay_ms is None or not self.throughput_bps:
            return False
        if self._usual_delay_ms is None:
            self._usual_delay_ms = min(delay_ms, QUEUED_MS) if maybe_full else delay_ms
        usual_ms = self._usual_delay_ms
        delayed = delay_ms > 2 * usual_ms + QUEUED_MS
        if not (delayed and maybe_full):
            self._usual_delay_ms += (min(delay_ms, 2 * usual_ms + 1) - usual_ms) / LOAD_PERIODS
        return delayed

    def was_full(
        self, used: float | None, airtime_cap: float, least_capacity_bps: Callable[[], float]
    ) -> bool:
        """Return whether the link was full throughout the period. ``used`` is its airtime, if reported."""
        throughput = self.throughput_bps or 0.0
        if used is not None:
            at_cap = used > airtime_cap - max(COUNTER_SCATTER * airtime_cap, self._rounding)
            if at_cap or used < self._least_full_airtime:
                self._short_periods = 0
                return at_cap
        arrivals = self.arrivals_bps or 0.0
        standing = min(self.backlog_bps, self._was_queued_bps) > COUNTER_SCATTER * throughput
        short = throughput < (1 - 2 * COUNTER_SCATTER) * arrivals
        self._short_periods = self._short_periods + 1 if short else 0
        # On a link with room to spare, a download that straddles the period's end looks the same for a while.
        if self._short_periods > 2:
            return True
        return (standing or short) and (2 * throughput > least_capacity_bps() or 2 * throughput < arrivals)
