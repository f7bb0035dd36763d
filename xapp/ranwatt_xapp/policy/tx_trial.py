"""Tries the next lower TX power where it is predicted to cost users too much, but may not.

A level that is predicted to break a constraint would never be measured, so a wrong prediction would stand.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.base import Decision, Mode
from ranwatt_xapp.policy.candidates import Candidates
from ranwatt_xapp.policy.evaluation import Evaluation
from ranwatt_xapp.policy.explanation import explain
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.rules.knob_range import KnobRange

OPTIMISM_SIGMAS: Final = 2.0
"""A level is tried if it would meet the goal with a rate that is this many standard deviations higher."""
MOST_WAIT_PERIODS: Final = 200
"""Each failed trial doubles the wait for the next one, from :data:`LOAD_PERIODS` up to this."""
REASON: Final = "a lower TX power may still meet the goal, so it is measured for a period"


class TxPowerTrials:
    """Lowers TX power by one level for a period, while the Reports would show what that does to the rate."""

    def __init__(self) -> None:
        self._due, self._wait_periods = 0, LOAD_PERIODS
        self._tried_db = math.inf

    def decide(self, evaluation: Evaluation, chosen: Action, ranges: Sequence[KnobRange]) -> Decision | None:
        """Return the decision to try the level of TX power below that of ``chosen``, if a trial is due."""
        goal, forecast = evaluation.goal, evaluation.forecast
        site, setup, downlink = forecast.site, forecast.cell.setup, forecast.cell.links[0]
        if not goal.constraints or site.periods < self._due:
            return None
        least_db = max(each.low for each in ranges if each.knob == "tx_power_db")
        lower_db = max((k for k in setup.actions.tx_power_db if k < chosen.tx_power_db), default=None)
        if lower_db is None or lower_db < least_db or not downlink.shows_rate or downlink.congested_periods:
            return None
        candidates = Candidates.of(
            [setup.uncontrolled, chosen, chosen.with_levels({"tx_power_db": lower_db})]
        )
        expected, hoped = (
            Evaluation(goal, Forecast(site, forecast.cell, forecast.rest, confidence, candidates))
            for confidence in (forecast.confidence, forecast.confidence._replace(rate_sigmas=OPTIMISM_SIGMAS))
        )
        if _breaks_goal(hoped) or not _breaks_goal(expected) or expected.value[-1] <= expected.value[-2]:
            self._due = site.periods + LOAD_PERIODS // 2
            return None
        held = chosen.tx_power_db <= self._tried_db
        self._wait_periods = LOAD_PERIODS if held else min(2 * self._wait_periods, MOST_WAIT_PERIODS)
        self._due, self._tried_db = site.periods + self._wait_periods, lower_db
        decision = explain(expected, -1, setup.uncontrolled, ranges, new=False)
        return replace(decision, mode=Mode.EXPLORE, reason=REASON)


def _breaks_goal(evaluation: Evaluation) -> bool:
    """Return whether the last candidate breaks a constraint."""
    return any(violation[-1] > 0 for violation in evaluation.violations.values())
