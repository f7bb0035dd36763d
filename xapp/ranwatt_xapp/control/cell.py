"""One cell's control loop: learn from each Report, store it, and answer it with a Control."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from operator import attrgetter
from typing import Final, NamedTuple
from urllib.parse import quote

from ranwatt_common.actions import Action
from ranwatt_common.messages import Control, Report, Setup
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.tables.report_csv import unflatten
from ranwatt_xapp.config import CellConfig, describe_goal
from ranwatt_xapp.control.attribution import Attribution, Attributor
from ranwatt_xapp.control.counters import CellCounters
from ranwatt_xapp.control.learner import Learner
from ranwatt_xapp.control.sequencing import Arrival, Sequencer
from ranwatt_xapp.control.trial import RandomisedTrial
from ranwatt_xapp.control.warm_start import Exported, Stored, choose_reports
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import Decision, Goal
from ranwatt_xapp.policy.readings.metering import MAX_WINDOW_PERIODS, Metering
from ranwatt_xapp.policy.screening import missing, screen, without
from ranwatt_xapp.store.overrides import Overrides
from ranwatt_xapp.store.records import PeriodPlan, PeriodRecord, Regime
from ranwatt_xapp.store.store import Store

log = logging.getLogger(__name__)

VALID_PERIODS: Final = 3
"""A Control expires after this many periods and one second. The node then applies its fallback."""
_DECISION_ALLOWANCE_MS: Final = 1000
_SLOW_METER_PERIODS: Final = 3
_QUIET_REPORTS: Final = 1000


class Received(NamedTuple):
    report: Report
    at_s: float
    """When the Report reached the xApp, by :func:`time.monotonic`."""


class Cell:
    """One cell's policy and state, which are kept when its node reconnects.

    The methods are not thread-safe. Any thread may read the public attributes after :meth:`begin`.

    :param resume_lock: is held while the cell learns from its stored periods, which takes a lot of CPU time.
    """

    setup: Setup
    overrides: Overrides
    goal: Goal
    plan: PeriodPlan
    """What the xApp has asked of the cell for the period that is now running."""
    _attributor: Attributor
    _metering: Metering

    def __init__(
        self, config: CellConfig, store: Store, resume_lock: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._config, self._store, self._resume_lock = config, store, resume_lock
        self._learner: Learner | None = None
        self._sequencer = Sequencer()
        self._trial: RandomisedTrial | None = None
        self._problems: dict[str, ProblemLog] = defaultdict(
            lambda: ProblemLog(log, f"cell {self.setup.cell_id!r}: ")
        )
        self.counters = CellCounters()
        self.latest: PeriodRecord | None = None
        self.accepted: Report | None = None
        """The latest Report, without its impossible values and outliers."""
        self.meter_stale = False
        self.meter_warning: str | None = None

    @property
    def regime(self) -> Regime:
        """The source of the cell's action: as planned, unless the node's fallback or guard took over."""
        latest = self.latest.plan.regime if self.latest and self.latest.plan else None
        return latest if latest in (Regime.FALLBACK, Regime.GUARD) else self.plan.regime

    @property
    def ignored_knobs(self) -> list[str]:
        """The knobs that the node has failed to set as asked for several periods in a row."""
        return self._attributor.compliance.ignored

    def begin(self, setup: Setup, exported: Exported) -> Control:
        """Take ownership of the cell, learn from its earlier periods, and return the first Control.

        :param exported: the periods in the ``--start-from`` file, which are learned before the stored ones.
        """
        kept = self._store.claim(setup)
        if not (kept and self._learner):
            self.counters.after_id = self._store.last_id(setup.cell_id)
        learner, self._learner = self._learner, None
        self._follow(self._store.overrides(setup.cell_id))
        if learner and kept and replace(self.setup, run_id=setup.run_id) == setup:
            if setup.run_id != self.setup.run_id:
                self._sequencer = Sequencer()
            decision = self.plan.decision if self.plan.goal == self.goal else learner.decide(self.goal)
            log.info("cell %r attached again: %s", setup.cell_id, describe_goal(self.goal))
        else:
            with self._resume_lock():
                learner = self._resume(setup, exported)
                decision = learner.decide(self.goal)
            self._attributor, self._metering = Attributor(setup), Metering(setup.period_ms)
        if self.goal != self._config.goal:
            configured = describe_goal(self._config.goal)
            log.warning(
                "cell %r: an operator's goal overrides the configured one (%s)", setup.cell_id, configured
            )
        self.setup, self._learner = setup, learner
        self._make_plan(decision)
        return self._controls([0], anew=True)[0]

    def answer(self, received: Sequence[Received]) -> list[Control]:
        """Learn from and store the Reports that are new, decide once, and return a Control for each."""
        assert self._learner is not None
        due = False
        for sent, at_s in received:
            report = sent.for_knobs(self.setup.actions)
            screened, impossible = screen(report)
            arrival = self._sequencer.admit(screened)
            if arrival is Arrival.NEW:
                due = True
                attribution = self._attributor.attribute(screened, at_s, backlog=len(received) > 1)
                self._take_in(report, screened, impossible, attribution)
            elif arrival is Arrival.LATE:
                self.counters.late_reports += 1
                self._record(report, screened, self._attributor.overridden(screened), impossible, impossible)
                self._count_energy(screened, impossible)
            else:
                self.counters.repeated_reports += 1
        if (overrides := self._store.overrides(self.setup.cell_id)) != self.overrides:
            self._follow(overrides)
            due = True
        if due:
            self._make_plan(self._learner.decide(self.goal))
            self.counters.modes[self.plan.decision.mode] += 1
            self.counters.count_decision_time(time.monotonic() - received[-1].at_s)
        return self._controls([report.sequence for report, _ in received], anew=due)

    def _follow(self, overrides: Overrides) -> None:
        self.goal, self.overrides = overrides.goal_in_force(self._config), overrides

    def _take_in(
        self, report: Report, screened: Report, impossible: tuple[str, ...], attribution: Attribution
    ) -> None:
        assert self._learner is not None
        meter = self._metering
        source = attribution.source
        outliers = self._learner.observe(
            report if report.ruled_by == source else replace(report, ruled_by=source)
        )
        meter.observe(screened)
        self._check_meter(screened.power_w)
        # A slow meter's repeated reading is still the best value for now. A frozen meter's is unusable.
        stale = ("power_w",) if self.meter_stale and screened.power_w is not None else ()
        rejected, repeated = tuple(dict.fromkeys((*impossible, *outliers, *stale))), meter.stale
        if screened.power_w is not None and not repeated and meter.span > 1 and not screened.power_span_ms:
            screened = replace(screened, power_span_ms=meter.span * self.setup.period_ms)
        baseline = self._attributor.baseline_during(screened.applied)
        self.latest = self._record(
            report, screened, attribution.plan, impossible, rejected, repeated=repeated, baseline=baseline
        )
        self.accepted = without(screened, rejected)
        self._count_energy(self.accepted, rejected)
        self.counters.ignored_knobs.update(attribution.missed)
        if knobs := self.ignored_knobs:
            problem = f"the node does not apply {', '.join(knobs)} as asked"
            self._warn("ignored", f"{problem}; remove the levels that it cannot reach")

    def _resume(self, setup: Setup, exported: Exported) -> Learner:
        try:
            rows = self._store.history(setup.cell_id)
        except Unavailable as error:
            log.warning("cell %r starts without its earlier periods: %s", setup.cell_id, error)
            rows = []
        self._sequencer = Sequencer()
        stored = [Stored(unflatten(row), row) for row in rows]
        for report, row in stored:
            if row["run_id"] == setup.run_id:
                self._sequencer.admit(report)
        config = self._config
        learner = Learner(setup, self.goal, config.settings, self.counters.count_failure)
        similar, own = choose_reports(setup, stored, exported)
        learner.recall(similar, similar=True)
        learner.recall(own)
        if config.uncontrolled_share:
            seed = repr((config.settings.seed, setup.cell_id, rows[-1]["id"] if rows else 0))
            self._trial = RandomisedTrial(config.uncontrolled_share, config.block_periods, seed)
        log.info(
            "cell %r attached with %d actions, and resumes from %d periods: %s",
            *(setup.cell_id, setup.actions.size, len(own), describe_goal(self.goal)),
        )
        return learner

    def _make_plan(self, decision: Decision) -> None:
        capped = self.goal.supply_limited
        action, regime, group = decision.action, Regime.CONTROLLED, None
        if self.setup.observe_only:
            regime = Regime.OBSERVED
        elif self.overrides.paused:
            action, regime = decision.fallback if capped else self.setup.uncontrolled, Regime.PAUSED
        elif self._trial and not capped:
            group, uncontrolled = self._trial.next_period(self._reading_periods())
            if uncontrolled:
                action, regime = self.setup.uncontrolled, Regime.UNCONTROLLED
        if self._trial and group is None:
            self._trial.restart()
        if decision.cap_unreachable:
            cap_w = self.goal.power_cap_w
            self._warn("cap", f"the cap of {cap_w} W is unreachable; the cell runs at its lowest known power")
        self.plan = PeriodPlan(action, regime, self.goal, decision, group)

    def _reading_periods(self) -> int:
        """Return how many periods one reading of the cell's power meter averages."""
        span_ms = self.latest.report.power_span_ms if self.latest else None
        return min(
            max(self._metering.update_periods, (span_ms or 0) // self.setup.period_ms), MAX_WINDOW_PERIODS
        )

    def _controls(self, sequences: Sequence[int], *, anew: bool) -> list[Control]:
        plan = self.plan
        fallback = (
            plan.action if plan.regime in (Regime.PAUSED, Regime.UNCONTROLLED) else plan.decision.fallback
        )
        valid_for_ms = VALID_PERIODS * self.setup.period_ms + _DECISION_ALLOWANCE_MS
        self._attributor.note_sent(sequences, plan, fallback, anew=anew)
        return [Control(sequence, plan.action, fallback, valid_for_ms) for sequence in sequences]

    def _record(
        self,
        sent: Report,
        screened: Report,
        plan: PeriodPlan | None,
        impossible: tuple[str, ...],
        rejected: tuple[str, ...],
        *,
        repeated: bool = False,
        baseline: Action | None = None,
    ) -> PeriodRecord:
        paths = dict.fromkeys((*rejected, "power_w") if repeated else rejected)
        notes = " ".join(f"{path}={_shown(sent, path)}" if path in impossible else path for path in paths)
        absent = missing(sent)
        self.counters.reports += 1
        if screened.ues_lost is not None:
            self.counters.ues_lost = (self.counters.ues_lost or 0) + screened.ues_lost
        if rejected or absent:
            self.counters.rejected_reports += 1
            self.counters.rejected_fields.update(rejected)
            self.counters.missing_fields.update(absent)
        if impossible:
            self._warn(
                "impossible", f"report {sent.sequence} has impossible values, which are ignored: {notes}"
            )
        # Power comes from two readings of an energy counter, so a run's first report has none.
        if lacking := [path for path in absent if (sent.sequence, path) != (1, "power_w")]:
            self._warn("absent", f"report {sent.sequence} lacks {', '.join(lacking)}")
        if self._sequencer.reusing_numbers:
            self._warn("numbers", "reports are not stored, as they reuse sequence numbers; use a new run_id")
        period = PeriodRecord(self.setup, screened, plan, notes, time.time_ns() // 1_000_000, baseline)
        self._store.writer.append(period)
        return period

    def _count_energy(self, report: Report, rejected: tuple[str, ...]) -> None:
        if report.power_w is None:
            return
        cap_w = self.plan.goal.power_cap_w
        self.counters.periods_over_cap += cap_w is not None and report.power_w > cap_w
        if "modelled_power_w" not in rejected:  # Without it, the metered part of the power is unknown.
            duration_s = (report.duration_ms or self.setup.period_ms) / 1000
            modelled_w = report.modelled_power_w or 0.0
            self.counters.energy_j += (report.power_w - modelled_w) * duration_s
            self.counters.modelled_energy_j += modelled_w * duration_s

    def _check_meter(self, power_w: float | None) -> None:
        meter, expected_w = self._metering, self.plan.decision.power_w
        # A meter with a coarse resolution repeats its reading until the power has moved by a whole step.
        explained = expected_w and power_w and abs(expected_w.mean - power_w) <= meter.step_w
        self.meter_stale = meter.frozen and not explained
        self.meter_warning = None
        if self.meter_stale:
            self.meter_warning = f"the meter is stale: {meter.reading_w:.2f} W for {meter.run_length} periods"
            self._warn("stale", f"{self.meter_warning}; nothing is learned about power until it moves")
        elif meter.update_periods >= _SLOW_METER_PERIODS:
            periods = meter.update_periods
            self.meter_warning = (
                f"the meter is slow: it updates every {periods} periods, so settings change no faster"
            )
            self._warn("slow", self.meter_warning)

    def _warn(self, topic: str, message: str) -> None:
        """Log a warning on a topic when it first applies, and then at most once in 1,000 Reports."""
        self._problems[topic].note(message, key=self.counters.reports // _QUIET_REPORTS)


def _shown(report: Report, path: str) -> str:
    value = attrgetter(path)(report)
    if isinstance(value, str):  # Quoted, so that a node's text cannot be read as another rejected field.
        return quote(value[:40], safe="")
    return "/".join(map(str, value.levels())) if isinstance(value, Action) else str(value)
