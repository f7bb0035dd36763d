"""Predicts one link's capacity, traffic served and download speed in the next period."""

import math
from typing import Final

import numpy as np
from scipy.special import ndtr

from ranwatt_common.knobs import Scope
from ranwatt_common.radio.speed import MAX_DOWNLOADS, download_speed_bps
from ranwatt_xapp.policy.caching import cached_property
from ranwatt_xapp.policy.candidates import Candidates
from ranwatt_xapp.policy.models.link import LinkModel
from ranwatt_xapp.policy.models.power import LinkWork
from ranwatt_xapp.policy.models.rate import Coding
from ranwatt_xapp.policy.numerics import Array

SPEED_SIGMAS: Final = 0.5
"""Speed is predicted as if the rate fell against the baseline's by this many standard deviations more."""
MOST_SPEED_MARGIN: Final = 0.015
"""The margin on the rate in a predicted speed is at most this share, so that new levels can be tried."""
FADE_SIGMAS: Final = 2.0
"""The power cap must hold if the next period's SNR misses its forecast by this many standard deviations."""
_SNR_OFFSETS_SIGMAS: Final = np.array([[-1], [0], [1], [-FADE_SIGMAS], [FADE_SIGMAS]])
_FADED: Final = 3
"""The row of the SNR offsets that holds the fade. The rows before it hold the likely SNRs."""


