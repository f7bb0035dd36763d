"""The baseline policies against which ranwatt's learner is compared."""

import itertools
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Final

import numpy as np

from ranwatt_common.actions import Action
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.radio.carrier import Carrier, McsTable
from ranwatt_sim.episode import Scenario, run_episode
from ranwatt_sim.evaluation import speed_oracle
from ranwatt_sim.evaluation.speeds import TransferSpeeds, limits
from ranwatt_sim.world import oracle
from ranwatt_xapp.policy import (
    Balance,
    Cap,
    Decision,
    Goal,
    Mode,
    Model,
    Policy,
    Save,
    Settings,
    make_policy,
    reward,
)
from ranwatt_xapp.policy.screening import screen

log = logging.getLogger(__name__)

PUBLISHED_FIT_PERIODS: Final = 200


class Contender(StrEnum):
    """The built-in policies of a comparison, by the names that its tables give them."""

    NONE = "no-control"
    CONSTANT = "best-constant"
    RULE = "load-following"
    EXP3 = "exp3"
    PUBLISHED = "published"
    STRUCTURED = "structured"
    INFORMED = "informed"
    """The oracle's action for the previous period's load and channel. No learner can expect less regret."""
    ORACLE = "oracle"


def supported_goals(contender: str, scenario: Scenario) -> set[str]:
    """Return the names of the goals that a built-in contender or a plug-in policy can pursue.

    :raises InputError: if a plug-in refuses every goal, as a broken one does.
    """
    goals: list[Goal] = [scenario.balance, scenario.cap, Save()]
    if contender in set(Contender):  # The paper has no goal `save`.
        return {goal.name for goal in (goals[:2] if contender == Contender.PUBLISHED else goals)}
    refusals = {}
    for goal in goals:
        try:
            make_contender(contender, scenario, goal)
        except InputError as error:
            refusals[goal.name] = error
    if len(refusals) == len(goals):
        raise refusals[goals[0].name]
    for name, refusal in refusals.items():
        log.warning("%s is left out under %s: %s", contender, name, refusal)
    return {goal.name for goal in goals} - refusals.keys()


def make_contender(contender: str, scenario: Scenario, goal: Goal) -> Policy:
    """Return a new policy for a scenario, given the name of a :class:`Contender` or of a plug-in."""
    setup = scenario.setup
    match contender:
        case Contender.NONE:
            return ScriptedPolicy(goal, [setup.uncontrolled])
        case Contender.CONSTANT:
            return ScriptedPolicy(goal, [_best_constant(scenario, goal)])
        case Contender.RULE:
            return LoadFollowing(setup, goal)
        case Contender.EXP3:
            return Exp3(setup, goal, scenario.periods, scenario.seed)
        case Contender.PUBLISHED:
            return _published(scenario, goal)
        case Contender.INFORMED:
            return ScriptedPolicy(goal, [_first_action(setup, goal), *_best_actions(scenario, goal)])
        case Contender.ORACLE:
            return ScriptedPolicy(goal, _best_actions(scenario, goal))
        case _:
            return make_policy(setup, goal, Settings(contender, seed=scenario.seed))


def _speeds_to_keep(scenario: Scenario, goal: Goal) -> list[TransferSpeeds] | None:
    """Return the speeds that ``save`` must keep on file traffic, or ``None`` for other goals and traffic."""
    if not (scenario.elastic and goal.speed_share) or isinstance(goal, Balance | Cap):
        return None
    return limits(goal, scenario.play([scenario.setup.uncontrolled] * scenario.periods))


def _best_actions(scenario: Scenario, goal: Goal) -> Sequence[Action]:
    if wanted := _speeds_to_keep(scenario, goal):
        return [truth.action for truth in speed_oracle.oracle_run(scenario, wanted, scenario.periods)]
    return oracle.optimum(scenario.world, goal).actions


def _best_constant(scenario: Scenario, goal: Goal) -> Action:
    if wanted := _speeds_to_keep(scenario, goal):
        return speed_oracle.best_constant(scenario, wanted)
    return oracle.best_constant(scenario.world, goal)


class _Baseline:
    def __init__(self, goal: Goal, action: Action) -> None:
        self.goal, self._action = goal, action

    def recall(self, reports: Iterable[Report], *, similar: bool = False) -> None:
        pass

    def decide(self) -> Decision:
        return Decision(self._action, self._action, Mode.EXPLOIT, type(self).__name__)


class ScriptedPolicy(_Baseline):
    """A policy that takes the given actions one a period, and then holds the last."""

    def __init__(self, goal: Goal, actions: Sequence[Action]) -> None:
        super().__init__(goal, actions[0])
        self._rest = iter(actions[1:])

    def observe(self, report: Report) -> tuple[str, ...]:
        self._action = next(self._rest, self._action)
        return ()


