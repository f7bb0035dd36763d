"""The power of a base station, by the work that its two links do."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Final

import numpy as np
from scipy.special import expit

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.base import RECALL_PERIODS
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.kernels import Span, Term
from ranwatt_xapp.policy.structured.online import OnlineGP
from ranwatt_xapp.policy.structured.posterior import Basis, Inputs
from ranwatt_xapp.policy.structured.rate import RateModel

_NOTES_PER_LINK: Final = 5
_STRAINED_MARGIN: Final = 3.0
_ROUGHNESSES: Final = (0.4, 1.2, 3.2)
_SWING_LOG_PRIORS: Final = {1.0: 0.0, 4.0: -1.0, 16.0: -2.0}
_COARSE_METER_AIRTIME: Final = 0.5
_FIRST_16QAM_MCS: Final = {"dl": 10, "ul": 11}


@cache
def power_basis(roughness: float, swing: float = 1.0) -> Basis:
    """Return the terms of the power, in units of its mean, so that they suit 10 W and 300 W alike.

    :param roughness: a factor on the terms through which the MCS matters beyond the airtime that it saves.
    :param swing: a factor on the linear terms, for a platform whose work costs far more than its idling.
    """
    links = [
        term
        for link in ("dl", "ul")
        for term in (
            Term(f"{link}_airtime", 0.06 * swing, mean=0.07),
            Term(f"{link}_bits", 0.07 * swing, mean=0.06),
            Term(f"{link}_cap", 0.002 * swing),
            Term(f"{link}_dense", 0.035 * max(roughness, 1), mean=0.01),
            Term(f"{link}_airtime", 0.015, over={f"{link}_airtime": Span(0, 1, 3)}),
            Term(f"{link}_airtime", 0.02 * roughness, over={f"{link}_mcs": Span(0, 28, 6)}),
        )
    ]
    return Basis(
        (
            Term("one", 0.5, mean=0.7),
            # An amplifier draws in proportion to its output, or in class AB to the square root of it.
            Term("gain", 0.1 * swing, mean=0.08),
            Term("radiated", 0.4 * swing, mean=0.35),
            Term("amplitude", 0.02 * swing),
            Term("amplitude_airtime", 0.05 * swing),
            *links,
            # The turbo decoder takes more passes as the margin shrinks.
            Term("ul_strained", 0.05, mean=0.05),
            Term("ul_bits", 0.02 * roughness, over={"ul_margin": Span(-10, 10, 5)}),
            Term("both_airtimes", 0.06),
            Term("both_bits", 0.03),
        )
    )


@dataclass(frozen=True, slots=True)
class Work:
    """What one link does in a period. The arrays broadcast against each other."""

    airtime_cap: Array
    airtime: Array
    throughput_bps: Array
    mcs: Array
    margin: Array


@dataclass(frozen=True, slots=True)
class Usage:
    """What one link was seen to do."""

    cqi: float
    throughput_bps: float
    airtime: float | None
    """``None`` leaves it to be worked out from the rate."""


class PowerModel:
    """A GP on power: linear in the airtime used, the bits coded and the power radiated, plus Matérn terms.

    ::

        P = θ₀ + Σ over links of a·(θ_a + θ_q·[m is 16QAM or more] + f(a) + g(m)) + θ_b·b
               + b_ul·h(margin) + amplifier + coupling

    Here a is a link's airtime used, b its throughput as a share of the peak, and m its MCS in use.
    """

    def __init__(self, rates: tuple[RateModel, RateModel], nominal_db: float) -> None:
        self._rates, self._nominal_db = rates, nominal_db
        self._peaks_bps = [rate.peak_bps for rate in rates]
        self.roughness, self.swing = _ROUGHNESSES[1], 1.0
        self._basis = power_basis(self.roughness, self.swing)
        self._unchanged = (math.nan, 0.0)  # The latest reading, and the airtime when it was first given.
        self._exertions = np.full((3, RECALL_PERIODS), -np.inf)
        self._noted: list[list[float]] = []
        self.gp = OnlineGP(
            self._basis, RECALL_PERIODS, drift=0.004, noise=0.02, relative=True, notes=1 + 2 * _NOTES_PER_LINK
        )

    def predict(self, tx_power_db: Array, downlink: Work, uplink: Work) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the power in watts."""
        return self.gp.posterior.predict(self.features(tx_power_db, downlink, uplink))

    def note(self, action: Action, downlink: Usage, uplink: Usage, power_w: float) -> None:
        """Note a reading and the work behind it."""
        notes = [power_w, action.tx_power_db]
        for usage, caps in ((downlink, action.levels()[1:3]), (uplink, action.levels()[3:])):
            notes += [
                *caps,
                usage.cqi,
                usage.throughput_bps,
                np.nan if usage.airtime is None else usage.airtime,
            ]
        self._noted.append(notes)

    def learn(self) -> bool:
        """Learn from what has been noted. Return whether it was all believed."""
        if not self._noted:
            return True
        noted, self._noted = np.array(self._noted).T, []
        tx_power_db, downlink, uplink = self._work_of(noted[1:])
        airtimes = downlink.airtime + uplink.airtime
        live = np.array([self._is_live(*each) for each in zip(noted[0].tolist(), airtimes, strict=True)])
        if not live.any():
            return True
        features, powers_w = self.features(tx_power_db, downlink, uplink)[:, live], noted[0, live]
        if self.gp.count and self.gp.is_surprised(features, powers_w):
            self._choose_swing(self.gp.features, (features, powers_w))
        before = self.gp.count
        believed = self.gp.add(features, powers_w, [False] * len(powers_w), noted[1:, live])
        exertion = np.array([tx_power_db, downlink.airtime, uplink.airtime])[:, live].max(1)
        self._exertions[:, np.arange(before, self.gp.count) % RECALL_PERIODS] = exertion[:, None]
        return believed

    @property
    def most_measured(self) -> Array:
        """The highest TX power, downlink airtime and uplink airtime among the readings held."""
        return np.asarray(self._exertions.max(1))

    def reconsider(self) -> None:
        """Describe the readings by what the rate models now know, and choose the most probable prior."""
        self._peaks_bps = [rate.peak_bps for rate in self._rates]
        features = self.features(*self._work_of(self.gp.notes))
        self.roughness = max(
            _ROUGHNESSES, key=lambda each: self.gp.evidence(power_basis(each, self.swing), features)
        )
        self._choose_swing(features)

    def _choose_swing(self, features: Array, coming: tuple[Array, Array] | None = None) -> None:
        def log_posterior(swing: float) -> float:
            evidence = self.gp.evidence(power_basis(self.roughness, swing), features, coming)
            return evidence + _SWING_LOG_PRIORS[swing]

        self.swing = max(_SWING_LOG_PRIORS, key=log_posterior)
        self._basis = power_basis(self.roughness, self.swing)
        self.gp.adopt(self._basis, features)

    def _is_live(self, power_w: float, airtime: float) -> bool:
        """Tell a reading from a frozen or late meter's, which stays exactly the same while the work moves."""
        if power_w != self._unchanged[0]:
            self._unchanged = power_w, airtime
        coarse = power_w == round(power_w, 1)
        return abs(airtime - self._unchanged[1]) <= (_COARSE_METER_AIRTIME if coarse else 0.01)

    def inputs(self, tx_power_db: Array, downlink: Work, uplink: Work) -> Inputs:
        """Return the inputs that the terms name."""
        amplitude = 10 ** ((tx_power_db - self._nominal_db) / 20)
        gain = amplitude**2
        inputs: dict[str, Array | float] = {
            "one": 1.0,
            "gain": gain,
            "radiated": gain * downlink.airtime,
            "amplitude": amplitude,
            "amplitude_airtime": amplitude * downlink.airtime,
            "both_airtimes": downlink.airtime * uplink.airtime,
            "ul_margin": uplink.margin,
        }
        for link, work, peak_bps in zip(("dl", "ul"), (downlink, uplink), self._peaks_bps, strict=True):
            inputs[f"{link}_cap"], inputs[f"{link}_airtime"] = work.airtime_cap, work.airtime
            inputs[f"{link}_bits"], inputs[f"{link}_mcs"] = work.throughput_bps / peak_bps, work.mcs
            inputs[f"{link}_dense"] = work.airtime * np.minimum(
                np.maximum(work.mcs - _FIRST_16QAM_MCS[link] + 1, 0), 1
            )
        inputs["ul_strained"] = inputs["ul_bits"] * expit((_STRAINED_MARGIN - uplink.margin) / 2)
        inputs["both_bits"] = inputs["dl_bits"] * inputs["ul_bits"]
        return inputs

    def features(self, tx_power_db: Array, downlink: Work, uplink: Work) -> Array:
        shape = np.broadcast(tx_power_db, downlink.throughput_bps, uplink.throughput_bps).shape
        return self._basis.features(self.inputs(tx_power_db, downlink, uplink), shape)

    def _work_of(self, notes: Array) -> tuple[Array, Work, Work]:
        works = []
        for rate, link in zip(self._rates, notes[1:].reshape(2, _NOTES_PER_LINK, -1), strict=True):
            mcs_cap, airtime_cap, cqi, throughput_bps, airtime = link
            coding = rate.coding(mcs_cap, cqi)
            if np.isnan(airtime).any():
                needed = throughput_bps / np.exp(rate.predict(coding, cqi)[0])
                airtime = np.where(np.isnan(airtime), np.minimum(needed, airtime_cap), airtime)
            works.append(Work(airtime_cap, airtime, throughput_bps, coding.mcs, coding.margin))
        return notes[0], works[0], works[1]
