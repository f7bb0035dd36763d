"""BP-vRAN and SBP-vRAN: Algorithms 1 and 2 of Ayala-Romero et al. (INFOCOM 2021)."""

import logging
import math
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.messages import MAX_CQI, Report, Setup
from ranwatt_common.radio.carrier import Carrier
from ranwatt_xapp.policy.base import Decision, Estimate, Mode
from ranwatt_xapp.policy.fitters import BACKGROUND
from ranwatt_xapp.policy.goals import Balance, Cap, Goal, reward
from ranwatt_xapp.policy.numerics import RECALL_PERIODS, Array
from ranwatt_xapp.policy.published.model import ExactPosterior, Hyperparameters
from ranwatt_xapp.policy.published.search import IndexGrid, Indices
from ranwatt_xapp.policy.readings.metering import Metering
from ranwatt_xapp.policy.screening import missing, screen
from ranwatt_xapp.policy.settings import Settings

log = logging.getLogger(__name__)

SIGMAS: Final = 2.5
_FIRST_FIT_PERIODS: Final = 20
_MAX_REFIT_PERIODS: Final = 500
_CQI_VARIANCE_SPAN: Final = 10.0
_UNSAFE: Final = -1e9


@dataclass(frozen=True, slots=True)
class _Observation:
    inputs: Array
    """The period's context ω and action x as one vector z, each element scaled to about 0 to 1."""
    action: Action
    reward: float
    power_w: float


