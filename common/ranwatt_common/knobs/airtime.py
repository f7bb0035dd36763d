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


class _Peak:
    """What a link carries at full airtime: as declared, or else as seen when it was last saturated."""

    def __init__(self, declared_bps: float | None) -> None:
        self._declared_bps = declared_bps
        self._queued = False
        self._saturated: tuple[float, float] | None = None

    def learn(self, cap: float, link: Link, *, uncontrolled: bool) -> None:
        full_bps = (link.throughput_bps or 0.0) / cap if cap else 0.0
        if self._declared_bps:
            self._declared_bps = max(self._declared_bps, full_bps)
            return
        # One long queue may be a burst at the period's end. Two in a row enclose a saturated period.
        was_queued = self._queued
        self._queued = uncontrolled and (link.backlog_bits or 0) > max(_QUEUED_S * full_bps, _QUEUED_BITS)
        if was_queued and self._queued and link.cqi_mean and full_bps:
            self._saturated = link.cqi_mean, full_bps

    def at(self, link: Link) -> float | None:
        if self._saturated and link.cqi_mean and abs(link.cqi_mean - self._saturated[0]) <= 1:
            return self._saturated[1]
        return self._declared_bps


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
        peak_bps = self._peak.at(link)
        used = link.airtime_used
        if used is None and link.throughput_bps is not None and peak_bps:
            used = link.throughput_bps / peak_bps  # The least airtime that could have carried it.
        if used is None:
            return None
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
