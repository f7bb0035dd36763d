"""A physical layer and its link adaptation, tabulated by SNR and MCS cap, and srsRAN 4G's at 10 MHz.

LTE's constants condense 627,700 blocks sent through srsRAN's own encoder and decoder over white noise.
The uplink is that of the example configuration: no 64QAM, and so nothing above MCS 23.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Final

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit

from ranwatt_common.radio import lte
from ranwatt_sim.world.base import Floats

PRBS: Final = lte.REFERENCE_PRBS
"""The width of the simulated cell in PRBs, which makes 10 MHz."""

SNR_STEP_DB: Final = 0.1
SNR_GRID_DB: Final = np.arange(-150, 451) * SNR_STEP_DB
TARGET_BLER: Final = 0.05
OUTER_LOOP_DB: Final = 5.0
"""The most that srsenb's outer-loop link adaptation adds to the SNR from which it picks the MCS."""

# fmt: off
_DL_HALF_LOST_DB: Final = (
    -4.66, -3.75, -3.04, -2.12, -1.2, -0.51, 0.14, 1.19, 1.82, 2.58, 4.14, 4.49, 4.97, 5.89, 6.8,
    7.34, 7.87, 8.89, 9.45, 10.41, 11.12, 11.81, 12.38, 13.46, 14.29, 14.66, 15.65, 16.05, 18.06,
)
_UL_HALF_LOST_DB: Final = (
    -3.52, -2.65, -2.0, -1.13, -0.32, 0.36, 1.03, 2.04, 2.62, 3.43, 4.07, 5.24,
    5.84, 6.78, 7.69, 8.29, 8.86, 9.5, 10.48, 11.31, 12.06, 12.06, 12.84, 14.45,
)
_UL_PASS_DECAY_DB: Final = (
    0.68, 0.68, 0.73, 0.78, 0.79, 0.87, 0.93, 0.8, 0.82, 0.81, 0.82, 1.02,
    1.08, 1.11, 1.01, 0.99, 0.98, 0.98, 0.97, 0.84, 0.8, 0.81, 0.76, 0.81,
)
# fmt: on
_WATERFALL_DB: Final = 0.46  # From 90 % to 10 % of blocks lost: the median over both links' MCS.


@dataclass(frozen=True, slots=True)
class Phy:
    """The physical layer of one link direction. Tuples are indexed by MCS, except ``mcs_by_cqi``."""

    rate_bps: tuple[float, ...]
    half_lost_db: tuple[float, ...]
    """For each MCS, the SNR at which half of the transport blocks fail."""
    mcs_by_cqi: tuple[int, ...]
    estimate_bias_db: float
    pass_decay_db: tuple[float, ...] | None = None
    """For each MCS, the SNR gain that cuts the turbo decoder's extra passes by a factor e. Uplink only."""
    cqi_min_snr_db: tuple[float, ...] = lte.CQI_MIN_SNR_DB
    """The lowest estimated SNR for each CQI from 1."""

    def bler(self, snr_db: ArrayLike) -> Floats:
        """Return the share of blocks lost, with a last axis for the MCS.

        BLER = 1 / (1 + 81^(margin / waterfall)),  where margin = SNR − half_lost, in dB
        """
        return np.asarray(expit(-self._margin_db(snr_db) * 2 * np.log(9) / _WATERFALL_DB))

    def extra_passes(self, snr_db: ArrayLike) -> Floats:
        """Return the turbo decoder's iterations beyond its minimum of 2 (at most 6), with a last axis for
        MCS.

        passes = 6 · exp(−max(margin + 0.1, 0) / decay)
        """
        margin_db = self._margin_db(snr_db)
        if self.pass_decay_db is None:
            return np.zeros_like(margin_db)
        return np.asarray(6 * np.exp(-np.maximum(margin_db + 0.1, 0) / self.pass_decay_db))

    def cqi(self, snr_db: ArrayLike, offset_db: float = 0.0) -> NDArray[np.intp]:
        """Return the CQI for a true SNR. srsRAN's estimate behaves like (signal + noise) / noise."""
        estimate_db = 10 * np.log10(1 + 10 ** (np.asarray(snr_db) / 10)) + self.estimate_bias_db
        return np.asarray(np.searchsorted(self.cqi_min_snr_db, estimate_db + offset_db, side="right"))

    def _margin_db(self, snr_db: ArrayLike) -> Floats:
        return np.asarray(np.asarray(snr_db)[..., None] - self.half_lost_db)


