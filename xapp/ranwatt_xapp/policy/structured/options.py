"""What each setting of one link's knobs would do in the next period."""

import math
from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.link import LinkState
from ranwatt_xapp.policy.structured.power import Work
from ranwatt_xapp.policy.structured.rate import Coding

_MCS_DOUBT: Final = 2  # Under a cap that does not bind, the scheduler may run this far above the tables.
_CQI_SPREAD: Final = np.array([-1.0, 0.0, 1.0]).reshape(3, 1, 1, 1)


def expected_share(log_ratio: Array, log_std: Array | float) -> Array:
    """Return E[min(X, 1)] for a log-normal X, such as capacity over demand.

    ::

        E[min(X, 1)] = Φ(μ/s) + exp(μ + s²/2)·Φ(−μ/s − s)        for log X ~ N(μ, s²)
    """
    z = log_ratio / log_std
    return np.asarray(ndtr(z) + np.exp(log_ratio + log_std**2 / 2) * ndtr(-z - log_std))


@dataclass(frozen=True, slots=True)
class Options:
    """Candidate settings of one link with their forecasts, in 3-D arrays that broadcast together."""

    link: LinkState
    tx_power_db: Array
    """Zero for the uplink, whose channel it does not touch."""
    airtime_cap: Array
    mcs_cap: Array
    mcs: Array
    margin: Array
    log_share: Array
    """With the two before it, the :class:`~.rate.Coding` at the CQI expected."""
    log_rate: Array
    """The posterior mean of log ρ."""
    log_rate_std: Array
    log_spread: Array
    """How much log(capacity / demand) varies from period to period, whatever is learned."""

    @classmethod
    def of(cls, link: LinkState, tx_power_db: Array, mcs_cap: Array, airtime_cap: Array) -> Self:
        """Forecast some settings, given as 3-D arrays that broadcast."""
        cqi = link.channel.cqi(tx_power_db, _CQI_SPREAD)
        coding = link.rate.coding(mcs_cap, cqi)
        low, middle, high = coding.log_share
        expected = Coding(coding.mcs[1], coding.margin[1], middle)
        log_rate, log_rate_std = link.rate.predict(expected, cqi[1])
        log_rate += (low + high) / 2 - middle
        spread = np.sqrt(((high - low) / 2) ** 2 + (link.rate.gp.noise**2 + link.demand.log_std**2))
        codings = expected.mcs, expected.margin, middle
        return cls(link, tx_power_db, airtime_cap, mcs_cap, *codings, log_rate, log_rate_std, spread)

    @classmethod
    def grid(cls, link: LinkState, tx_power_db: Array, mcs_cap: Array, airtime_cap: Array) -> Self:
        """Return every combination of some levels, shaped ``powers x MCS caps x airtime caps``."""
        return cls.of(link, tx_power_db[:, None, None], mcs_cap[None, :, None], airtime_cap[None, None, :])

    @property
    def shape(self) -> tuple[int, int, int]:
        """That of a :meth:`grid`."""
        return self.tx_power_db.size, self.mcs_cap.size, self.airtime_cap.size

    def nearest(self, tx_power_db: float, mcs_cap: int, airtime_cap: float) -> int:
        """Return the flat index of the option of a :meth:`grid` that is closest to some levels."""
        axes = self.tx_power_db - tx_power_db, self.mcs_cap - mcs_cap, self.airtime_cap - airtime_cap
        power, mcs, airtime = (int(np.abs(axis).argmin()) for axis in axes)
        return (power * self.mcs_cap.size + mcs) * self.airtime_cap.size + airtime

    def take(self, flat: NDArray[np.intp]) -> Self:
        """Return the options of a :meth:`grid` at some flat indices, in the shape of those indices."""
        power, mcs, airtime = np.unravel_index(flat, self.shape)
        forecasts = self.mcs, self.margin, self.log_share, self.log_rate, self.log_rate_std, self.log_spread
        pair = power * self.mcs_cap.size + mcs
        return type(self)(
            self.link,
            self.tx_power_db.take(power),
            self.airtime_cap.take(airtime),
            self.mcs_cap.take(mcs),
            *(values.take(pair) for values in forecasts),
        )

    def share(self, sigmas: float, demand_bps: float, least_spread: float = 0.0) -> Array:
        """Return the expected share of a demand that is served, with the rate ``sigmas`` above its mean."""
        log_ratio = self.log_rate + (sigmas * self.log_rate_std - math.log(demand_bps))
        log_ratio = log_ratio + np.log(np.maximum(self.airtime_cap, 1e-9))
        return expected_share(log_ratio, np.maximum(self.log_spread, least_spread))

    def work(self, sigmas: float, traffic_bps: Array | float) -> Work:
        """Return the work of carrying what fits of some traffic, at a rate ``sigmas`` above its mean."""
        rate_bps = np.exp(self.log_rate + sigmas * self.log_rate_std)
        airtime = np.minimum(traffic_bps / rate_bps, self.airtime_cap)
        return Work(self.airtime_cap, airtime, airtime * rate_bps, self.mcs, self.margin)

    def flat_out(self, cqi_sigmas: Array | None = None) -> Work:
        """Return the work of a burst that fills the airtime cap, at a CQI some sigmas off its forecast.

        A link that has no knobs and has never carried traffic stays idle: no action could limit its burst.
        """
        coding = Coding(self.mcs, self.margin, self.log_share)
        if cqi_sigmas is not None:
            coding = self.link.rate.coding(self.mcs_cap, self.link.channel.cqi(self.tx_power_db, cqi_sigmas))
            bolder = np.minimum(coding.mcs + _MCS_DOUBT * (cqi_sigmas > 0), self.mcs_cap)
            coding = Coding(bolder, coding.margin, coding.log_share)
        rate_bps = np.exp(self.log_rate + self.log_rate_std + (coding.log_share - self.log_share))
        cap = self.airtime_cap
        busy = cap if self.link.demand.level_bps or self.link.steerable else 0 * cap
        return Work(cap, busy, busy * rate_bps, coding.mcs, coding.margin)
