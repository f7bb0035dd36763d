"""The power of a base station, by the work that its two links do."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Final, Self

import numpy as np
from scipy.special import expit

from ranwatt_common.actions import Action
from ranwatt_xapp.policy.base import RECALL_PERIODS
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.policy.structured.kernels import Span, Term
from ranwatt_xapp.policy.structured.online import OnlineGP, with_drift
from ranwatt_xapp.policy.structured.posterior import Basis
from ranwatt_xapp.policy.structured.rate import RateModel

_NOTES_PER_LINK: Final = 5
_BATCH: Final = 5
_DRIFT: Final = 0.004
_STRAINED_MARGIN: Final = 3.0
_ROUGHNESSES: Final = (0.4, 1.2, 3.2)
_SWINGS: Final = (1.0, 4.0, 16.0)
_SWING_LOG_PRIORS: Final = (0.0, -1.0, -2.0)
_FIRST_16QAM_MCS: Final = {"dl": 10, "ul": 11}


def _link_terms(link: str, roughness: float, swing: float) -> tuple[Term, ...]:
    return (
        Term(f"{link}_airtime", 0.06 * swing, mean=0.07),
        Term(f"{link}_bits", 0.07 * swing, mean=0.06),
        Term(f"{link}_cap", 0.002 * swing),
        Term(f"{link}_dense", 0.035 * max(roughness, 1), mean=0.01),
        Term(f"{link}_airtime", 0.015, over={f"{link}_airtime": Span(0, 1, 3)}),
        Term(f"{link}_airtime", 0.02 * roughness, over={f"{link}_mcs": Span(0, 28, 6)}),
    )


@cache
def _sides(roughness: float = 1.0, swing: float = 1.0) -> tuple[Basis, Basis]:
    """Return the terms of the downlink alone and of the uplink alone. Both begin with airtime and bits."""
    downlink = (
        *_link_terms("dl", roughness, swing),
        Term("one", 0.5, mean=0.7),
        # An amplifier draws in proportion to its output, or in class AB to the square root of it.
        Term("gain", 0.1 * swing, mean=0.08),
        Term("radiated", 0.4 * swing, mean=0.35),
        Term("amplitude", 0.02 * swing),
        Term("amplitude_airtime", 0.05 * swing),
    )
    uplink = (
        *_link_terms("ul", roughness, swing),
        # The turbo decoder takes more passes as the margin shrinks.
        Term("ul_strained", 0.05, mean=0.05),
        Term("ul_bits", 0.02 * roughness, over={"ul_margin": Span(-10, 10, 5)}),
    )
    return Basis(downlink), Basis(uplink)


@cache
def power_basis(roughness: float, swing: float = 1.0) -> Basis:
    """Return the terms of the power, in units of its mean, so that they suit 10 W and 300 W alike.

    :param roughness: a factor on the terms through which the MCS matters beyond the airtime that it saves.
    :param swing: a factor on the linear terms, for a platform whose work costs far more than its idling.
    """
    downlink, uplink = _sides(roughness, swing)
    return Basis((*downlink.terms, *uplink.terms, Term("both_airtimes", 0.06), Term("both_bits", 0.03)))


def join(downlink: Array, uplink: Array) -> Array:
    """Return the features of :func:`power_basis` from those of each link, which broadcast together."""
    coupling = downlink[:2] * uplink[:2]
    features = np.empty((len(downlink) + len(uplink) + 2, *coupling.shape[1:]))
    features[: len(downlink)], features[len(downlink) : -2], features[-2:] = downlink, uplink, coupling
    return features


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

    @classmethod
    def mean(cls, periods: Sequence[Self]) -> Self:
        if len(periods) == 1:
            return periods[0]
        rows = np.array([(each.cqi, each.throughput_bps, each.airtime) for each in periods], dtype=float)
        cqi, throughput_bps, airtime = rows.mean(0).tolist()
        return cls(cqi, throughput_bps, None if math.isnan(airtime) else airtime)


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
        self._exertions = np.full((3, RECALL_PERIODS), -np.inf)
        self._noted: list[list[float]] = []
        self.gp = OnlineGP(
            power_basis(self.roughness, self.swing),
            RECALL_PERIODS,
            drift=_DRIFT,
            noise=0.02,
            relative=True,
            notes=1 + 2 * _NOTES_PER_LINK,
        )
        # A basis takes as long to build as ten decisions, so the process's first model builds them all.
        for roughness, swing in itertools.product(_ROUGHNESSES, _SWINGS):
            with_drift(power_basis(roughness, swing), _DRIFT)

    def predict(self, tx_power_db: Array, downlink: Work, uplink: Work) -> tuple[Array, Array]:
        """Return the mean and standard deviation of the power in watts."""
        return self.gp.posterior.predict(self.features(tx_power_db, downlink, uplink))

    def note(self, action: Action, downlink: Usage, uplink: Usage, power_w: float) -> None:
        """Note a reading and the work behind it."""
        self._noted.append([power_w, *_notes(action, downlink, uplink)])

    def note_unmoved(self, action: Action, down: Usage, up: Usage, power_w: float, step_w: float) -> None:
        """Count work as measured if a coarse meter was not expected to show it. It teaches nothing more."""
        tx_power_db, downlink, uplink = self._work_of(np.array([_notes(action, down, up)]).T)
        if self.gp.count and abs(self.predict(tx_power_db, downlink, uplink)[0][0] - power_w) <= step_w:
            exertion = np.concatenate([tx_power_db, downlink.airtime, uplink.airtime])
            slot = (self.gp.count - 1) % RECALL_PERIODS
            self._exertions[:, slot] = np.maximum(self._exertions[:, slot], exertion)

    def can_wait(self, expected_w: float) -> bool:
        """Return whether the latest reading is routine, so that it may be learned with the next few."""
        return 0 < len(self._noted) < _BATCH and abs(self._noted[-1][0] - expected_w) < 2 * self.gp.noise

    def learn(self) -> bool:
        """Learn from what has been noted. Return whether it was all believed."""
        if not self._noted:
            return True
        noted, self._noted = np.array(self._noted).T, []
        tx_power_db, downlink, uplink = self._work_of(noted[1:])
        features, powers_w = self.features(tx_power_db, downlink, uplink), noted[0]
        if self.gp.count and self.gp.is_surprised(features, powers_w):
            self._choose_swing(self.gp.features, (features, powers_w))
        before = self.gp.count
        believed = self.gp.add(features, powers_w, [False] * len(powers_w), noted[1:])
        exertion = np.array([tx_power_db, downlink.airtime, uplink.airtime]).max(1)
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
        bases = [power_basis(roughness, self.swing) for roughness in _ROUGHNESSES]
        self.roughness = _ROUGHNESSES[self.gp.evidence(bases, features).argmax()]
        self._choose_swing(features)

    def _choose_swing(self, features: Array, coming: tuple[Array, Array] | None = None) -> None:
        """:param coming: the features and values of readings that are not held yet, but are to count."""
        bases = [power_basis(self.roughness, swing) for swing in _SWINGS]
        log_posteriors = self.gp.evidence(bases, features) + _SWING_LOG_PRIORS
        if coming:
            log_posteriors += [self.gp.foresight(basis, *coming) for basis in bases]
        self.swing = _SWINGS[log_posteriors.argmax()]
        self.gp.adopt(power_basis(self.roughness, self.swing), features)

    def features(self, tx_power_db: Array, downlink: Work, uplink: Work) -> Array:
        """Return the features of some work, in arrays with the same number of axes."""
        return join(self.downlink_features(tx_power_db, downlink), self.uplink_features(uplink))

    def downlink_features(self, tx_power_db: Array, work: Work) -> Array:
        amplitude = 10 ** ((tx_power_db - self._nominal_db) / 20)
        gain = amplitude * amplitude
        inputs = _link_inputs("dl", work, self._peaks_bps[0])
        inputs |= {"one": 1.0, "gain": gain, "radiated": gain * work.airtime}
        inputs |= {"amplitude": amplitude, "amplitude_airtime": amplitude * work.airtime}
        return _sides()[0].features(inputs, work.throughput_bps.shape)

    def uplink_features(self, work: Work) -> Array:
        inputs = _link_inputs("ul", work, self._peaks_bps[1])
        strain = expit((_STRAINED_MARGIN - work.margin) / 2)
        inputs |= {"ul_strained": inputs["ul_bits"] * strain, "ul_margin": work.margin}
        return _sides()[1].features(inputs, work.throughput_bps.shape)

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


def _notes(action: Action, downlink: Usage, uplink: Usage) -> list[float]:
    notes = [action.tx_power_db]
    for usage, caps in ((downlink, action.levels()[1:3]), (uplink, action.levels()[3:])):
        notes += [*caps, usage.cqi, usage.throughput_bps, np.nan if usage.airtime is None else usage.airtime]
    return notes


def _link_inputs(link: str, work: Work, peak_bps: float) -> dict[str, Array | float]:
    dense = np.minimum(np.maximum(work.mcs - (_FIRST_16QAM_MCS[link] - 1), 0), 1)
    return {
        f"{link}_airtime": work.airtime,
        f"{link}_bits": work.throughput_bps / peak_bps,
        f"{link}_cap": work.airtime_cap,
        f"{link}_dense": work.airtime * dense,
        f"{link}_mcs": work.mcs,
    }
