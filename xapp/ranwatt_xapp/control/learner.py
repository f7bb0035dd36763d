"""Wraps a site's policy so that an error in it, as in a plug-in, gives each cell a safe action."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Final, TypeVar

from ranwatt_common.actions import Action
from ranwatt_common.knobs import AWAKE
from ranwatt_common.measurements import MEASUREMENTS
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy import Decision, Goal, Mode, Settings, SitePolicy, make_site_policy

log = logging.getLogger(__name__)

FAILED_PERIODS_BEFORE_RESTART: Final = 10
_PATHS: Final = frozenset({"applied", *(each.path for each in MEASUREMENTS)})
T = TypeVar("T")


def safe_decision(setup: Setup, goal: Goal, reason: str) -> Decision:
    """Return a decision that needs no model: the baseline or, under a cap, the node's first safe action."""
    action = setup.safe_actions[0] if goal.supply_limited else setup.uncontrolled
    action = action if action.awake else action.with_levels({AWAKE: 1})
    return Decision(action, action, Mode.FALLBACK, reason)


def _checked_paths(rejected: Mapping[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    checked = {cell_id: tuple(paths or ()) for cell_id, paths in rejected.items()}
    for paths in checked.values():
        if not _PATHS.issuperset(paths):
            raise ValueError(f"observe returned {paths}, which are not all fields of a Report")
    return checked


class Learner:
    """Calls a site's policy and catches its errors. After ten failed periods in a row, it starts anew."""

    def __init__(
        self, setups: Sequence[Setup], goal: Goal, settings: Settings, on_failure: Callable[[], None]
    ) -> None:
        self._setups, self._goal, self._on_failure = setups, goal, on_failure
        self._settings = replace(settings, fit_in_background=True)
        self._policy: SitePolicy | None = None
        self._failed = False
        self._failed_periods = 0
        self._failures = 0
        self._checked: dict[str, tuple[Action, Action]] = {}
        """Each cell's latest action and fallback. They seldom change, and looking up their levels is slow."""

    def recall(self, periods: Sequence[Mapping[str, Report]], *, similar: bool = False) -> None:
        if periods:
            self._attempt(lambda policy: policy.recall(periods, similar=similar))

    def observe(self, reports: Mapping[str, Report]) -> Mapping[str, tuple[str, ...]]:
        """Learn from a period's Reports, and return each cell's fields that the policy rejected."""
        return self._attempt(lambda policy: _checked_paths(policy.observe(reports))) or {}

    def decide(self, goal: Goal, awake: Mapping[str, bool]) -> Mapping[str, Decision]:
        """Return each cell's decision. ``awake`` has the cells that must be awake or asleep."""
        self._goal = goal
        # If `observe` failed, the policy would decide for an outdated load, so it is not asked.
        decisions = (
            None if self._failed else self._attempt(lambda policy: self._checked_decisions(policy, awake))
        )
        self._failed_periods = self._failed_periods + 1 if self._failed else 0
        self._failed = False
        if self._failed_periods >= FAILED_PERIODS_BEFORE_RESTART:
            self._policy, self._failed_periods = None, 0
        return decisions or {
            setup.cell_id: safe_decision(setup, goal, "the policy failed: see the xApp's log")
            for setup in self._setups
        }

    def _checked_decisions(self, policy: SitePolicy, awake: Mapping[str, bool]) -> dict[str, Decision]:
        if policy.goal != self._goal:
            policy.goal = self._goal
        decisions = policy.decide(awake)
        return {setup.cell_id: self._check(setup, decisions[setup.cell_id]) for setup in self._setups}

    def _check(self, setup: Setup, decision: Decision) -> Decision:
        checked = self._checked.get(setup.cell_id, ())
        for action in (decision.action, decision.fallback):
            if action not in checked and action != setup.baseline and action not in setup.actions:
                raise ValueError(f"{action} is not among the declared levels")
        self._checked[setup.cell_id] = decision.action, decision.fallback
        # A wrong type from a plug-in would otherwise stop the store's thread, which serves every cell.
        estimates = decision.power_w, decision.dl_throughput_bps, decision.ul_throughput_bps
        numbers = [number for each in estimates if each is not None for number in (each.mean, each.std)]
        if not all(isinstance(number, float | Real) for number in (*numbers, decision.safe_share or 0)):
            raise TypeError(f"{decision} holds an estimate that is not a number")
        if type(decision.mode) is Mode and type(decision.cap_unreachable) is bool:
            return decision
        return replace(decision, mode=Mode(decision.mode), cap_unreachable=bool(decision.cap_unreachable))

    def _attempt(self, call: Callable[[SitePolicy], T]) -> T | None:
        try:
            if self._policy is None:
                self._policy = make_site_policy(self._setups, self._goal, self._settings)
            return call(self._policy)
        except Exception:
            self._failed = True
            self._failures += 1
            self._on_failure()
            if self._failures.bit_count() == 1:  # Log only the 1st, 2nd, 4th, 8th … failure.
                cells = ", ".join(repr(setup.cell_id) for setup in self._setups)
                log.exception("cell %s: the policy failed (%d so far)", cells, self._failures)
            return None
