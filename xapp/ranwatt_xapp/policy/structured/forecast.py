"""The next period's context, which a Report cannot give: it describes the period just ended."""

import math
from typing import Final

import numpy as np

from ranwatt_common.lte import CQI_MIN_SNR_DB, MAX_CQI
from ranwatt_xapp.policy.numerics import Array

_GAINS: Final = ((1.0, 0.0), (0.6, 0.0), (0.3, 0.0), (0.1, 0.0), (0.8, 0.25))
_ERROR_GAIN: Final = 0.04
_MOST_LOG_STD: Final = 2.0
_HIDDEN_DECAY: Final = 0.9

# srsRAN's table is fed an estimate that behaves like (signal + noise) / noise, plus 0.9 dB. These are the
# true SNRs at its thresholds, where a mean CQI is halfway between two whole values.
_THRESHOLDS_DB: Final = 10 * np.log10(10 ** ((np.array(CQI_MIN_SNR_DB) - 0.9) / 10) - 1)
_SNR_DB: Final = np.array([_THRESHOLDS_DB[0] - 2, *_THRESHOLDS_DB, _THRESHOLDS_DB[-1] + 1])
_CQI: Final = np.array([0, *np.arange(0.5, MAX_CQI), MAX_CQI])


class Smoother:
    """Forecasts a series one step ahead, by whichever of a few Holt smoothers has lately been best.

    ::

        level ← level + trend + α·error        trend ← 0.9·trend + γ·error

    An error past 3 σ is a step, and every smoother jumps to it.
    """

    def __init__(self, prior_std: float, least_std: float) -> None:
        self._states: list[tuple[float, float]] = []
        self._squared_errors = [prior_std**2] * len(_GAINS)
        self._least_std, self._updates = least_std, 0
        self.mean: float | None = None
        self.std = prior_std

    def update(self, value: float) -> None:
        if self.mean is not None:
            self._updates += 1
            gain = max(_ERROR_GAIN, 1 / (self._updates + 2))
            for at, ((level, trend), (alpha, gamma)) in enumerate(zip(self._states, _GAINS, strict=True)):
                error = value - level - trend
                clipped = min(abs(error), 4 * self.std)
                self._squared_errors[at] += gain * (clipped**2 - self._squared_errors[at])
                self._states[at] = (level + trend + alpha * error, 0.9 * trend + gamma * error)
        if self.mean is None or abs(value - self.mean) > 3 * self.std:
            self.reset(value)
        best = min(range(len(_GAINS)), key=self._squared_errors.__getitem__)
        self.mean = sum(self._states[best])
        self.std = max(math.sqrt(self._squared_errors[best]), self._least_std)

    def reset(self, value: float) -> None:
        """Move to ``value`` without counting an error."""
        self._states, self.mean = [(value, 0.0)] * len(_GAINS), value


class Channel:
    """One link's CQI, tracked as the SNR that it would have at nominal TX power."""

    def __init__(self) -> None:
        self._snr_db = Smoother(prior_std=1.0, least_std=0.2)

    @property
    def known(self) -> bool:
        return self._snr_db.mean is not None

    def update(self, cqi: float, tx_power_db: float) -> None:
        snr_db = snr_from_cqi(cqi) - tx_power_db
        if cqi > MAX_CQI - 0.25:
            self._snr_db.reset(snr_db)  # CQI stops at 15, so the SNR is this or more.
        else:
            self._snr_db.update(snr_db)

    def cqi(self, tx_power_db: Array | float, sigmas: Array | float = 0.0) -> Array:
        """Return the CQI expected at a TX power, ``sigmas`` standard deviations up. Unknown is the best."""
        snr_db = math.inf if self._snr_db.mean is None else self._snr_db.mean
        return np.asarray(np.interp(snr_db + tx_power_db + sigmas * self._snr_db.std, _SNR_DB, _CQI))


def snr_from_cqi(cqi: float) -> float:
    """Return the SNR in dB at which srsRAN reports a mean CQI."""
    return float(np.interp(cqi, _CQI, _SNR_DB))


class Demand:
    """One link's offered traffic: log-normal while there is any, and switching on and off."""

    def __init__(self) -> None:
        self._log_bps = Smoother(prior_std=0.15, least_std=0.02)
        self._stays_active = {True: 0.98, False: 0.2}  # By whether the period before was active.
        self.active = True
        self.surprise = 1.0
        """The latest period's traffic over its forecast."""

    @property
    def level_bps(self) -> float | None:
        """The median of the next period's traffic, if there is any."""
        return None if self._log_bps.mean is None else math.exp(self._log_bps.mean)

    @property
    def log_std(self) -> float:
        return min(self._log_bps.std, _MOST_LOG_STD)

    @property
    def chance(self) -> float:
        """That the next period has traffic."""
        return max(self._stays_active[self.active], 0.02)

    def update(self, offered_bps: float) -> None:
        active = offered_bps >= 1
        self.surprise = offered_bps / (self.level_bps or math.inf)
        self._stays_active[self.active] += _ERROR_GAIN * (active - self._stays_active[self.active])
        if active and self.active:
            self._log_bps.update(math.log(offered_bps))
        elif active:
            self._log_bps.reset(math.log(offered_bps))
        elif self._log_bps.mean is not None:
            self._log_bps.reset(max(self._log_bps.mean - 0.05, 0.0))  # What it last carried fades.
        self.active = active

    def at_least(self, offered_bps: float) -> None:
        """Learn that more was offered than could be seen. What was believed before fades."""
        self.active = True
        self._log_bps.reset(math.log(max(offered_bps, _HIDDEN_DECAY * (self.level_bps or 0), 1.0)))
