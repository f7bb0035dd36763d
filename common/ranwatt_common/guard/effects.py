"""Detects knobs whose settings the stack acknowledges but does not carry out."""

import logging
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Final, Protocol

from ranwatt_common.actions import Action
from ranwatt_common.knobs import KnobSpec, Scope, knob_spec
from ranwatt_common.messages import MAX_CQI, Link, Report, Setup
from ranwatt_common.radio.carrier import Carrier

log = logging.getLogger(__name__)

_INEFFECTIVE_AT: Final = 3
"""A knob counts as ineffective once this many more periods contradict its setting than confirm it."""
_MAX_CONTRADICTIONS: Final = 5
_MAX_TELLING_AIRTIME: Final = 0.7
"""The highest airtime cap whose effect can be confirmed. A busy link may reach a higher share by itself."""
_QUEUED_S: Final = 0.05
_QUEUED_BITS: Final = 500_000
_STEADY_FACTOR: Final = 1.5  # A saturated link's rate varies by less than this factor.
_RETRANSMISSIONS: Final = {Scope.DOWNLINK: 0.0, Scope.UPLINK: 0.2}
"""The share of a link's grants that may be retransmissions, which enter the mean MCS as codes 29 to 31."""
_MIN_POWER_STEP_DB: Final = 5.0
_MAX_REFERENCE_AGE_PERIODS: Final = 20


class Verifier(Protocol):
    """Checks in each period whether one knob of one cell takes effect."""

    def took_effect(self, report: Report, applied: Action) -> bool | None:
        """Return whether the report agrees with the knob's applied level, or ``None`` if it cannot tell."""


class EffectCheck:
    """Counts each period as evidence for or against each knob's effect. A quiet period is no evidence."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._baseline = setup.uncontrolled
        knobs = setup.actions.knobs
        self._contradictions = dict.fromkeys(knobs, 0)
        self._verifiers = {k: VERIFIERS[k](setup, knob_spec(k)) for k in knobs if k in VERIFIERS}
        self.ineffective: frozenset[str] = frozenset()

    def review(self, report: Report, seen_at_work: Collection[str] = ()) -> Report:
        """Check a period, and return its report with each ineffective knob at its baseline in ``applied``."""
        report = report.for_knobs(self._setup.actions)
        applied = report.applied
        if applied is None or not applied.awake:
            return report
        evidence = {knob: each.took_effect(report, applied) for knob, each in self._verifiers.items()}
        evidence |= dict.fromkeys(seen_at_work, True)
        for knob, took_effect in evidence.items():
            if took_effect is not None:
                self._count(knob, took_effect)

        ignored = {knob for knob in self.ineffective if not evidence.get(knob)}
        for pair in self._setup.actions.tied.items():
            if ignored.intersection(pair):
                ignored.update(pair)
        if not ignored:
            return report
        return replace(report, applied=applied.with_levels({knob: self._baseline[knob] for knob in ignored}))

    def _count(self, knob: str, took_effect: bool) -> None:
        count = self._contradictions[knob] + (-1 if took_effect else 1)
        count = self._contradictions[knob] = min(max(count, 0), _MAX_CONTRADICTIONS)
        if count >= _INEFFECTIVE_AT and knob not in self.ineffective:
            self.ineffective |= {knob}
            log.warning("%s: %s is acknowledged but has no effect", self._setup.cell_id, knob)
        elif count == 0 and knob in self.ineffective:
            self.ineffective -= {knob}
            log.info("%s: %s takes effect again", self._setup.cell_id, knob)


def airtime_cap_holds(cap: float, used: float) -> bool | None:
    """Compare the share of the airtime that a link used with the share that it is capped at.

    :return: ``True`` if the link sits at the cap, ``False`` if it is clearly above, and otherwise ``None``.
    """
    if used > 1.25 * cap + 0.05:
        return False
    return True if 0.8 * cap < used < 1.1 * cap else None


class _PeakRate:
    """A link's rate at full airtime, in bit/s: the declared peak, or else the highest seen at each CQI.

    A declared peak is an upper bound on the rate. An observed peak is not, because the host may have been
    short of CPU time when it was seen. It counts as a bound only while the rate stays where it was uncapped.
    """

    def __init__(self, declared_bps: float | None) -> None:
        self._declared_bps = declared_bps
        self._most_bps_by_cqi: dict[int, float] = {}
        self._saturated_cqis: set[int] = set()
        self._queued = False
        self._steady_bps: float | None = None
        """The link's saturated rate without a cap. It is ``None`` once the link has left that rate."""

    @property
    def is_bound(self) -> bool:
        return bool(self._declared_bps or self._steady_bps)

    def learn(self, cap: float, link: Link, *, uncontrolled: bool) -> None:
        """Update the peak rate from a period in which the airtime cap was at its baseline."""
        full_bps = (link.throughput_bps or 0.0) / cap if cap else 0.0
        if self._declared_bps:
            self._declared_bps = max(self._declared_bps, full_bps)
            return
        self.check_steady(full_bps)
        # One long queue may be a burst at the period's end. Two in a row enclose a saturated period.
        was_queued = self._queued
        self._queued = uncontrolled and (link.backlog_bits or 0) > max(_QUEUED_S * full_bps, _QUEUED_BITS)
        if link.cqi_mean and full_bps:
            cqi = round(link.cqi_mean)
            self._most_bps_by_cqi[cqi] = max(self._most_bps_by_cqi.get(cqi, 0.0), full_bps)
            if was_queued and self._queued:
                self._saturated_cqis.add(cqi)
                self._steady_bps = full_bps

    def check_steady(self, rate_bps: float) -> None:
        if self._steady_bps and not 1 / _STEADY_FACTOR < rate_bps / self._steady_bps < _STEADY_FACTOR:
            self.invalidate()

    def invalidate(self) -> None:
        self._steady_bps = None

    def at(self, link: Link) -> float | None:
        if self._declared_bps or not link.cqi_mean:
            return self._declared_bps
        near = {cqi for cqi in self._most_bps_by_cqi if abs(cqi - link.cqi_mean) <= 1}
        return max(self._most_bps_by_cqi[cqi] for cqi in near) if near & self._saturated_cqis else None


