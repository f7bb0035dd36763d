"""A modelled cell's load and channel in each period, and the random processes that generate them."""

from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from scipy.signal import lfilter

from ranwatt_sim.world.base import Floats

# fmt: off
HOURLY_LOAD: Final = (
    0.40, 0.33, 0.26, 0.15, 0.07, 0.05, 0.07, 0.16, 0.19, 0.26, 0.35, 0.48,
    0.61, 0.94, 1.00, 0.88, 0.74, 0.53, 0.34, 0.36, 0.36, 0.51, 0.53, 0.51,
)
"""Each hour's load from midnight, over the peak: an LTE cell in Barcelona on six days of 2018 (CTTC)."""
# fmt: on


@dataclass(frozen=True, slots=True)
class Conditions:
    """The load, channel and noise of a modelled cell. Each array has a row for each period."""

    offered_bps: Floats
    """The traffic that all UEs offer, with a column for the downlink and one for the uplink."""
    snr_db: Floats
    """Each link's SNR for a UE whose own offset is 0 dB. The downlink's is at nominal TX power."""
    power_scale: Floats
    """A factor on all the platform's power, which models drift."""
    meter_noise: Floats
    """Standard normal draws for the power meter. ``rate_noise`` has one for each link's throughput."""
    rate_noise: Floats

    @classmethod
    def of(cls, offered_bps: Floats, snr_db: Floats, rng: np.random.Generator) -> Self:
        """Return conditions with the given loads and SNRs, newly drawn noise, and no drift in power."""
        periods = len(offered_bps)
        return cls(
            offered_bps, snr_db, np.ones(periods), rng.normal(size=periods), rng.normal(size=(periods, 2))
        )


def ar1_process(
    rng: np.random.Generator, shape: tuple[int, ...], step: float, memory: float = 0.95
) -> Floats:
    """Return the AR(1) series x_t = memory·x_(t−1) + step·ε_t along the first axis, for normal ε."""
    return np.asarray(lfilter([step], [1, -memory], rng.normal(size=shape), axis=0))


def slow_sinusoid(rng: np.random.Generator, periods: int) -> Floats:
    """Return a sinusoid from −1 to 1, with a random phase and a random cycle of 150 to 300 periods."""
    return np.sin(2 * np.pi * (np.arange(periods) / rng.uniform(150, 300) + rng.random()))


def on_off_process(rng: np.random.Generator, periods: int, every: float, lasting: float) -> Floats:
    """Return 1 in bursts and 0 between. On average one starts in ``every`` periods and lasts ``lasting``."""
    inside = np.zeros(periods)
    for start in np.flatnonzero(rng.random(periods) < 1 / every):
        inside[start : start + rng.geometric(1 / lasting)] = 1
    return inside


def daily_load(periods: int) -> Floats:
    """Return a day's load as a share of its peak, at ``periods`` evenly spaced times from midnight."""
    return np.asarray(np.interp(np.arange(periods) * 24 / periods, np.arange(24), HOURLY_LOAD, period=24))
