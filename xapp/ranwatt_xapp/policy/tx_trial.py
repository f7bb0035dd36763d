"""Tries the next lower TX power where the prediction that it is too slow for users is uncertain.

A level that is predicted to be too slow would never be measured, so a wrong prediction would stand for good.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.base import Decision, Mode
from ranwatt_xapp.policy.candidates import Candidates
from ranwatt_xapp.policy.constraints import SpeedShare
from ranwatt_xapp.policy.evaluation import Evaluation
from ranwatt_xapp.policy.explanation import explain
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.rules.knob_range import KnobRange

OPTIMISM_SIGMAS: Final = 2.0
"""A level is tried if it would keep users' speed with a rate that is this many standard deviations higher."""
MOST_WAIT_PERIODS: Final = 200
"""Each failed trial doubles the wait for the next one, from :data:`LOAD_PERIODS` up to this."""
REASON: Final = "a lower TX power may still keep users' speed, so it is measured for a period"


class TxPowerTrials:
    """Lowers TX power by one level for a period, while the Reports would show what that does to the rate."""

    def __init__(self) -> None:
        self._due, self._wait_periods, self._tried_db = 0, LOAD_PERIODS, math.inf

    def decide(
        self, evaluation: Evaluation, planned: Decision, ranges: Sequence[KnobRange]
    ) -> Decision | None:
        """Return the decision to try the level of TX power below the ``planned`` one, if a trial is due."""
        cell, periods, action = evaluation.forecast.cell, evaluation.forecast.site.periods, planned.action
        downlink = cell.links[0]
        measurable = downlink.shows_rate and cell.reporting and cell.awake and not cell.setup.observe_only
        if (
            periods < self._due
            or not evaluation.goal.speed_share
            or not measurable
            or downlink.congested_periods
        ):
            return None
        self._due = periods + LOAD_PERIODS // 2  # Judging a level takes about as long as a search.
        least_db = max(each.low for each in ranges if each.knob == "tx_power_db")
        levels_db = [each for each in cell.setup.actions.tx_power_db if least_db <= each < action.tx_power_db]
        if not (levels_db and (trial := _if_promising(evaluation, action, levels_db[-1]))):
            return None
        failed = action.tx_power_db > self._tried_db
        self._wait_periods = min(2 * self._wait_periods, MOST_WAIT_PERIODS) if failed else LOAD_PERIODS
        self._due, self._tried_db = periods + self._wait_periods, levels_db[-1]
        decision = explain(trial, -1, planned.fallback, ranges, new=False)
        return replace(decision, mode=Mode.EXPLORE, reason=REASON)


def _if_promising(evaluation: Evaluation, action: Action, lower_db: float) -> Evaluation | None:
    """Return an evaluation whose last candidate is ``action`` at a lower TX power, if that is worth a trial.

    It must have more value than ``action`` and break only the limit on speed, which a higher rate would meet.
    """
    known, lower = evaluation.forecast, action.with_levels({"tx_power_db": lower_db})
    candidates = Candidates.of([known.cell.setup.uncontrolled, action, lower])
    expected, hoped = (
        Forecast(
            known.site, known.cell, known.rest, known.confidence._replace(rate_sigmas=sigmas), candidates
        )
        for sigmas in (0.0, OPTIMISM_SIGMAS)
    )
    trial = Evaluation(evaluation.goal, expected)
    broken = [each for each, violation in trial.violations.items() if violation[-1] > 0]
    may_hold = broken and all(isinstance(each, SpeedShare) and each.excess(hoped)[-1] <= 0 for each in broken)
    return trial if may_hold and trial.value[-1] > trial.value[-2] else None
