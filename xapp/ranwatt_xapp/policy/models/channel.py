"""One link's CQI under any action."""

import bisect
from collections.abc import Mapping
from typing import Final

import numpy as np

from ranwatt_common.knobs import Scope
from ranwatt_common.lte import CQI_MIN_SNR_DB, DB_PER_CQI, MAX_CQI
from ranwatt_xapp.policy.gp import Inputs, basis_of
from ranwatt_xapp.policy.models.further_knobs import FurtherKnobs
from ranwatt_xapp.policy.models.smoothing import Smoother
from ranwatt_xapp.policy.numerics import Array

# srsRAN's table is fed an estimate that behaves like (signal + noise) / noise, plus 0.9 dB. These are the
# true SNRs at its thresholds, where a mean CQI is halfway between two whole values.
_THRESHOLDS_DB: Final = 10 * np.log10(10 ** ((np.array(CQI_MIN_SNR_DB) - 0.9) / 10) - 1)
_SNR_DB: Final = np.array([_THRESHOLDS_DB[0] - 2, *_THRESHOLDS_DB, _THRESHOLDS_DB[-1] + 1])
_CQI: Final = np.array([0, *np.arange(1 / 2, MAX_CQI), MAX_CQI])
_CQI_STARTS: Final = _CQI[:-1].tolist()
_PIECES: Final = np.column_stack([_CQI[:-1], _SNR_DB[:-1], np.diff(_SNR_DB) / np.diff(_CQI)]).tolist()


def _snr_db_at(cqi: float) -> float:
    """Interpolate one value. NumPy would take longer than the rest of a period's work on a channel."""
    start, start_db, slope_db = _PIECES[bisect.bisect_right(_CQI_STARTS, cqi) - 1]
    return start_db + slope_db * (cqi - start)  # type: ignore[no-any-return]


class Channel:
    """SNR = level + TX power + Σ g(knob) in dB, where the level wanders and only the downlink has TX power.

    Each g is a curve over a further knob. It is learned from the jumps in SNR when that knob moves, by
    recursive least squares.
    """

    def __init__(self, link: Scope, further: FurtherKnobs) -> None:
        self._downlink, self._further = link is Scope.DOWNLINK, further
        self._level_db = Smoother(prior_std=1.0)
        self._curves = basis_of(further.terms("one", DB_PER_CQI)) if further.names else None
        if self._curves:
            self._weights, self._covariance = self._curves.mean, np.linalg.inv(self._curves.precision)
            self._before = np.zeros_like(self._weights)

    @property
    def level_db(self) -> float | None:
        """The SNR at nominal TX power, once a CQI has been seen."""
        return self._level_db.mean

    @property
    def std_db(self) -> float:
        return self._level_db.std

    def observe(self, cqi: float, levels: Mapping[str, float]) -> None:
        level_db, expected_db = _snr_db_at(cqi) - float(self.gain_db(levels)), self._level_db.mean
        if cqi >= MAX_CQI - 1 / 4:  # CQI stops at 15, so the SNR is this or more.
            self._level_db.reset(level_db if expected_db is None else max(level_db, expected_db))
        elif self._curves:
            self._level_db.update(level_db - self._learn_jump(levels, level_db - (expected_db or level_db)))
        else:
            self._level_db.update(level_db)

    def cqi(self, levels: Inputs, offset_db: Array | float = 0.0) -> Array:
        """Return the CQI expected next, were the SNR ``offset_db`` higher. Unknown is the best."""
        level_db = np.inf if self._level_db.mean is None else self._level_db.mean
        return np.asarray(np.interp(level_db + offset_db + self.gain_db(levels), _SNR_DB, _CQI))

    def gain_db(self, levels: Inputs) -> Array | float:
        """Return what the knobs add to the SNR."""
        gain_db = levels["tx_power_db"] if self._downlink else 0.0
        return gain_db + np.tensordot(self._weights, self._features(levels), 1) if self._curves else gain_db

    def _features(self, levels: Inputs) -> Array:
        assert self._curves
        return self._curves.features({"one": 1.0, **self._further.inputs(levels)})

    def _learn_jump(self, levels: Inputs, jump_db: float) -> float:
        """Return how much of the jump is now put down to the knobs."""
        features = self._features(levels)
        moved, self._before = (features - self._before) * self._before.any(), features
        pull = self._covariance @ moved
        gain = pull / (moved @ pull + self._level_db.std**2)
        self._weights, self._covariance = (
            self._weights + gain * jump_db,
            self._covariance - np.outer(gain, pull),
        )
        if moved.any():
            self._level_db.reset((self.level_db or 0) - float(gain @ (features - moved)) * jump_db)
        return float(gain @ features) * jump_db