class _AirtimeVerifier:
    """Checks that a link's airtime stays within its airtime cap, and reaches the cap when the cap binds."""

    def __init__(self, setup: Setup, spec: KnobSpec) -> None:
        self._knob, self._uplink, self._baseline = spec.name, spec.scope is Scope.UPLINK, setup.uncontrolled
        self._peak = _PeakRate(setup.ul_peak_bps if self._uplink else setup.dl_peak_bps)
        self._data_share = Carrier.of(setup)[spec.scope].data_share

    def took_effect(self, report: Report, applied: Action) -> bool | None:
        cap, link = applied[self._knob], report.uplink if self._uplink else report.downlink
        if cap >= self._baseline[self._knob]:
            self._peak.learn(cap, link, uncontrolled=applied == self._baseline)
            return None
        if link.airtime_used is not None:
            return self._evidence(cap, link.airtime_used)
        peak_bps = self._peak.at(link)
        if link.throughput_bps is None or not peak_bps:
            return None
        least_airtime = self._data_share * link.throughput_bps / peak_bps
        holds = self._evidence(cap, least_airtime)
        self._peak.check_steady(link.throughput_bps / self._baseline[self._knob])
        if holds is False:
            return False if self._peak.is_bound else None
        self._peak.invalidate()  # The cap explains this rate, so a later rise may come from a faster host.
        return holds

    @staticmethod
    def _evidence(cap: float, used: float) -> bool | None:
        holds = airtime_cap_holds(cap, used)
        return None if holds and cap > _MAX_TELLING_AIRTIME else holds


class _McsVerifier:
    """Checks that a link's mean MCS stays within its MCS cap, and reaches the cap when the cap binds."""

    def __init__(self, setup: Setup, spec: KnobSpec) -> None:
        self._spec, self._baseline = spec, setup.uncontrolled[spec.name]

    def took_effect(self, report: Report, applied: Action) -> bool | None:
        cap, scope = applied[self._spec.name], self._spec.scope
        used = (report.uplink if scope is Scope.UPLINK else report.downlink).mcs_used
        if used is None or cap >= self._baseline:
            return None
        if used > cap + 1 + _RETRANSMISSIONS[scope] * (30 - cap):
            return False
        return True if abs(used - cap) < 0.5 else None


class _TxPowerVerifier:
    """Checks that the downlink's CQI follows TX power, as it should by about one step for every 2 dB.

    Each period is compared with a recent reference period that ran at a clearly different TX power.
    """

    def __init__(self, _setup: Setup, _spec: KnobSpec) -> None:
        self._reference: Report | None = None
        self._reference_age = 0

    def took_effect(self, report: Report, applied: Action) -> bool | None:
        reference, cqi = self._reference, report.downlink.cqi_mean
        self._reference_age += 1
        if cqi is None:
            return None
        follows = None
        if (
            reference is not None
            and reference.applied is not None
            and reference.downlink.cqi_mean is not None
            and reference.ue_count == report.ue_count
            and self._reference_age <= _MAX_REFERENCE_AGE_PERIODS
        ):
            step_db = applied.tx_power_db - reference.applied.tx_power_db
            if 0 < abs(step_db) < _MIN_POWER_STEP_DB:
                return None
            low, high = sorted((cqi, reference.downlink.cqi_mean))
            if step_db and low > 1 and high < MAX_CQI - 1:  # CQI saturates at the ends of its scale.
                follows = (cqi - reference.downlink.cqi_mean) / step_db > 0.1
        self._reference, self._reference_age = report, 0
        return follows


VERIFIERS: Final[dict[str, Callable[[Setup, KnobSpec], Verifier]]] = {
    "tx_power_db": _TxPowerVerifier,
    "dl_mcs": _McsVerifier,
    "ul_mcs": _McsVerifier,
    "dl_airtime": _AirtimeVerifier,
    "ul_airtime": _AirtimeVerifier,
}
"""The class that verifies each knob. A knob that is not listed is assumed to take effect."""