class LoadFollowing(_Baseline):
    """A simple feedback rule with no model. It leaves the MCS caps and any extra knob at their baseline.

    Each airtime cap follows the airtime that the load needs, with a margin of 50 %. TX power
    steps down while the downlink needs under half of its airtime and CQI is above 4, and up, twice as fast,
    from 70 % or below CQI 3. Under a cap, a ceiling on all three moves by additive increase and
    multiplicative decrease.

    To keep a share s of users' speed it leaves the airtime open, since any cap slows a download, and lets
    TX power fall only while the downlink is idle for that share of the time.
    """

    def __init__(self, setup: Setup, goal: Goal) -> None:
        super().__init__(goal, _first_action(setup, goal))
        self._setup, self._carrier = setup, Carrier.of(setup)
        self._ceiling = 0.0 if goal.power_cap_w else 1.0

    def observe(self, report: Report) -> tuple[str, ...]:
        report, rejected = screen(report)
        setup, action = self._setup, report.applied or self._action
        if self.goal.power_cap_w and report.power_w is not None:
            over = report.power_w > self.goal.power_cap_w
            self._ceiling = 0.7 * self._ceiling if over else min(self._ceiling + 0.02, 1.0)
        dl_need = _airtime_needed(report.downlink, self._carrier.downlink)
        ul_need = _airtime_needed(report.uplink, self._carrier.uplink)
        cqi = report.downlink.cqi_worst or report.downlink.cqi_mean or 0
        max_load = min(0.5, 1 - self.goal.speed_share)
        step_db = 2 if dl_need > 1.4 * max_load or cqi < 3 else -1 if dl_need < max_load and cqi > 4 else 0
        if self.goal.speed_share:
            dl_need = ul_need = 1.0
        if setup.actions.shared_airtime:
            dl_need = ul_need = max(dl_need, ul_need)
        floor, top = setup.safe_actions[0], setup.uncontrolled
        most_db = floor.tx_power_db + self._ceiling * (top.tx_power_db - floor.tx_power_db)
        wanted = replace(
            top,
            tx_power_db=min(action.tx_power_db + step_db, most_db),
            dl_airtime=max(min(1.5 * dl_need + 0.05, self._ceiling), floor.dl_airtime),
            ul_airtime=max(min(1.5 * ul_need + 0.05, self._ceiling), floor.ul_airtime),
        )
        self._action = setup.actions.nearest(wanted)
        return rejected


class Exp3(_Baseline):
    """The adversarial bandit of Kalntis and Iosifidis (arXiv:2208.09956), which ignores the context.

    It draws arm x with probability y(x) = γ/K + (1 − γ)·w(x)/Σw, and multiplies w(x) by exp(γ·f/(K·y(x)))
    for a payoff f in [0, 1], with γ = min(1, √(K·ln K / ((e − 1)·T))). That bound grows with the K arms, so
    it gets two levels of each knob: the middle one and the baseline's.
    """

    def __init__(self, setup: Setup, goal: Goal, periods: int, seed: int) -> None:
        super().__init__(goal, setup.uncontrolled)
        space = setup.actions
        baseline = space.nearest(setup.uncontrolled)
        pairs = (
            sorted({levels[(len(levels) - 1) // 2], baseline[knob]}) for knob, levels in space.free.items()
        )
        coarse = [
            space.complete(dict(zip(space.free, each, strict=True))) for each in itertools.product(*pairs)
        ]
        self._arms = list(dict.fromkeys([*coarse, *(setup.safe_actions if goal.power_cap_w else ())]))
        arms = len(self._arms)
        self._gamma = min(1.0, math.sqrt(arms * math.log(arms) / ((math.e - 1) * periods)))
        self._log_weights = np.zeros(arms)
        self._low, self._high = math.inf, -math.inf
        self._rng = np.random.default_rng(seed)
        self._draw()

    def observe(self, report: Report) -> tuple[str, ...]:
        report, rejected = screen(report)
        if (earned := reward(report)) is not None and report.power_w is not None:
            value = self._value(report, earned, report.power_w)
            self._low, self._high = min(self._low, value), max(self._high, value)
            payoff = (value - self._low) / (self._high - self._low or 1.0)
            self._log_weights[self._arm] += self._gamma * payoff / (len(self._arms) * self._chance)
        self._draw()
        return rejected

    def _value(self, report: Report, earned: float, power_w: float) -> float:
        if self.goal.power_cap_w and power_w > self.goal.power_cap_w:
            return min(self._low, 0.0)
        if isinstance(self.goal, Balance):
            return earned - float(self.goal.penalty(power_w))
        if isinstance(self.goal, Cap):
            return earned
        busy_links = sum(bool(link.arrivals_bps) for link in report.links)
        return 1 / power_w if earned >= busy_links * math.log1p(self.goal.serve_share) else 0.0

    def _draw(self) -> None:
        weights = np.exp(self._log_weights - self._log_weights.max())
        chances = self._gamma / len(weights) + (1 - self._gamma) * weights / weights.sum()
        self._arm = int(self._rng.choice(len(chances), p=chances))
        self._action, self._chance = self._arms[self._arm], chances[self._arm]


def _first_action(setup: Setup, goal: Goal) -> Action:
    return setup.safe_actions[0] if goal.power_cap_w else setup.uncontrolled


def _airtime_needed(link: Link, table: McsTable) -> float:
    """Return the share of airtime that a link's arrivals need, at its measured rate or else by its CQI."""
    if link.arrivals_bps is None:
        return 1.0
    if link.airtime_used and link.throughput_bps:
        return link.airtime_used * link.arrivals_bps / link.throughput_bps
    return link.arrivals_bps / float(table.achievable_bps(int(link.cqi_mean or 0), table.top_mcs))


def _published(scenario: Scenario, goal: Goal) -> Policy:
    """Return the published model with its hyperparameters fitted beforehand on random actions."""
    from ranwatt_xapp.policy.published import PublishedPolicy

    rng, space = np.random.default_rng(scenario.seed), scenario.setup.actions
    actions = [
        space.complete({knob: levels[rng.integers(len(levels))] for knob, levels in space.items()})
        for _ in range(scenario.periods)
    ]
    reports = run_episode(scenario, ScriptedPolicy(goal, actions)).reports
    sample = sorted(rng.permutation(len(reports))[:PUBLISHED_FIT_PERIODS])
    policy = PublishedPolicy(scenario.setup, goal, Settings(Model.PUBLISHED, seed=scenario.seed))
    policy.fit_hyperparameters([reports[period] for period in sample])
    return policy
