"""Leaves the safe set when that set holds back traffic, but the power cap may well have room for it.

The safe set alone can starve a cell for good. Its bounds cover a burst that may never come, and a level that
is far from all readings stays uncertain until it is tried.
"""

from typing import Final

import numpy as np

from ranwatt_common.radio.speed import LOAD_PERIODS
from ranwatt_xapp.policy.evaluation import Evaluation
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.numerics import Mask
from ranwatt_xapp.policy.search import INCUMBENT

LEAST_GAIN: Final = 0.05
"""An action outside the safe set is tried only for this much more reward: a tenth of one link's traffic."""
STEP_READINGS: Final = 8
"""Outside the safe set, each step waits for this many power readings, so that the model learns from it."""
REASON: Final = "the actions known to be safe hold traffic back, and this one may fit the cap"


class Trials:
    """Tries actions outside the safe set, by raising one knob by one level at a time.

    After each power reading over the cap, the next try waits longer.
    """

    def __init__(self) -> None:
        self._running = False
        self._due, self._next_step, self._wait_periods = 0, 0, LOAD_PERIODS

    def choose(self, evaluation: Evaluation, allowed: Mask, safe: int) -> tuple[Evaluation, int] | None:
        """Return an evaluation by the trial's bounds and the index of the candidate to try, if there is one.

        :param allowed: the candidates that the rules allow.
        :param safe: the index of the best action in the safe set.
        """
        forecast, cap_w, site = evaluation.forecast, evaluation.goal.power_cap_w, evaluation.forecast.site
        was_running, self._running = self._running, False
        if not cap_w or evaluation.safety_violation[safe] > 0 or site.periods < self._due:
            return None
        if was_running and site.latest_power_w > cap_w:
            self._due, self._wait_periods = site.periods + self._wait_periods, 2 * self._wait_periods
            return None
        gain, power_w = (reward := forecast.reward()) - reward[safe], forecast.expected_power_w
        if gain[1:].max() < LEAST_GAIN / 2:
            return None
        start = INCUMBENT if gain[INCUMBENT] >= LEAST_GAIN / 2 and allowed[INCUMBENT] else safe
        allowed = allowed & _within_one_step(forecast)
        allowed &= power_w.mean - forecast.confidence.safety_sigmas * power_w.std <= cap_w
        better = (gain >= gain[start] + LEAST_GAIN) & (site.periods >= self._next_step)
        if start == safe and not np.any(allowed & better):
            return None
        trial = Evaluation(evaluation.goal, forecast.with_confidence(on_trial=True))
        allowed &= trial.safety_violation <= 0
        if np.any(allowed & better):  # Of the candidates that gain enough, take the least risky.
            self._next_step = site.periods + STEP_READINGS * site.meter.update_periods
            start = int(np.where(allowed & better, forecast.power_bounds.limited_w, np.inf).argmin())
        self._running = bool(start != safe and allowed[start])
        return (trial, start) if self._running else None


def _within_one_step(forecast: Forecast) -> Mask:
    """Return the candidates within one level of one knob of the action in force. TX power may fall freely."""
    steps = np.zeros(forecast.candidates.shape)
    for knob, levels in forecast.cell.setup.actions.free.items():
        moved = (indices := np.searchsorted(levels, forecast.candidates[knob])) - indices[INCUMBENT]
        steps += np.maximum(moved, 0) if knob == "tx_power_db" else np.abs(moved)
    steps[0] = np.inf  # The first candidate is the baseline, which the rules have not limited.
    return steps <= 1