DOWNLINK: Final = Phy(lte.DL_RATE_BPS, _DL_HALF_LOST_DB, lte.DL_MCS_BY_CQI, lte.SNR_ESTIMATE_BIAS_DB)
UPLINK: Final = Phy(lte.UL_RATE_BPS[:24], _UL_HALF_LOST_DB, lte.UL_MCS_BY_CQI, 0.0, _UL_PASS_DECAY_DB)


@dataclass(frozen=True, slots=True)
class LinkTable:
    """One UE alone on a link at full airtime. Rows follow :data:`SNR_GRID_DB`, and columns the MCS cap."""

    goodput_bps: Floats
    mcs: Floats
    work: Floats
    """Four CPU loads on a last axis: airtime, coded Mbit/s, uplink 16QAM airtime, extra passes' Mbit/s."""
    cqi_mean: Floats
    """The mean CQI at each SNR. ``cqi_square`` is the mean of its square."""
    cqi_square: Floats


@lru_cache(maxsize=16)
def tabulate(phy: Phy, fading_db: float, adaptation_db: float | None) -> LinkTable:
    """Return a link's goodput, MCS, CPU work and CQI when the SNR's std within a period is ``fading_db``.

    The scheduler takes the MCS for the CQI at an SNR lifted by ``adaptation_db``, and steps down from
    there until at most 5 % of blocks fail, as srsenb's outer loop does. ``None`` forces the MCS to the cap.
    """
    top = len(phy.rate_bps) - 1
    bler = phy.bler(SNR_GRID_DB)
    wanted = np.full(len(SNR_GRID_DB), top)
    if adaptation_db is not None:
        decodable = np.maximum((bler <= TARGET_BLER).sum(axis=1) - 1, 0)
        wanted = np.minimum(np.take(phy.mcs_by_cqi, phy.cqi(SNR_GRID_DB, adaptation_db)), decodable)
    mcs = np.minimum(wanted[:, None], np.arange(29))
    coded_bps = np.take(phy.rate_bps, mcs)
    passes = np.take_along_axis(phy.extra_passes(SNR_GRID_DB), mcs, axis=1)
    on_16qam = (mcs >= lte.UL_MODULATION_ORDERS.index(4)) & (phy is UPLINK)
    cqi = phy.cqi(SNR_GRID_DB)

    def faded(values: ArrayLike) -> Floats:
        sigma = max(fading_db / SNR_STEP_DB, 1e-3)
        return np.asarray(gaussian_filter1d(np.asarray(values, dtype=float), sigma, axis=0, mode="nearest"))

    return LinkTable(
        faded(coded_bps * (1 - np.take_along_axis(bler, mcs, axis=1))),
        faded(mcs),
        faded(np.stack([np.ones_like(passes), coded_bps / 1e6, on_16qam, coded_bps / 1e6 * passes], axis=-1)),
        faded(cqi),
        faded(cqi**2),
    )


def snr_index(snr_db: ArrayLike) -> NDArray[np.intp]:
    """Return for each SNR the index of the nearest value in :data:`SNR_GRID_DB`."""
    steps = np.rint((np.asarray(snr_db) - SNR_GRID_DB[0]) / SNR_STEP_DB).astype(np.intp)
    return np.asarray(np.minimum(np.maximum(steps, 0), len(SNR_GRID_DB) - 1))


def true_snr_db(estimate_db: ArrayLike) -> Floats:
    """Return the SNR behind srsRAN's estimate of (signal + noise) / noise, but no less than about −15 dB."""
    return np.asarray(10 * np.log10(np.maximum(10 ** (np.asarray(estimate_db) / 10) - 1, 0.03)))
