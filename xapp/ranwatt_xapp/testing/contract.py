"""The tests that every policy must pass, under each goal that it supports."""

import itertools
import math
import random
import unittest
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Processing, Report, Setup
from ranwatt_xapp.policy import Balance, Cap, Decision, Goal, Mode, Policy, Save, Settings, make_policy
from ranwatt_xapp.testing import toy_cell

_GOALS: Final = (Save(), Balance(0.2), Cap(13.0))
_WITH_FAN: Final = replace(toy_cell.SPACE, more={"fan": (-1.0, 2.5, 40.0)})
_SPACES: Final = (
    toy_cell.SPACE,
    ActionSpace((0.0,), (28,), (1.0,), (23,), (1.0,)),
    ActionSpace((-30.0, 0.0), (28,), (0.0, 0.5, 1.0), (28,), (0.0, 0.5, 1.0), shared_airtime=True),
    ActionSpace.full(),
    _WITH_FAN,
)
_ODD_VALUES: Final = (None, 0.0, -1.0, 1e-9, 1e11, math.nan, math.inf)
_ODD_ACTIONS: Final = (
    None,
    Action(-7.5, 3, 0.0, 28, 0.33),
    Action(-7.5, 3, 0.0, 28, 0.33, {"fan": 7.0}),
    Action(9, 99, 2, 0, 0),
)

# A mixin, so that importing it adds no test of its own.
if TYPE_CHECKING:
    _Case = unittest.TestCase
else:
    _Case = object


