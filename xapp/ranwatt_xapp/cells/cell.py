"""One cell's control loop: a Report in, a Control out, and a record of both."""

import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from operator import attrgetter
from typing import Final

from ranwatt_common.actions import KNOBS, Action
from ranwatt_common.messages import Control, Report, Setup
from ranwatt_common.report_csv import unflatten
from ranwatt_xapp.cells.learner import Learner
from ranwatt_xapp.cells.recall import Exported, choose_reports
from ranwatt_xapp.cells.sequencing import Arrival, Sequencer
from ranwatt_xapp.cells.tally import Tally
from ranwatt_xapp.cells.trial import Trial
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.goal_spec import describe_goal, power_cap_w
from ranwatt_xapp.policy import Cap, Decision, Goal
from ranwatt_xapp.policy.screening import missing, screen, without
from ranwatt_xapp.store.records import Orders, Period, Plan, Regime
from ranwatt_xapp.store.store import Store

log = logging.getLogger(__name__)

VALID_PERIODS: Final = 3
_DECISION_ALLOWANCE_MS: Final = 1000
_IGNORED_PERIODS_TO_WARN: Final = 5
_QUIET_REPORTS: Final = 1000


class Cell:
    """A cell's learner and state. It outlasts a stream, and its methods need one caller at a time.

    Any thread may read the public attributes, once :meth:`begin` has returned.

    :param turn: is held while the cell resumes, which is long work.
    """

    setup: Setup
    orders: Orders
    plan: Plan
    """For the period under way."""

    def __init__(
        self, config: CellConfig, store: Store, turn: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._config, self._store, self._turn = config, store, turn
        self._learner: Learner | None = None
        self._sequencer = Sequencer()
        self._trial: Trial | None = None
        self._asked: deque[Action] = deque(maxlen=2)
        self._ignored_periods = dict.fromkeys(KNOBS, 0)
        self._warned_at: dict[str, int] = {}
        self.tally = Tally()
        self.latest: Period | None = None
        self.believed: Report | None = None
        """The latest Report, without the values that were rejected."""
        self.meter_warning: str | None = None

    @property
    def goal(self) -> Goal:
        return self.orders.goal or self._config.goal

    @property
    def ignored_knobs(self) -> list[str]:
        """The knobs that have not followed their settings for several periods."""
        return [knob for knob, count in self._ignored_periods.items() if count >= _IGNORED_PERIODS_TO_WARN]

    def begin(self, setup: Setup, exported: Exported) -> Control:
        """Take ownership of the cell, resume from what is known of it, and answer its Setup.

        :param exported: Reports by cell, to learn from before those in the store.
        """
        kept = self._store.claim(setup)
        learner, self._learner = self._learner, None
        self.orders = self._store.orders(setup.cell_id)
        if learner and kept and replace(self.setup, run_id=setup.run_id) == setup:
            if setup.run_id != self.setup.run_id:
                self._sequencer = Sequencer()
            decision = self.plan.decision if self.plan.goal == self.goal else learner.decide(self.goal)
            log.info("cell %r attached again: %s", setup.cell_id, describe_goal(self.goal))
        else:
            with self._turn():
                learner = self._resume(setup, exported)
                decision = learner.decide(self.goal)
        if self.goal != self._config.goal:
            configured = describe_goal(self._config.goal)
            log.warning(
                "cell %r: an operator's goal overrides the configured one (%s)", setup.cell_id, configured
            )
        self.setup, self._learner = setup, learner
        self._asked.clear()
        self._make_plan(decision)
        return self._control(0)

    def answer(self, report: Report, received_s: float) -> Control:
        """Learn from a Report and store it, unless it was seen before, and return the Control for it.

        :param received_s: by :func:`time.monotonic`.
        """
        assert self._learner is not None
        screened, impossible = screen(report)
        arrival = self._sequencer.admit(screened)
        orders = self._store.orders(self.setup.cell_id)
        if arrival is Arrival.NEW:
            rejected = tuple(dict.fromkeys((*impossible, *self._learner.observe(report))))
            self.latest = self._record(report, screened, self.plan, impossible, rejected)
            self.believed = without(screened, rejected)
            self._account(self.believed, rejected)
            self._check_knobs(self.believed.applied)
        elif arrival is Arrival.LATE:
            self.tally.late_reports += 1
            self._record(report, screened, None, impossible, impossible)
        else:
            self.tally.repeated_reports += 1
        if arrival is Arrival.NEW or orders != self.orders:
            self.orders = orders
            self._make_plan(self._learner.decide(self.goal))
            self.tally.modes[self.plan.decision.mode] += 1
            self.tally.count_decision_time(time.monotonic() - received_s)
        return self._control(report.sequence)

    def _resume(self, setup: Setup, exported: Exported) -> Learner:
        try:
            rows = self._store.history(setup.cell_id)
        except Unavailable as error:
            log.warning("cell %r starts without its earlier periods: %s", setup.cell_id, error)
            rows = []
        self._sequencer = Sequencer()
        for row in rows:
            if row["run_id"] == setup.run_id:
                self._sequencer.admit(unflatten(row))
        config = self._config
        learner = Learner(setup, self.goal, config.settings, self.tally.count_failure)
        similar, own = choose_reports(setup, rows, exported)
        learner.recall(similar, similar=True)
        learner.recall(own)
        if config.uncontrolled_share:
            seed = repr((config.settings.seed, setup.cell_id, rows[-1]["id"] if rows else 0))
            self._trial = Trial(config.uncontrolled_share, config.block_periods, seed)
        log.info(
            "cell %r attached with %d actions, and resumes from %d periods: %s",
            *(setup.cell_id, setup.actions.size, len(own), describe_goal(self.goal)),
        )
        return learner

    def _make_plan(self, decision: Decision) -> None:
        capped = isinstance(self.goal, Cap)
        action, regime, group = decision.action, Regime.CONTROLLED, None
        if self.setup.observe_only:
            regime = Regime.OBSERVED
        elif self.orders.paused:
            action, regime = decision.fallback if capped else self.setup.uncontrolled, Regime.PAUSED
        elif self._trial and not capped:
            group, uncontrolled = self._trial.next_period()
            if uncontrolled:
                action, regime = self.setup.uncontrolled, Regime.UNCONTROLLED
        if self._trial and group is None:
            self._trial.restart()
        if decision.cap_unreachable:
            cap_w = power_cap_w(self.goal)
            self._warn("cap", f"the cap of {cap_w} W is unreachable; holding the lowest power known")
        self.plan = Plan(action, regime, self.goal, decision, group)
        self._asked.append(action)

    def _control(self, sequence: int) -> Control:
        plan = self.plan
        fallback = (
            plan.action if plan.regime in (Regime.PAUSED, Regime.UNCONTROLLED) else plan.decision.fallback
        )
        valid_for_ms = VALID_PERIODS * self.setup.period_ms + _DECISION_ALLOWANCE_MS
        return Control(sequence, plan.action, fallback, valid_for_ms)

    def _record(
        self,
        sent: Report,
        screened: Report,
        plan: Plan | None,
        impossible: tuple[str, ...],
        rejected: tuple[str, ...],
    ) -> Period:
        notes = " ".join(f"{path}={_shown(sent, path)}" if path in impossible else path for path in rejected)
        absent = missing(sent)
        self.tally.reports += 1
        self.tally.rejected_reports += bool(rejected or absent)
        self.tally.rejected_fields.update(rejected)
        self.tally.missing_fields.update(absent)
        if impossible:
            self._warn("impossible", f"report {sent.sequence} holds values that were left out: {notes}")
        if absent:
            self._warn("absent", f"report {sent.sequence} lacks {', '.join(absent)}")
        if self._sequencer.reusing_numbers:
            self._warn("numbers", "sequence numbers are reused, so reports are not stored; give a new run_id")
        period = Period(self.setup, screened, plan, notes, time.time_ns() // 1_000_000)
        self._store.writer.append(period)
        return period

    def _account(self, report: Report, rejected: tuple[str, ...]) -> None:
        if report.power_w is None:
            return
        cap_w = power_cap_w(self.plan.goal)
        self.tally.periods_over_cap += cap_w is not None and report.power_w > cap_w
        if "modelled_power_w" not in rejected:  # Otherwise nobody knows how much of the power was metered.
            duration_s = (report.duration_ms or self.setup.period_ms) / 1000
            modelled_w = report.modelled_power_w or 0.0
            self.tally.energy_j += (report.power_w - modelled_w) * duration_s
            self.tally.modelled_energy_j += modelled_w * duration_s

    def _check_knobs(self, applied: Action | None) -> None:
        # A node may take a period to apply a setting, so either of the last two counts as followed.
        if applied is None or self.setup.observe_only or len(self._asked) < 2:
            return
        rounded = applied if applied in self._asked else self.setup.actions.nearest(applied)
        for knob in KNOBS:
            asked = [getattr(action, knob) for action in self._asked]
            if getattr(rounded, knob) in asked or getattr(applied, knob) in asked:
                self._ignored_periods[knob] = 0
            else:
                self._ignored_periods[knob] += 1
                self.tally.ignored_knobs[knob] += 1
        if knobs := self.ignored_knobs:
            remedy = "unless its guard has stepped in, declare one level"
            self._warn("ignored", f"the node does not apply {', '.join(knobs)}; {remedy}")

    def _warn(self, topic: str, message: str) -> None:
        """Log a trouble when it starts, and only now and then while it lasts."""
        if self.tally.reports >= self._warned_at.get(topic, -_QUIET_REPORTS) + _QUIET_REPORTS:
            self._warned_at[topic] = self.tally.reports
            log.warning("cell %r: %s", self.setup.cell_id, message)


def _shown(report: Report, path: str) -> str:
    value = attrgetter(path)(report)
    return "/".join(map(str, value.levels())) if isinstance(value, Action) else str(value)
