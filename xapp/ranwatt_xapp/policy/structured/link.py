"""What is known about one link, and how a Report adds to it."""

import math
from typing import Final

import numpy as np

from ranwatt_common.messages import Link
from ranwatt_xapp.policy.structured.forecast import Channel, Demand
from ranwatt_xapp.policy.structured.power import Usage
from ranwatt_xapp.policy.structured.rate import RateModel

_STANDING_BACKLOG: Final = 0.02  # Of a period's throughput.
_LEAST_AIRTIME: Final = 0.005
_LEAST_CAP: Final = 0.03  # Under this, signalling takes most of the airtime.
_LOW_SIGMAS: Final = -1.5
_HIDDEN_GROWTH: Final = 2.0
_BLIND_CAUTION: Final = 1.5
_BLIND_PROBE_PERIODS: Final = 25


class LinkState:
    """One link's rate, channel and demand."""

    def __init__(self, rate: RateModel, *, steerable: bool, prbs: int | None) -> None:
        self._airtime_step = (
            2 / prbs if prbs else 0.0
        )  # A gNB rounds its cap and its report down to whole PRBs.
        self.steerable = steerable
        """Whether any of its knobs has more than one level."""
        self.rate = rate
        self.forget_traffic()

    def forget_traffic(self) -> None:
        """Keep the rate, and start everything else afresh."""
        self.channel, self.demand = Channel(), Demand()
        self.backlog_bps = 0.0
        """The rate that would clear the queue in one period."""
        self.throughput_bps = 0.0
        self.lost_bps = 0.0
        """What the latest period neither served nor queued."""
        self.hidden = False
        """Whether the link was at its cap while its arrivals leave out what was dropped."""
        self.collapsed = False
        """Whether the link carried next to nothing of what it should have."""
        self.shows_rate = False
        """Whether reports give the airtime used, and so the rate even of a link that serves everything."""
        self.caution = 1.0
        """A factor on the demand of a link that can hide its saturation altogether."""
        self._blind_periods = 0
        self._admitted = (0, 0.0), 0.0, 0.0  # The caps, CQI and throughput of the latest blind period.
        self._doubted_arrivals = False

    @property
    def blind(self) -> bool:
        """Whether only admitted arrivals are counted, with no backlog or airtime to reveal saturation."""
        return self._blind_periods > 0

    @property
    def overflowed(self) -> bool:
        """Whether the latest period lost more than the counters' scatter explains."""
        return self.lost_bps > 0.01 * (self.demand.level_bps or math.inf)

    @property
    def planned_bps(self) -> float:
        """The median of the traffic to have room for. Until any is seen, that is all the link can carry."""
        return self.caution * (self.demand.level_bps or self.rate.peak_bps)

    @property
    def expected_bps(self) -> float:
        """The traffic expected to arrive."""
        return self.demand.chance * (
            self.demand.level_bps or (self.rate.peak_bps if self.demand.active else 0)
        )

    @property
    def needs_probe(self) -> bool:
        """Whether to give a blind link all its capacity for a period, to see if it then carries more."""
        return self._blind_periods % _BLIND_PROBE_PERIODS == _BLIND_PROBE_PERIODS - 1

    def capacity_bps(self, caps: tuple[int, float], cqi: float, sigmas: float = 0.0) -> float:
        """Return what fits under an MCS cap and an airtime cap, at a rate ``sigmas`` above its mean."""
        at = np.array([cqi])
        mean, std = self.rate.predict(self.rate.coding(caps[0], at), at)
        return caps[1] * math.exp(mean[0] + sigmas * std[0])

    def observe(
        self, link: Link, caps: tuple[int, float] | None, tx_power_db: float, period_s: float
    ) -> tuple[Usage | None, list[str]]:
        """Learn from a period under an MCS cap and an airtime cap, if those are known.

        :return: what the link did, if that is known, and the fields that were not believed.
        """
        cqi = float(self.channel.cqi(tx_power_db)) if link.cqi_mean is None else link.cqi_mean
        if link.cqi_mean is not None:
            self.channel.update(link.cqi_mean, tx_power_db)
        arrivals, throughput, rejected = self._believe(link, period_s)
        was_queued, self.collapsed, self.lost_bps = self.backlog_bps, False, 0.0
        if link.backlog_bits is not None and "backlog_bits" not in rejected:
            self.backlog_bps = link.backlog_bits / period_s
        elif arrivals is not None and throughput is not None:
            self.backlog_bps = 0.0
        if throughput is None or caps is None:
            if arrivals is not None and not self.hidden:
                self.demand.update(arrivals)
            return None, rejected

        mcs_cap, airtime_cap = caps
        self.throughput_bps = throughput
        saturated, airtime = self._saturated(link, arrivals, throughput, was_queued, caps, cqi)
        if arrivals is not None:
            self.lost_bps = max(arrivals + was_queued - throughput - self.backlog_bps, 0)
            if throughput < 0.02 * arrivals and airtime_cap > _LEAST_CAP:
                possible = min(arrivals, airtime_cap * self.rate.peak_bps * self._share(mcs_cap, cqi))
                self.collapsed = throughput < 0.02 * possible and possible > 1e-3 * self.rate.peak_bps
        self._learn_demand(link, arrivals, throughput, saturated, caps, cqi)

        busy = airtime_cap if airtime is None else airtime
        if (
            link.cqi_mean is not None
            and throughput >= 1
            and busy >= _LEAST_AIRTIME
            and airtime_cap > _LEAST_CAP
        ):
            self.rate.note(mcs_cap, cqi, throughput / busy, is_bound=airtime is None)
        return Usage(cqi, throughput, airtime), rejected

    def _believe(self, link: Link, period_s: float) -> tuple[float | None, float | None, list[str]]:
        """Return the arrivals and throughput, unless the queue's own arithmetic rules them out."""
        arrivals, throughput, rejected = link.arrivals_bps, link.throughput_bps, []
        usual_bps = self.demand.level_bps
        plenty_bps = max(usual_bps or 0, throughput or 0, self.rate.peak_bps)
        if (link.backlog_bits or 0) / period_s > 20 * plenty_bps + 2 * self.backlog_bps:
            rejected.append("backlog_bits")
        if arrivals is None:
            return None, throughput, rejected

        # Far more was served than arrived or waited. The one that is further from the usual is wrong.
        if throughput is not None and throughput > 4 * (arrivals + self.backlog_bps):
            if throughput > 4 * (usual_bps or math.inf):
                throughput = None
                rejected.append("throughput_bps")
            elif link.backlog_bits is not None:
                arrivals = throughput
        # A real flood is still there in the next period.
        flood = usual_bps is not None and arrivals > 4 * plenty_bps
        self._doubted_arrivals = flood and not self._doubted_arrivals
        if self._doubted_arrivals:
            return None, throughput, [*rejected, "arrivals_bps"]
        return arrivals, throughput, rejected

    def _saturated(
        self,
        link: Link,
        arrivals: float | None,
        throughput: float,
        was_queued: float,
        caps: tuple[int, float],
        cqi: float,
    ) -> tuple[bool, float | None]:
        """Return whether traffic was left waiting, and the airtime used if that is known."""
        airtime_cap = caps[1]
        standing = self.backlog_bps > _STANDING_BACKLOG * throughput
        short = arrivals is not None and throughput < 0.95 * arrivals
        self.shows_rate = link.airtime_used is not None
        if link.airtime_used is not None:
            full = link.airtime_used > airtime_cap - max(0.03 * airtime_cap, self._airtime_step)
            return full or (standing and short), link.airtime_used
        if link.backlog_bits is not None:
            throughout = standing and (short or was_queued > _STANDING_BACKLOG * throughput)
            return standing, airtime_cap if throughout else None
        if short and arrivals is not None and throughput > 0.7 * arrivals:
            # Counters read at different moments can differ by this much on a link with room to spare.
            short = throughput > 0.6 * self.capacity_bps(caps, cqi, _LOW_SIGMAS)
        return short, airtime_cap if short else None

    def _learn_demand(
        self,
        link: Link,
        arrivals: float | None,
        throughput: float,
        saturated: bool,
        caps: tuple[int, float],
        cqi: float,
    ) -> None:
        if link.arrivals_admitted_only and link.airtime_used is None and link.backlog_bits is None:
            surged = throughput > _HIDDEN_GROWTH * self._admitted[2] > 0
            saturated = surged or throughput > 0.85 * self.capacity_bps(caps, cqi, _LOW_SIGMAS)
            self.caution = max(self.caution, _BLIND_CAUTION)
            if self.needs_probe:
                (mcs_cap, airtime_cap), earlier_cqi, admitted_bps = self._admitted
                starved = throughput > 1.1 * admitted_bps
                if starved and admitted_bps > 0.5 * self.capacity_bps(*self._admitted[:2]) > 0:
                    self.rate.note(mcs_cap, earlier_cqi, admitted_bps / airtime_cap, is_bound=False)
                self.caution = min(self.caution * 1.5, 8.0) if starved else self.caution * 0.9
            self._blind_periods += 1
            self._admitted = caps, cqi, throughput
        else:
            self._blind_periods, self.caution = 0, 1.0
        self.hidden = saturated and (link.arrivals_admitted_only or arrivals is None)
        if self.hidden and arrivals is None and not link.arrivals_admitted_only and self.demand.level_bps:
            self.hidden = False
            self.demand.at_least(throughput)
        elif self.hidden:
            self.demand.at_least(_HIDDEN_GROWTH * max(throughput, arrivals or 0))
        elif arrivals is not None or self.demand.level_bps is None:
            self.demand.update(throughput if arrivals is None else arrivals)

    def _share(self, mcs_cap: int, cqi: float) -> float:
        return math.exp(self.rate.coding(mcs_cap, cqi).log_share)