class PolicyContract(_Case):
    """The contract tests of a policy, as a mixin for a test case that unittest or pytest runs.

    ::

        class TestMine(PolicyContract, unittest.TestCase):
            model = "mine"
    """

    model: str
    """The policy's name in ``ranwatt.policies``. If it is not installed, override :meth:`make`."""
    goals: Sequence[str] = ("save", "bp", "sbp")
    """The goals that the policy supports. The policy must refuse the others with an InputError."""
    predicts_power = False
    """Whether the policy's decisions predict the power, once the policy has recalled some periods."""
    streams = 8
    """The number of runs of random reports that the policy is given, for each goal and action space."""

    def make(self, setup: Setup, goal: Goal) -> Policy:
        return make_policy(setup, goal, Settings(self.model))

    @property
    def _goals(self) -> list[Goal]:
        goals: list[Goal] = [goal for goal in _GOALS if goal.name in self.goals]
        self.assertTrue(goals, "`goals` must name some of save, bp and sbp")
        return goals

    def test_it_refuses_the_goals_that_it_lacks(self) -> None:
        for goal in _GOALS:
            if goal.name in self.goals:
                self.assertEqual(self.make(toy_cell.setup(), goal).goal, goal)
            else:
                self.assertRaises(InputError, self.make, toy_cell.setup(), goal)

    def test_any_reports_give_declared_actions_and_finite_estimates(self) -> None:
        for goal, space, seed in itertools.product(self._goals, _SPACES, range(self.streams)):
            rng, policy = (
                random.Random(repr((goal.name, space.size, seed))),
                self.make(toy_cell.setup(actions=space), goal),
            )
            with warnings.catch_warnings(action="error", category=RuntimeWarning):
                for sequence in range(1, rng.randint(5, 15)):
                    self._check(decision := policy.decide(), space)
                    policy.observe(_arbitrary_report(rng, sequence, decision.action))

    def test_it_starts_uncontrolled_or_under_a_cap_from_the_initial_safe_action(self) -> None:
        safe, baseline = (
            Action(-3.0, 8, 0.2, 8, 0.2, {"fan": 40.0}),
            Action(0.0, 28, 1.0, 20, 1.0, {"fan": 2.5}),
        )
        setup = toy_cell.setup(actions=_WITH_FAN, initial_safe=(safe,), baseline=baseline)
        for goal in self._goals:
            self.assertEqual(self.make(setup, goal).decide().action, safe if goal.name == "sbp" else baseline)

    def test_its_goal_can_be_replaced(self) -> None:
        policy = self.make(toy_cell.setup(), self._goals[0])
        for goal in (*self._goals, self._goals[0]):
            policy.goal = goal
            for decision in _run(policy, 3):
                self._check(decision, toy_cell.SPACE)
            self.assertEqual(policy.goal, goal)

    def test_impossible_values_are_named_and_change_nothing(self) -> None:
        clean, spoiled = (self.make(toy_cell.setup(), self._goals[-1]) for _ in range(2))
        _run(clean, 10), _run(spoiled, 10)
        report = toy_cell.report(11)
        clean.observe(replace(report, power_w=None, uplink=replace(report.uplink, cqi_mean=None)))
        named = spoiled.observe(replace(report, power_w=0.0, uplink=replace(report.uplink, cqi_mean=77)))
        self.assertEqual(named, ("power_w", "uplink.cqi_mean"))
        self.assertEqual(spoiled.decide(), clean.decide())

    def test_tx_power_is_not_traded_against_a_reading_that_cannot_see_it(self) -> None:
        setup = toy_cell.setup(power_excludes_radio=True, initial_safe=(Action(0.0, 8, 0.2, 8, 0.2),))
        for goal in self._goals:
            self.assertEqual(
                {decision.action.tx_power_db for decision in _run(self.make(setup, goal), 18)}, {0}
            )

    def test_recall_resumes_and_does_nothing_once_live(self) -> None:
        goal = Cap(20.0) if "sbp" in self.goals else self._goals[0]
        history = list(itertools.starmap(toy_cell.report, enumerate(list(toy_cell.SPACE)[::13], 1)))
        resumed, live, untouched = (self.make(toy_cell.setup(), goal) for _ in range(3))
        resumed.recall(history)
        self._check(decision := resumed.decide(), toy_cell.SPACE)
        if self.predicts_power:
            true_w = toy_cell.report(0, decision.action).power_w or math.nan
            expected_w = decision.power_w.mean if decision.power_w else math.nan
            self.assertAlmostEqual(expected_w, true_w, delta=0.1 * true_w)

        _run(live, 3), _run(untouched, 3)
        live.recall(history)
        self.assertEqual(live.decide(), untouched.decide())

    def _check(self, decision: Decision, space: ActionSpace) -> None:
        self.assertIn(decision.action, space)
        self.assertIn(decision.fallback, space)
        self.assertIsInstance(decision.mode, Mode)
        self.assertTrue(decision.reason)
        for each in filter(None, (decision.power_w, decision.dl_throughput_bps, decision.ul_throughput_bps)):
            self.assertTrue(math.isfinite(each.mean) and 0 <= each.std < math.inf, each)


def _run(policy: Policy, periods: int) -> list[Decision]:
    decisions = []
    for sequence in range(1, periods + 1):
        decisions.append(policy.decide())
        policy.observe(toy_cell.report(sequence, decisions[-1].action))
    return decisions


def _arbitrary_report(rng: random.Random, sequence: int, asked: Action) -> Report:
    odd_share = rng.choice((0, 0, 0.1, 0.4))

    def value(low: float, high: float) -> Any:
        return rng.choice(_ODD_VALUES) if rng.random() < odd_share else rng.uniform(low, high)

    def link() -> Link:
        backlog_bits = rng.choice((None, 0, 10 ** rng.randint(0, 10)))
        rates_bps = value(0, 4e7), value(0, 4e7)
        return Link(
            value(0, 15), value(0, 9), *rates_bps, backlog_bits, rng.random() < 0.5, value(0, 15), value(0, 1)
        )

    return Report(
        sequence,
        asked if rng.random() < 0.6 else rng.choice(_ODD_ACTIONS),
        link(),
        link(),
        value(5, 400),
        ue_count=rng.choice((None, 0, 1, 2, 3)),
        processing=Processing(value(0, 2), value(0, 1), rng.choice((None, 0, 9))),
    )
