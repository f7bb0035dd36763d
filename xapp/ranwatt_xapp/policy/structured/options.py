"""What each setting of one link's knobs would do in the next period."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.power import Work

_CQI_SPREAD = np.array([-1.0, 0.0, 1.0]).reshape(3, 1, 1, 1)


def expected_share(log_ratio: Array, log_std: Array | float) -> Array:
    """Return E[min(X, 1)] for a log-normal X, such as capacity over demand.

    ::

        E[min(X, 1)] = Φ(μ/s) + exp(μ + s²/2)·Φ(−μ/s − s)        for log X ~ N(μ, s²)
    """
    z = log_ratio / log_std
    return np.asarray(ndtr(z) + np.exp(log_ratio + log_std**2 / 2) * ndtr(-z - log_std))


@dataclass(frozen=True, slots=True)
class Options:
    """Candidate settings of one link with their forecasts, in arrays that broadcast against each other."""

    link: LinkState
    tx_power_db: Array
    """Zero for the uplink, whose channel it does not touch."""
    mcs_cap: Array
    airtime_cap: Array
    cqi: Array
    log_rate: Array
    """The posterior mean of log ρ."""
    log_rate_std: Array
    log_spread: Array
    """How much log(capacity / demand) varies from period to period, whatever is learned."""

    @classmethod
    def grid(cls, link: LinkState, tx_power_db: Array, mcs_cap: Array, airtime_cap: Array) -> Self:
        """Return every combination of some levels, shaped ``powers x MCS caps x airtime caps``."""
        tx_power_db, mcs_cap = tx_power_db[:, None, None], mcs_cap[None, :, None]
        cqi = link.channel.cqi(tx_power_db, _CQI_SPREAD)
        log_rate, log_rate_std = link.rate.predict(mcs_cap, cqi[1])
        low, middle, high = link.rate.coding(mcs_cap, cqi).log_share
        log_rate += (low + high) / 2 - middle
        spread = np.sqrt(((high - low) / 2) ** 2 + link.rate.gp.noise**2 + link.demand.log_std**2)
        airtime_cap = airtime_cap[None, None, :]
        return cls(link, tx_power_db, mcs_cap, airtime_cap, cqi[1], log_rate, log_rate_std, spread)

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast(self.log_rate, self.airtime_cap).shape

    def nearest(self, tx_power_db: float, mcs_cap: int, airtime_cap: float) -> NDArray[np.intp]:
        """Return the flat index of the option of a :meth:`grid` that is closest to some levels."""
        axes = self.tx_power_db - tx_power_db, self.mcs_cap - mcs_cap, self.airtime_cap - airtime_cap
        return np.asarray(np.ravel_multi_index([np.abs(axis).argmin() for axis in axes], self.shape))

    def take(self, flat: NDArray[np.intp]) -> Self:
        """Return the options of a :meth:`grid` at some flat indices, in the shape of those indices."""
        power, mcs, airtime = np.unravel_index(flat, self.shape)
        return type(self)(
            self.link,
            self.tx_power_db[power, 0, 0],
            self.mcs_cap[0, mcs, 0],
            self.airtime_cap[0, 0, airtime],
            self.cqi[power, 0, 0],
            *(values[power, mcs, 0] for values in (self.log_rate, self.log_rate_std, self.log_spread)),
        )

    @property
    def demand_bps(self) -> float:
        """The median of the traffic to plan for."""
        link = self.link
        return link.caution * (link.demand.level_bps or link.rate.peak_bps)

    def share(self, sigmas: float, *, clearing: float = 0.0) -> Array:
        """Return the expected share served, with the rate ``sigmas`` above its mean.

        :param clearing: how much of the backlog counts as demand, from 0 to 1.
        """
        demand_bps = self.demand_bps + clearing * self.link.backlog_bps
        log_ratio = self.log_rate + sigmas * self.log_rate_std - math.log(demand_bps)
        return expected_share(log_ratio + np.log(np.maximum(self.airtime_cap, 1e-9)), self.log_spread)

    def work(self, sigmas: float, share: Array) -> Work:
        """Return the work expected of the link, given the :meth:`share` at the same ``sigmas``."""
        link = self.link
        rate_bps = np.exp(self.log_rate + sigmas * self.log_rate_std)
        served_bps = link.demand.chance * self.demand_bps / link.caution * share + link.backlog_bps
        airtime = np.minimum(served_bps / rate_bps, self.airtime_cap)
        coding = link.rate.coding(self.mcs_cap, self.cqi)
        return Work(self.airtime_cap, airtime, airtime * rate_bps, coding.mcs, coding.margin)

    def flat_out(self, cqi_sigmas: Array | float) -> Work:
        """Return the work of a burst that fills the airtime cap, at a CQI some sigmas off its forecast."""
        rate = self.link.rate
        coding = rate.coding(self.mcs_cap, self.link.channel.cqi(self.tx_power_db, cqi_sigmas))
        change = coding.log_share - rate.coding(self.mcs_cap, self.cqi).log_share
        throughput_bps = self.airtime_cap * np.exp(self.log_rate + self.log_rate_std + change)
        return Work(self.airtime_cap, self.airtime_cap, throughput_bps, coding.mcs, coding.margin)
