"""Fits the simulator's uplink and CPU power to measured rows, and tests the fit on rows left out of it."""

import itertools
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

import numpy as np
from scipy.optimize import nnls

from ranwatt_common.errors import InputError
from ranwatt_sim.datasets.rows import Rows
from ranwatt_sim.world import phy
from ranwatt_sim.world.base import Floats
from ranwatt_sim.world.platform import Platform

log = logging.getLogger(__name__)

MIN_ROWS: Final = 50

_SNR_OFFSETS_DB: Final = np.arange(-15, 16) / 10
_FADINGS_DB: Final = (0.0, 0.25, 0.5, 1.0)
_ADAPTATIONS_DB: Final = np.arange(-10, 11) / 2
_LEAST_GAIN: Final = 0.05
"""The PHY tables are shifted only if that lowers the goodput error by this share. Less may be noise."""
_LOOSEST_TERM: Final = 0.25
"""A power term is fitted only if its standard error at full load is under this share of the power's range."""
_TERMS: Final = (
    ("airtime_w", "rows at several airtimes"),
    ("coded_w_per_mbps", "rows at several MCSs"),
    ("qam16_w", "rows at several MCSs on each side of 10"),
    ("pass_w_per_mbps", "rows at lower SNRs, where the decoder needs extra passes"),
)
"""Each CPU load's coefficient in ``Platform``, and the rows that a user must add to fit it."""
_NEEDED_TERMS: Final = 2


@dataclass(frozen=True, slots=True)
class UplinkFit:
    """The SNR offset, fading and link adaptation that make the PHY tables match the measured uplink."""

    snr_offset_db: float
    fading_db: float
    adaptation_db: float

    def __post_init__(self) -> None:
        if not (
            0 <= self.fading_db <= 10 and abs(self.snr_offset_db) <= 20 and abs(self.adaptation_db) <= 20
        ):
            raise InputError("fading_db must lie from 0 to 10, and the offsets within 20 dB")

    def predict(self, rows: Rows) -> tuple[Floats, Floats]:
        """Return each row's predicted goodput in Mbit/s, and its CPU loads as in ``LinkTable.work``."""
        at = phy.snr_index(phy.true_snr_db(rows.ul_snr_db) + self.snr_offset_db), rows.ul_mcs.astype(int)
        forced, capped = (
            phy.tabulate(phy.UPLINK, self.fading_db, lift) for lift in (None, self.adaptation_db)
        )
        rate_mbps = np.where(rows.forced, forced.goodput_bps[at], capped.goodput_bps[at]) / 1e6
        work = np.where(rows.forced[:, None], forced.work[at], capped.work[at])
        airtime = np.minimum(rows.ul_airtime, rows.ul_load_mbps / np.maximum(rate_mbps, 1e-9))
        return airtime * rate_mbps, airtime[:, None] * work


@dataclass(frozen=True, slots=True)
class PlatformFit:
    """A platform fitted to measured rows, and its errors on the rows that were left out of the fit."""

    platform: Platform
    uplink: UplinkFit
    rows_fitted: int
    rows_left_out: int
    rapl_rms_w: float
    goodput_rms_percent: float
    """The RMS error in goodput, as a percentage of the highest goodput measured."""


def fit_platform(rows: Rows, seed: int = 0) -> PlatformFit:
    """Fit a platform to a random four fifths of the rows with an idle downlink, and test it on the rest."""
    rows = rows[rows.dl_load_mbps == 0]
    if len(rows) < MIN_ROWS or not rows.ul_mbps.any():
        raise InputError(
            f"the fit needs {MIN_ROWS} rows of uplink traffic with an idle downlink, and has {len(rows)}"
        )
    order = np.random.default_rng(seed).permutation(len(rows))
    left_out, fitted = rows[order[: len(rows) // 5]], rows[order[len(rows) // 5 :]]

    offset_w, gain = fitted.wall_line()

    # Rows with a forced MCS do not depend on link adaptation, so the channel is fitted to them first.
    forced = fitted[fitted.forced == 1] if fitted.forced.any() else fitted
    channels = (
        UplinkFit(float(offset), fading, 0.0)
        for fading, offset in itertools.product(_FADINGS_DB, _SNR_OFFSETS_DB)
    )
    channel = _best_uplink(channels, UplinkFit(0.0, 0.0, 0.0), forced)
    lifts = (
        UplinkFit(channel.snr_offset_db, channel.fading_db, float(lift))
        for lift in sorted(_ADAPTATIONS_DB, key=abs)
    )
    uplink = _best_uplink(lifts, channel, fitted)

    def terms(rows: Rows) -> Floats:
        return np.column_stack([np.ones(len(rows)), uplink.predict(rows)[1]])

    kept, watts = _identifiable_terms(terms(fitted), fitted.rapl_w), np.zeros(1 + len(_TERMS))
    watts[kept], _ = nnls(terms(fitted)[:, kept], fitted.rapl_w)
    idle_w, airtime_w, coded_w, qam16_w, pass_w = watts.tolist()
    noise_w = _rms(offset_w + gain * fitted.rapl_w - fitted.wall_w)
    return PlatformFit(
        Platform(idle_w, airtime_w, coded_w, qam16_w, pass_w, offset_w, gain, noise_w),
        uplink,
        len(fitted),
        len(left_out),
        _rms(terms(left_out) @ watts - left_out.rapl_w),
        100 * _goodput_error(uplink, left_out) / float(rows.ul_mbps.max()),
    )


def _best_uplink(candidates: Iterable[UplinkFit], unshifted: UplinkFit, rows: Rows) -> UplinkFit:
    """Return the candidate that predicts the goodput best, if it is clearly better than ``unshifted``."""
    best = min(candidates, key=lambda uplink: _goodput_error(uplink, rows))
    gain_mbps = (1 - _LEAST_GAIN) * _goodput_error(unshifted, rows) - _goodput_error(best, rows)
    return best if gain_mbps > 1e-3 * rows.ul_mbps.max() else unshifted


def _identifiable_terms(terms: Floats, power_w: Floats) -> list[int]:
    """Return the indices of the columns whose coefficient the rows determine, starting with the constant.

    A column x is judged by its residual r from the columns kept before it. Its cost has the standard error
    σ / ‖r‖ for noise σ, and the simulator multiplies that by up to the most work in its tables.

    :raises InputError: if the rows do not determine a cost that the simulator cannot do without.
    """

    def residual(values: Floats, columns: Floats) -> Floats:
        return np.asarray(values - columns @ np.linalg.lstsq(columns, values)[0])

    noise_w = max(_rms(residual(power_w, terms)), 1e-3 * power_w.mean())
    most_work = phy.tabulate(phy.UPLINK, 0.0, None).work.max((0, 1))
    kept = [0]
    for column, ((name, remedy), most) in enumerate(zip(_TERMS, most_work, strict=True), 1):
        spread = np.linalg.norm(residual(terms[:, column], terms[:, kept]))
        if noise_w * most < _LOOSEST_TERM * np.ptp(power_w) * spread:
            kept.append(column)
        elif column <= _NEEDED_TERMS:
            raise InputError(f"these rows cannot tell {name} from the meter's noise; add {remedy}")
        else:
            log.warning("%s is left at 0, as these rows do not show it; to fit it, add %s", name, remedy)
    return kept


def _goodput_error(uplink: UplinkFit, rows: Rows) -> float:
    return _rms(uplink.predict(rows)[0] - rows.ul_mbps)


def _rms(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2)))
