"""Each link's cap on the modulation and coding scheme. The scheduler may use less."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ranwatt_common.knobs.spec import KnobSpec, Scope, register

if TYPE_CHECKING:
    from ranwatt_common.actions import Action
    from ranwatt_common.messages import Report, Setup

_RETRANSMISSIONS: Final = {Scope.DOWNLINK: 0.0, Scope.UPLINK: 0.2}
"""The share of grants that may enter the mean MCS with the codes 29 to 31."""


class _McsHolds:
    """The mean MCS stays within the cap, and reaches it when the cap binds."""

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


for _link in (Scope.DOWNLINK, Scope.UPLINK):
    register(
        KnobSpec(
            f"{_link}_mcs", "", 0, 28, whole=True, scope=_link, lowest_draws_least=True, verifier=_McsHolds
        )
    )