class LinkForecast:
    """The forecast for one link. Each array has a value for each candidate action.

    :param rate_sigmas: the optimism in each action's rate against the baseline's, in standard deviations.
    """

    def __init__(self, model: LinkModel, candidates: Candidates, rate_sigmas: float = 0.0) -> None:
        self.model, self._candidates = model, candidates
        self.airtime_cap = np.maximum(model.airtime_cap(candidates), 1e-9)  # Its log must be finite.
        channel = model.channel
        offsets_db = channel.std_db * _SNR_OFFSETS_SIGMAS + np.zeros(candidates.shape)
        self._cqis = channel.cqis(candidates, offsets_db)
        if model.name is Scope.DOWNLINK and model.weakest_db < channel.weakest_db():
            # The worst case is then an idle UE that comes back, and keeps the amplifier busy for longer.
            self._cqis[0, _FADED] = self._weakest_cqi(-FADE_SIGMAS * channel.std_db)
        self._codings = model.rate.coding(candidates, self._cqis, channel.weak_share)
        self.coding = Coding(*(values[1] for values in self._codings))
        likely = Coding(*(values[:_FADED] for values in self._codings))
        self._rate = model.rate.predict(candidates, likely, averaged=True)
        optimism = rate_sigmas * self._rate.std_against_first if rate_sigmas else 0.0
        self.log_rate = self._rate.mean + optimism
        """The log of the rate at full airtime in bit/s, averaged over the next period's likely SNRs."""

    @property
    def log_rate_std(self) -> Array:
        return self._rate.std

    @cached_property
    def log_spread(self) -> Array:
        """The standard deviation of log(capacity / demand) that fading, noise and bursty traffic cause."""
        low, _, high = self._codings.log_share[:_FADED]
        return np.asarray(
            np.hypot((high - low) / 2, math.hypot(self.model.rate.gp.noise, self.model.demand.log_std))
        )

    def capacity_bps(self, sigmas: float = 0.0) -> Array:
        """Return airtime cap × rate, with the rate ``sigmas`` standard deviations above its mean."""
        log_rate = self.log_rate + sigmas * self.log_rate_std if sigmas else self.log_rate
        return np.asarray(self.airtime_cap * np.exp(log_rate))

    def log_capacity(self, *, unused: bool) -> Array:
        """Return the log of the capacity as a share of the peak rate, or only of its ``unused`` part.

        A full link still counts a tenth of its capacity as unused, since downloads can take a share of it.
        """
        load = self.model.demand.typical_bps / self.capacity_bps() if unused else 0.0
        return np.asarray(
            np.log(self.airtime_cap * np.maximum(1 - load, 1 / MAX_DOWNLOADS)) + self.coding.log_share
        )

    def served_share(self, demand_bps: float, sigmas: float = 0.0) -> Array:
        """Return the share of a demand that the link is expected to carry, with X = capacity / demand.

        ::

            E[min(X, 1)] = Φ(μ/s) + exp(μ + s²/2)·Φ(−μ/s − s)        for log X ~ N(μ, s²)
        """
        ratio, spread = self.capacity_bps(sigmas) / demand_bps, self.log_spread
        z = np.log(ratio) / spread
        return np.asarray(ndtr(z) + ratio * np.exp(spread**2 / 2) * ndtr(-z - spread))

    @cached_property
    def speed_bps(self) -> Array:
        """The speed of a download that shares the link with the usual load: about capacity − load.

        A fuller link loses more speed for the same loss of capacity. To be safe, the load is raised by one
        standard deviation of the rate, and an MCS cap is judged at the highest plausible CQI offset.
        """
        demand = self.model.demand
        load_bps = max(demand.typical_bps, min(demand.median_bps or 0, demand.latest_bps))
        margin = np.minimum(SPEED_SIGMAS * self._rate.std_against_first, MOST_SPEED_MARGIN)
        capacity_bps = self.capacity_bps() * np.exp(-margin - self._hidden_by_mcs_cap())
        return download_speed_bps(capacity_bps, load_bps * math.exp(self.log_rate_std[0]))

    def _hidden_by_mcs_cap(self) -> Array | float:
        """Return how much more of the log rate an MCS cap takes, if link adaptation's offset is higher.

        A link under an MCS cap never shows the MCS that its channel would allow, so no reading would tell.
        """
        model = self.model
        if f"{model.name}_mcs" not in model.knobs or not model.rate.offset_doubt_cqi:
            return 0.0
        cqis = self._cqis[:, 1] + model.rate.offset_doubt_cqi
        gain = model.rate.coding(self._candidates, cqis, model.channel.weak_share).log_share
        gain = gain - self.coding.log_share
        return np.asarray(np.maximum(gain[0] - gain, 0))

    @property
    def weakest_speed_bps(self) -> Array:
        """The download speed of the UE with the lowest SNR, given an equal share of the airtime."""
        bit_time = self.model.rate.bit_time_at(self._candidates, self._weakest_cqi())
        return np.asarray(self.speed_bps / (bit_time * np.exp(self.coding.log_share)))

    def _weakest_cqi(self, offset_db: float = 0.0) -> Array:
        model = self.model
        return model.carrier.cqi_for_snr(model.weakest_db + offset_db + model.channel.gains(self._candidates))

    def work(self, traffic_bps: Array | float, sigmas: float = 0.0) -> LinkWork:
        """Return the airtime and the bits that the link spends on as much of ``traffic_bps`` as fits."""
        capacity_bps = self.capacity_bps(sigmas)
        carried_bps = np.minimum(traffic_bps, capacity_bps)
        return LinkWork(self.airtime_cap * carried_bps / capacity_bps, carried_bps, self.coding)

    def costliest_work(self, loads_bps: tuple[float, ...], *, first_faded: bool) -> LinkWork:
        """Return the link's airtime and bits under each load, if the SNR moves the way that draws more power.

        A lower SNR takes more airtime for the same bits. On a full link, a higher SNR carries more bits.

        :param first_faded: whether the first load meets the lower SNR even if it fills the link.
        """
        loads, codings = np.array(loads_bps)[:, None], self._codings
        worse_bps, better_bps = self.airtime_cap * np.exp(
            self.log_rate + codings.log_share[_FADED:] - codings.log_share[:_FADED].mean(0)
        )
        better = loads >= better_bps
        better[0] &= not first_faded
        bits_bps = np.minimum(loads, better_bps)
        bits_bps[0] = np.minimum(bits_bps[0], worse_bps if first_faded else math.inf)
        coding = Coding(*(np.where(better, values[-1], values[_FADED]) for values in codings))
        return LinkWork(self.airtime_cap * np.minimum(loads / worse_bps, 1), bits_bps, coding)
