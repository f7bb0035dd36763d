"""Wraps a cell's policy so that an error in it, as in a plug-in, gives the cell a safe action."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Real
from typing import Final, TypeVar

from ranwatt_common.measurements import MEASUREMENTS
from ranwatt_common.messages import Report, Setup
from ranwatt_xapp.policy import Decision, Goal, Mode, Policy, Settings, make_policy

log = logging.getLogger(__name__)

FAILED_PERIODS_BEFORE_RESTART: Final = 10
_PATHS: Final = frozenset({"applied", *(each.path for each in MEASUREMENTS)})
T = TypeVar("T")


def safe_decision(setup: Setup, goal: Goal, reason: str) -> Decision:
    """Return a decision that needs no model: the baseline or, under a cap, the node's first safe action."""
    action = setup.safe_actions[0] if goal.supply_limited else setup.uncontrolled
    return Decision(action, action, Mode.FALLBACK, reason)


def _checked_paths(paths: tuple[str, ...]) -> tuple[str, ...]:
    paths = tuple(paths or ())
    if not _PATHS.issuperset(paths):
        raise ValueError(f"observe returned {paths}, which are not all fields of a Report")
    return paths


class Learner:
    """Calls a policy and catches its errors. After ten failed periods in a row, it builds a new policy."""

    def __init__(self, setup: Setup, goal: Goal, settings: Settings, on_failure: Callable[[], None]) -> None:
        self.setup = setup
        self._goal, self._on_failure = goal, on_failure
        self._settings = replace(settings, fit_in_background=True)
        self._policy: Policy | None = None
        self._failed = False
        self._failed_periods = 0
        self._failures = 0

    def recall(self, reports: Sequence[Report], *, similar: bool = False) -> None:
        if reports:
            self._attempt(lambda policy: policy.recall(reports, similar=similar))

    def observe(self, report: Report) -> tuple[str, ...]:
        """Learn from a Report, and return the fields that the policy rejected, such as outliers."""
        return self._attempt(lambda policy: _checked_paths(policy.observe(report))) or ()

    def decide(self, goal: Goal) -> Decision:
        self._goal = goal
        # If `observe` failed, the policy would decide for an outdated load, so it is not asked.
        decision = None if self._failed else self._attempt(self._checked_decision)
        self._failed_periods = self._failed_periods + 1 if self._failed else 0
        self._failed = False
        if self._failed_periods >= FAILED_PERIODS_BEFORE_RESTART:
            self._policy, self._failed_periods = None, 0
        return decision or safe_decision(self.setup, goal, "the policy failed: see the xApp's log")

    def _checked_decision(self, policy: Policy) -> Decision:
        if policy.goal != self._goal:
            policy.goal = self._goal
        return self._check(policy.decide())

    def _check(self, decision: Decision) -> Decision:
        for action in (decision.action, decision.fallback):
            if action != self.setup.baseline and action not in self.setup.actions:
                raise ValueError(f"{action} is not among the declared levels")
        # A wrong type from a plug-in would otherwise stop the store's thread, which serves every cell.
        estimates = decision.power_w, decision.dl_throughput_bps, decision.ul_throughput_bps
        numbers = [number for each in estimates if each is not None for number in (each.mean, each.std)]
        if not all(isinstance(number, float | Real) for number in (*numbers, decision.safe_share or 0)):
            raise TypeError(f"{decision} holds an estimate that is not a number")
        if type(decision.mode) is Mode and type(decision.cap_unreachable) is bool:
            return decision
        return replace(decision, mode=Mode(decision.mode), cap_unreachable=bool(decision.cap_unreachable))

    def _attempt(self, call: Callable[[Policy], T]) -> T | None:
        try:
            if self._policy is None:
                self._policy = make_policy(self.setup, self._goal, self._settings)
            return call(self._policy)
        except Exception:
            self._failed = True
            self._failures += 1
            self._on_failure()
            if self._failures.bit_count() == 1:  # Log only the 1st, 2nd, 4th, 8th … failure.
                log.exception("cell %r: the policy failed (%d so far)", self.setup.cell_id, self._failures)
            return None
