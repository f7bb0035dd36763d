"""The rate of one link: bits per second of airtime, by MCS cap and CQI."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Final

import numpy as np
from scipy.special import expit

from ranwatt_common.lte import DL_MCS_BY_CQI, DL_RATE_BPS, MAX_CQI, UL_MCS_BY_CQI, UL_RATE_BPS
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.kernels import Span, Term
from ranwatt_xapp.policy.structured.online import OnlineGP
from ranwatt_xapp.policy.structured.posterior import Basis, Inputs

_CAPACITY: Final = 256
_BATCH: Final = 6
_ROUTINE_CHANGE: Final = 0.25
_MCS: Final = np.arange(29.0)
_STRETCHED_CQI: Final = np.arange(2 * MAX_CQI + 1.0)
_MAX_MARGIN: Final = 10.0

# A scheduler's outer loop moves off the CQI table: srsenb on a clean channel acts as if the CQI were about
# 1.5 times higher, and a poor receiver as if it were lower. The evidence picks among these stretches.
_STRETCHES: Final = np.array([0.7, 0.85, 1.0, 1.15, 1.3, 1.45, 1.6, 1.8])
_STRETCH_PRIOR: Final = (1.3, 0.3)


@cache
def rate_basis(scale_std: float) -> Basis:
    """Return the terms of the log rate, relative to the peak that the tables or the node's hints give."""
    return Basis(
        (
            Term("one", scale_std),
            Term("table", 0.03, mean=1.0),
            Term("capped", 0.04, over={"mcs": Span(0, 28, 6)}),
            Term("faded", 0.15, over={"cqi": Span(0, 15, 7)}),
            Term("one", 0.04, over={"mcs": Span(0, 28, 4), "margin": Span(-_MAX_MARGIN, _MAX_MARGIN, 4)}),
        )
    )


@dataclass(frozen=True, slots=True)
class Coding:
    """What link adaptation does under an MCS cap, by the tables."""

    mcs: Array
    """The MCS in use."""
    margin: Array
    """How many MCS levels the channel could bear beyond the cap; below zero the channel is the limit."""
    log_share: Array
    """The log of the rate as a share of the peak."""


class RateModel:
    """A GP on the log rate ρ, around the LTE tables.

    ::

        throughput = min(traffic, airtime · ρ)
        log ρ      = log(peak · T(min(m, M(κ·c)))) + f(m, c)

    Here m is the MCS cap and c the CQI, T the table of rates as shares of the peak, M the scheduler's table
    of MCS by CQI, and κ a stretch. The GP f has a constant, a curve over m for where the cap is the limit, a
    curve over c for where the channel is, and a small remainder.

    :param peak_bps: the rate expected at ``top_mcs``.
    :param hinted: whether the node declared that rate or its bandwidth. Otherwise it may be far off.
    """

    def __init__(self, *, downlink: bool, peak_bps: float, top_mcs: int, hinted: bool) -> None:
        rates_bps = np.array(DL_RATE_BPS if downlink else UL_RATE_BPS)
        self._log_shares = np.log(rates_bps / rates_bps[top_mcs])
        table = np.interp(_STRETCHED_CQI, range(MAX_CQI + 1), DL_MCS_BY_CQI if downlink else UL_MCS_BY_CQI)
        # Past the table's end the channel keeps gaining margin, at two MCS levels a CQI step.
        self._bearable_mcs = table + 2 * np.maximum(_STRETCHED_CQI - 13, 0)
        self._log_peak = math.log(peak_bps)
        self._basis = rate_basis(0.25 if hinted else 1.0)
        self._noted: list[tuple[float, float, float, bool]] = []
        self._latest = math.nan
        self.stretch = _STRETCH_PRIOR[0]
        self.gp = OnlineGP(self._basis, _CAPACITY, drift=0.03, noise=0.04, relative=False, notes=2)

    @property
    def peak_bps(self) -> float:
        """The peak rate as learned."""
        return math.exp(self._log_peak + self.gp.posterior.weights[0])

    def coding(self, mcs_cap: Array | float, cqi: Array | float) -> Coding:
        return self._coding(mcs_cap, self.stretch * cqi)

    def predict(self, coding: Coding, cqi: Array) -> tuple[Array, Array]:
        """Return the mean and standard deviation of log ρ, with ρ in bit/s."""
        mean, std = self.gp.posterior.predict(self._features(coding, cqi))
        return mean + self._log_peak, std

    def note(self, mcs_cap: int, cqi: float, rate_bps: float, *, is_bound: bool) -> None:
        """Note that the rate was ``rate_bps``, or at least that."""
        self._noted.append((mcs_cap, cqi, math.log(rate_bps) - self._log_peak, is_bound))

    def learn(self, *, lazily: bool = False) -> bool:
        """Learn from what has been noted. Return whether it was all believed.

        :param lazily: whether a few readings that are close to the last one believed may wait for a batch.
        """
        if not self._noted:
            return True
        if lazily and len(self._noted) < _BATCH and abs(self._noted[-1][2] - self._latest) < _ROUTINE_CHANGE:
            return True
        noted, self._noted = np.array(self._noted).T, []
        mcs_cap, cqi, values, is_bound = noted
        features = self._features(self.coding(mcs_cap, cqi), cqi)
        believed = self.gp.add(features, values, list(is_bound > 0), noted[:2])
        self._latest = values[-1] if believed else math.nan
        return believed

    def reconsider(self) -> None:
        """Choose the stretch κ that the readings make most probable."""
        mcs_cap, cqi = self.gp.notes
        centre, width = _STRETCH_PRIOR
        offers = self._features(self._coding(mcs_cap, _STRETCHES[:, None] * cqi), cqi).swapaxes(0, 1)
        best = (self.gp.evidence([self._basis], offers) - ((_STRETCHES - centre) / width) ** 2 / 2).argmax()
        self.stretch = float(_STRETCHES[best])
        self.gp.adopt(self._basis, offers[best])

    def inputs(self, coding: Coding, cqi: Array) -> Inputs:
        """Return the inputs that the terms name."""
        capped = expit(coding.margin / 1.5)
        return {
            "one": 1.0,
            "table": coding.log_share,
            "capped": capped,
            "faded": 1 - capped,
            "mcs": coding.mcs,
            "margin": coding.margin,
            "cqi": cqi,
        }

    def _features(self, coding: Coding, cqi: Array) -> Array:
        return self._basis.features(self.inputs(coding, cqi), coding.mcs.shape)

    def _coding(self, mcs_cap: Array | float, stretched_cqi: Array | float) -> Coding:
        bearable = np.interp(stretched_cqi, _STRETCHED_CQI, self._bearable_mcs)
        mcs = np.minimum(mcs_cap, bearable)
        margin = np.minimum(np.maximum(bearable - mcs_cap, -_MAX_MARGIN), _MAX_MARGIN)
        return Coding(mcs, margin, np.interp(mcs, _MCS, self._log_shares))
