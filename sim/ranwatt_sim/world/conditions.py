"""Load and channel by period, and the seeded processes that they are made of."""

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
"""From midnight, as a share of the peak: an LTE cell in El Born, Barcelona, over six days of 2018 (CTTC)."""
# fmt: on


@dataclass(frozen=True, slots=True)
class Conditions:
    """Everything that a modelled cell meets. Each array has a row per period."""

    offered_bps: Floats
    """With a column for the downlink and one for the uplink, as have ``snr_db`` and ``rate_noise``."""
    snr_db: Floats
    """Of a UE with no offset; the downlink's at nominal power."""
    power_scale: Floats
    """The platform's drift, as a factor on all its power."""
    meter_noise: Floats
    """Standard normal draws, as is ``rate_noise``."""
    rate_noise: Floats

    @classmethod
    def of(cls, offered_bps: Floats, snr_db: Floats, rng: np.random.Generator) -> Self:
        """Return these loads and channels on a platform that does not drift."""
        periods = len(offered_bps)
        return cls(
            offered_bps, snr_db, np.ones(periods), rng.normal(size=periods), rng.normal(size=(periods, 2))
        )


def ar1_process(
    rng: np.random.Generator, shape: tuple[int, ...], step: float, memory: float = 0.95
) -> Floats:
    """Return x_t = memory·x_(t−1) + step·ε_t along the first axis, from x_0 = step·ε_0."""
    return np.asarray(lfilter([step], [1, -memory], rng.normal(size=shape), axis=0))


def slow_sinusoid(rng: np.random.Generator, periods: int) -> Floats:
    """Return a sinusoid from −1 to 1 that takes 150 to 300 periods for a turn."""
    return np.sin(2 * np.pi * (np.arange(periods) / rng.uniform(150, 300) + rng.random()))


def on_off_process(rng: np.random.Generator, periods: int, every: float, lasting: float) -> Floats:
    """Return 1 during spells that start once in ``every`` periods and last ``lasting``, both on average."""
    inside = np.zeros(periods)
    for start in np.flatnonzero(rng.random(periods) < 1 / every):
        inside[start : start + rng.geometric(1 / lasting)] = 1
    return inside


def daily_load(periods: int) -> Floats:
    """Return one day's load as a share of its peak, sampled evenly."""
    return np.asarray(np.interp(np.arange(periods) * 24 / periods, np.arange(24), HOURLY_LOAD, period=24))