class PublishedPolicy:
    """GP-UCB over context ω and action x, within a safe set S.

    ::

        x_t = argmax over x in S_t of  μ(ω_t, x) + √β·σ(ω_t, x)
        S_t = S_0 ∪ {x : μᶜ(ω_t, x) + β·σᶜ(ω_t, x) ≤ P_max}

    For ``bp`` the target is r − δ·B(P), and every action is safe. For ``sbp`` it is r, the constraint c is
    the power, and S_0 is the initial safe set.
    The GPs hold the latest :data:`RECALL_PERIODS` complete reports.
    """

    def __init__(self, setup: Setup, goal: Goal, settings: Settings) -> None:
        settings.check(goal)
        self._setup, self._goal, self._settings = setup, goal, settings
        self._metering = Metering(setup.period_ms)
        self._grid = IndexGrid(setup.actions)
        self._rng = np.random.default_rng(settings.seed)
        self._context_span = np.array(
            [(MAX_CQI, _CQI_VARIANCE_SPAN, peak) for peak in Carrier.of(setup).peaks_bps]
        )
        self._lowest = np.array(setup.actions.lowest.levels())
        span = np.array(setup.actions.highest.levels()) - self._lowest
        self._knob_span = np.where(span > 0, span, np.inf)  # A fixed knob says nothing.
        self._context = np.zeros((2, 3))
        self._amplifier_unmetered = setup.power_excludes_radio
        self._history: deque[_Observation] = deque(maxlen=RECALL_PERIODS)
        self._periods = 0
        self._live = False
        self._chosen: Action | None = None
        self._hyperparameters: list[Hyperparameters] | None = None
        self._fitting: Future[list[Hyperparameters]] | None = None
        self._next_fit: float = _FIRST_FIT_PERIODS

    @property
    def goal(self) -> Goal:
        return self._goal

    @goal.setter
    def goal(self, goal: Goal) -> None:
        self._settings.check(goal)
        if goal != self._goal:
            self._goal, self._hyperparameters, self._fitting, self._chosen = goal, None, None, None
            self._next_fit = _FIRST_FIT_PERIODS

    def fit_hyperparameters(self, reports: Iterable[Report]) -> None:
        """Fix the hyperparameters from earlier reports, which are not kept as observations, as in the paper.

        Without this they are fitted to the cell's own reports in a background thread, ever more rarely.
        """
        if periods := self._read_all(reports):
            self._hyperparameters = _fit(*self._training_set(periods))
            self._fitting, self._next_fit = None, math.inf

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        """Warm-start from stored reports. Another cell's only set the hyperparameters, as in the paper."""
        if self._live:
            return
        if similar:
            if periods := self._read_all(reports):
                self._fitting = BACKGROUND.submit(_fit, *self._training_set(periods))
            return
        for report in reports:
            self._learn(report)

    def observe(self, report: Report) -> tuple[str, ...]:
        self._live = True
        return self._learn(report)

    def _learn(self, report: Report) -> tuple[str, ...]:
        report, rejected = screen(report.for_knobs(self._setup.actions))
        self._context = self._context_of(report)
        if report.power_w is not None:
            self._amplifier_unmetered = self._setup.power_excludes_radio and report.modelled_power_w is None
        self._metering.observe(report)
        if self._metering.window and (period := self._read(report)):
            self._history.append(period)
            self._periods += 1
        return rejected

    def decide(self) -> Decision:
        goal, setup = self._goal, self._setup
        initial = setup.safe_actions if isinstance(goal, Cap) else (setup.uncontrolled,)
        if not self._history:
            return Decision(initial[0], initial[0], Mode.FALLBACK, "nothing has been learned yet")
        if self._metering.waiting and self._chosen:
            return Decision(self._chosen, initial[0], Mode.FALLBACK, "waiting for the meter's next reading")

        objective, *constraints = self.posteriors()
        settings = self._settings
        explore = SIGMAS if settings.explore_sigmas is None else settings.explore_sigmas
        explore *= settings.growth(self._periods, setup.actions.size)
        initial_rows = self._grid.rows(initial)

        def score(rows: Indices, sigmas: float = explore) -> Array:
            mean, std = objective.predict(self.inputs(rows))
            if not constraints:
                return mean + sigmas * std
            violation = self._violation_w(constraints[0], rows)
            violation[(rows[:, None] == initial_rows).all(2).any(1)] = 0
            # Unsafe rows rank last, and by their violation, so that a climb leads into the safe set.
            return np.where(violation <= 0, mean + sigmas * std, _UNSAFE - violation)

        sample = self._grid.sample(self._rng)
        known = self._grid.rows({period.action: None for period in list(self._history)[-64:]})
        row, _ = self._grid.maximise(score, np.vstack([sample, initial_rows, known]))
        means = score(np.vstack([row, known]), 0.0)
        mode, reason = (
            (Mode.EXPLOIT, "the highest upper bound, and the best mean among the actions tried")
            if means[0] >= means.max()
            else (Mode.EXPLORE, "the highest upper bound")
        )
        action = self._grid.action(row)
        if self._amplifier_unmetered:
            action = setup.actions.nearest(replace(action, tx_power_db=initial[0].tx_power_db))
        self._chosen = action
        if not isinstance(goal, Cap):
            return Decision(action, initial[0], mode, reason)

        mean, std = constraints[0].predict(self.inputs(row[None]))
        power_w = Estimate(float(mean[0]), float(std[0]))
        return Decision(
            action,
            initial[0],
            mode,
            reason,
            power_w,
            safe_share=float(np.mean(self._violation_w(constraints[0], sample) <= 0)),
            cap_unreachable=power_w.mean > goal.power_cap_w,
        )

    def posteriors(self) -> list[ExactPosterior]:
        """Return the posterior of the objective, then that of the constraint if the goal has one."""
        inputs, targets = self._training_set(self._history)
        if self._fitting is not None and self._fitting.done():
            if error := self._fitting.exception():
                log.warning("keeping the hyperparameters, because their fit failed: %s", error)
            else:
                self._hyperparameters = self._fitting.result()
            self._fitting = None
        if self._fitting is None and self._periods >= self._next_fit:
            self._fitting = BACKGROUND.submit(_fit, inputs, targets)
            self._next_fit = self._periods + min(self._periods, _MAX_REFIT_PERIODS)
        priors = self._hyperparameters or [Hyperparameters.guess(inputs, target) for target in targets]
        return [ExactPosterior(prior, inputs, target) for prior, target in zip(priors, targets, strict=True)]

    def inputs(self, rows: Indices) -> Array:
        """Return the GPs' inputs z = (context ω, action x) for grid rows, in the latest context."""
        levels = self._grid.levels(rows)
        if self._amplifier_unmetered:
            initial = self._setup.safe_actions[0] if isinstance(self._goal, Cap) else self._setup.uncontrolled
            levels[:, 0] = initial.tx_power_db
        return self._join(self._context, levels)

    def _violation_w(self, constraint: ExactPosterior, rows: Indices) -> Array:
        """Return the watts by which each row's upper bound on power, μ + β·σ, exceeds the cap."""
        assert isinstance(self._goal, Cap)
        sigmas = SIGMAS if self._settings.safety_sigmas is None else self._settings.safety_sigmas
        mean, std = constraint.predict(self.inputs(rows))
        return mean + sigmas * std - self._goal.power_cap_w

    def _join(self, context: Array, levels: Array) -> Array:
        contexts = np.tile((context / self._context_span).ravel(), (len(levels), 1))
        return np.hstack([contexts, (levels - self._lowest) / self._knob_span])

    def _context_of(self, report: Report) -> Array:
        """Return the context ω: each link's mean CQI, CQI variance and arrivals. Gaps are carried over."""
        values = np.array([(k.cqi_mean, k.cqi_variance, k.arrivals_bps) for k in report.links], dtype=float)
        return np.where(np.isnan(values), self._context, values)

    def _read_all(self, reports: Iterable[Report]) -> list[_Observation]:
        screened = (screen(report.for_knobs(self._setup.actions))[0] for report in reports)
        return [period for report in screened if (period := self._read(report))]

    def _read(self, report: Report) -> _Observation | None:
        earned = reward(report)
        if missing(report) or report.applied is None or report.power_w is None or earned is None:
            return None
        inputs = self._join(self._context_of(report), np.array([report.applied.levels()]))[0]
        return _Observation(inputs, report.applied, earned, report.power_w)

    def _training_set(self, periods: Iterable[_Observation]) -> tuple[Array, list[Array]]:
        """Return the GPs' inputs, and their targets: the objective, and under a cap the power."""
        inputs = np.array([period.inputs for period in periods])
        rewards, powers_w = np.array([(p.reward, p.power_w) for p in periods]).T
        if isinstance(self._goal, Balance):
            return inputs, [rewards - self._goal.penalty(powers_w)]
        return inputs, [rewards, powers_w]


def _fit(inputs: Array, targets: list[Array]) -> list[Hyperparameters]:
    return [Hyperparameters.fit(inputs, target) for target in targets]
