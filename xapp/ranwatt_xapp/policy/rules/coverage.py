"""Keeps the UEs attached. A cell without them looks ideal to a learner, so this is a rule and not a model."""

import math
from collections.abc import Iterator
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.guard.departures import Departures, Trouble
from ranwatt_common.knobs import knob_spec
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.models.channel import Channel
from ranwatt_xapp.policy.rules.base import Limit

MAX_STEP_DOWN_DB: Final = 3.0
"""In a period, so that the CQI shows what a step did before the next."""
LEAST_SNR_DB: Final = -1.0
"""For the weakest UE: 3 dB above where srsRAN's lowest downlink MCS starts to fail."""
CAMPED_S: Final = 54 * 60
"""An idle UE that is still there shows itself within timer T3412."""
RETURN_S: Final = 60
"""The longest that a newcomer beyond the reach of an empty cell waits for it."""
BARRED_PERIODS: Final = 100
"""For a level that lost a UE. Each further loss doubles that, and each quiet span halves it."""


class Coverage:
    """TX power falls step by step, and keeps the weakest UE in reach, also while that is idle.

    A UE that is lost is put down to the knobs that were off their baseline. The cell then
    runs uncontrolled for a few periods, and those levels are barred for longer.
    """

    def __init__(self, setup: Setup) -> None:
        self._space, self._baseline, self._period_s = (
            setup.actions,
            setup.uncontrolled,
            setup.period_ms / 1000,
        )
        self._tx_power_db = self._baseline.tx_power_db
        self._departures = Departures(self._baseline, patient=True)
        self._barred: dict[str, Limit] = {}
        self._losses = self._hold_periods = self._barred_periods = 0
        self._least_db = self._idle_least_db = -math.inf
        self._idle_s = self._empty_s = math.inf

    @property
    def alarm(self) -> tuple[Action, str] | None:
        """The action that the cell needs now and why, if it needs one."""
        if self._hold_periods:
            return self._baseline, "a UE or its CQI was lost"
        if not self._departures.empty:
            return None
        if self._empty_s > RETURN_S:
            return self._baseline, "the cell has no UEs, and stays reachable for new ones"
        action = self._baseline.with_levels({"tx_power_db": self._tx_power_db})
        action = action if action == self._baseline else self._space.nearest(action)
        return action, "the UEs have gone idle, and TX power stays where it reached them"

    def observe(self, report: Report, applied: Action, weakest: Channel) -> None:
        self._tx_power_db = applied.tx_power_db
        self._hold_periods, self._barred_periods = max(self._hold_periods - 1, 0), self._barred_periods - 1
        if self._barred_periods == 0 and self._losses:
            self._barred, self._losses, self._barred_periods = {}, self._losses - 1, BARRED_PERIODS
        lost, left = self._departures.review(report, applied), self._departures.left
        if lost and not self._hold_periods:
            self._bar(applied, hold=lost is not Trouble.TRAFFIC_STALLED)

        # An idle UE reports nothing, and must still find the cell when it wakes.
        self._empty_s = math.inf if lost else 0.0 if left else self._empty_s + self._period_s
        self._idle_s += self._period_s
        if self._idle_s > CAMPED_S:
            self._idle_least_db = -math.inf
        if left and self._least_db >= self._idle_least_db:
            self._idle_least_db, self._idle_s = self._least_db, 0.0
        if self._departures.all_heard and weakest.level_db is not None:
            snr_db = weakest.level_db + float(weakest.gain_db(dict(applied.items())))
            self._least_db = applied.tx_power_db + LEAST_SNR_DB - snr_db

    def restrict(self, uncontrolled: Forecast) -> Iterator[Limit]:
        yield from self._barred.values()
        now_db = self._tx_power_db
        if alarm := self.alarm:
            least_db, reason = alarm[0].tx_power_db, alarm[1]
        elif not self._departures.all_heard:
            least_db, reason = now_db, "a UE's CQI is unknown"
        else:
            next_db = max((level for level in self._space.tx_power_db if level < now_db), default=now_db)
            least_db, reason = max(
                (min(now_db - MAX_STEP_DOWN_DB, next_db), "TX power falls step by step"),
                (max(self._least_db, self._idle_least_db), "the weakest UE stays in reach"),
            )
        yield Limit("tx_power_db", reason, min(least_db, self._baseline.tx_power_db), yields=True)

    def _bar(self, applied: Action, *, hold: bool) -> None:
        barred = {}
        for knob, level in applied.items():
            usual = self._baseline[knob]
            if level != usual and not knob_spec(knob).is_harmless(level):
                step = MAX_STEP_DOWN_DB if knob == "tx_power_db" else math.ulp(level)
                low, high = (
                    (min(level + step, usual), math.inf) if level < usual else (-math.inf, level - step)
                )
                barred[knob] = Limit(knob, f"a UE was lost at {knob} = {level:g}", low, high, yields=True)
        if barred:
            self._barred |= barred
            self._hold_periods, self._barred_periods = (
                2 * hold << self._losses,
                BARRED_PERIODS << self._losses,
            )
            self._losses = min(self._losses + 1, BARRED_PERIODS.bit_length())
