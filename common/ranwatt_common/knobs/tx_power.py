"""The downlink's TX power, relative to the cell's nominal power."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from ranwatt_common.knobs.spec import KnobSpec, Scope, register

if TYPE_CHECKING:
    from ranwatt_common.actions import Action
    from ranwatt_common.messages import Report, Setup

_MIN_POWER_STEP_DB: Final = 5.0
_MAX_ANCHOR_AGE: Final = 20


class _CqiFollows:
    """CQI moves by about one step for 2 dB. Compare with a recent period at a clearly different power."""

    def __init__(self, _setup: Setup, _spec: KnobSpec) -> None:
        self._anchor: Report | None = None
        self._anchor_age = 0

    def took_effect(self, report: Report, applied: Action) -> bool | None:
        anchor, cqi = self._anchor, report.downlink.cqi_mean
        self._anchor_age += 1
        if cqi is None:
            return None
        follows = None
        if (
            anchor is not None
            and anchor.applied is not None
            and anchor.downlink.cqi_mean is not None
            and anchor.ue_count == report.ue_count
            and self._anchor_age <= _MAX_ANCHOR_AGE
        ):
            step_db = applied.tx_power_db - anchor.applied.tx_power_db
            if 0 < abs(step_db) < _MIN_POWER_STEP_DB:
                return None
            low, high = sorted((cqi, anchor.downlink.cqi_mean))
            if step_db and low > 1 and high < 14:  # The ends of the scale hide a change.
                follows = (cqi - anchor.downlink.cqi_mean) / step_db > 0.1
        self._anchor, self._anchor_age = report, 0
        return follows


register(
    KnobSpec(
        "tx_power_db", "dB", -100.0, 0.0, scope=Scope.DOWNLINK, lowest_draws_least=True, verifier=_CqiFollows
    )
)
