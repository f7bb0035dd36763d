"""Each link's cap on its share of the radio resources. The scheduler may use less."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ranwatt_common.knobs.spec import KnobSpec, Scope, register

if TYPE_CHECKING:
    from ranwatt_common.actions import Action
    from ranwatt_common.messages import Link, Report, Setup

_ROOMY: Final = (0.25, 1.0)  # Under this, a UE's signalling may starve.
_QUEUED_S: Final = 0.05
_QUEUED_BITS: Final = 500_000
_STEADY: Final = 1.5  # A saturated rate wavers by less than this factor.


class _Peak:
    """What a link carries at full airtime: as declared, or else the most seen at its CQI.

    A declared peak bounds the rate. One that was seen does not: the host may have been starved then, and may
    since carry as much within a cap. It bounds only a rate that has stayed where it was before the cap.
    """

    def __init__(self, declared_bps: float | None) -> None:
        self._declared_bps = declared_bps
        self._most_bps_by_cqi: dict[int, float] = {}
        self._saturated_cqis: set[int] = set()
        self._queued = False
        self._steady_bps: float | None = None
        """The saturated rate without the cap, for as long as the link has kept to it."""

    @property
    def is_bound(self) -> bool:
        return bool(self._declared_bps or self._steady_bps)

    def learn(self, cap: float, link: Link, *, uncontrolled: bool) -> None:
        """Take in a period with the cap at its baseline."""
        full_bps = (link.throughput_bps or 0.0) / cap if cap else 0.0
        if self._declared_bps:
            self._declared_bps = max(self._declared_bps, full_bps)
            return
        self.follow(full_bps)
        # One long queue may be a burst at the period's end. Two in a row enclose a saturated period.
        was_queued = self._queued
        self._queued = uncontrolled and (link.backlog_bits or 0) > max(_QUEUED_S * full_bps, _QUEUED_BITS)
        if link.cqi_mean and full_bps:
            cqi = round(link.cqi_mean)
            self._most_bps_by_cqi[cqi] = max(self._most_bps_by_cqi.get(cqi, 0.0), full_bps)
            if was_queued and self._queued:
                self._saturated_cqis.add(cqi)
                self._steady_bps = full_bps

    def follow(self, rate_bps: float) -> None:
        if self._steady_bps and not 1 / _STEADY < rate_bps / self._steady_bps < _STEADY:
            self.doubt()

    def doubt(self) -> None:
        self._steady_bps = None

    def at(self, link: Link) -> float | None:
        if self._declared_bps or not link.cqi_mean:
            return self._declared_bps
        near = {cqi for cqi in self._most_bps_by_cqi if abs(cqi - link.cqi_mean) <= 1}
        return max(self._most_bps_by_cqi[cqi] for cqi in near) if near & self._saturated_cqis else None


class _AirtimeHolds:
    """The airtime in use stays within the cap, and reaches it when the cap binds."""

    def __init__(self, setup: Setup, spec: KnobSpec) -> None:
        self._knob, self._uplink, self._baseline = spec.name, spec.scope is Scope.UPLINK, setup.uncontrolled
        self._peak = _Peak(setup.ul_peak_bps if self._uplink else setup.dl_peak_bps)

    def took_effect(self, report: Report, applied: Action) -> bool | None:
        cap, link = applied[self._knob], report.uplink if self._uplink else report.downlink
        if cap >= self._baseline[self._knob]:
            self._peak.learn(cap, link, uncontrolled=applied == self._baseline)
            return None
        if link.airtime_used is not None:
            return _holds(cap, link.airtime_used)
        peak_bps = self._peak.at(link)
        if link.throughput_bps is None or not peak_bps:
            return None
        holds = _holds(cap, link.throughput_bps / peak_bps)  # The least airtime that could have carried it.
        self._peak.follow(link.throughput_bps / self._baseline[self._knob])
        if holds is False:
            return False if self._peak.is_bound else None
        self._peak.doubt()  # The cap explains this rate, so a later rise may be the host's.
        return holds


def _holds(cap: float, used: float) -> bool | None:
    if used > 1.25 * cap + 0.05:
        return False
    return True if 0.8 * cap < used < 1.1 * cap and cap <= 0.7 else None


for _link in (Scope.DOWNLINK, Scope.UPLINK):
    register(
        KnobSpec(
            f"{_link}_airtime",
            "",
            0.0,
            1.0,
            scope=_link,
            harmless=_ROOMY,
            lowest_draws_least=True,
            verifier=_AirtimeHolds,
        )
    )
