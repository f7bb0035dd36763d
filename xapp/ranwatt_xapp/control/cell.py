"""One cell of a site: it checks and stores the cell's Reports, and turns the site's plan into Controls."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Final, NamedTuple
from urllib.parse import quote

from ranwatt_common.actions import Action
from ranwatt_common.messages import Control, Report, Setup
from ranwatt_common.problem_log import ProblemLog
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.control.attribution import Attribution, Attributor
from ranwatt_xapp.control.counters import CellCounters
from ranwatt_xapp.control.sequencing import Arrival, Sequencer
from ranwatt_xapp.control.wakefulness import Wakefulness, is_asleep
from ranwatt_xapp.hours import Hours
from ranwatt_xapp.policy.screening import missing, screen
from ranwatt_xapp.store.records import PeriodPlan, PeriodRecord, Regime, SleepRule
from ranwatt_xapp.store.writer import WriteBuffer

log = logging.getLogger(__name__)

VALID_PERIODS: Final = 3
"""A Control expires after this many periods and one second. The node then applies its fallback."""
_DECISION_ALLOWANCE_MS: Final = 1000
_QUIET_REPORTS: Final = 1000


class Received(NamedTuple):
    report: Report
    at_s: float
    """When the Report reached the xApp, by :func:`time.monotonic`."""


class Admitted(NamedTuple):
    """A Report that is no repeat, with what was known of it when it came."""

    setup: Setup
    sent: Report
    screened: Report
    impossible: tuple[str, ...]
    """The fields that ``sent`` has and ``screened`` lacks."""
    attribution: Attribution
    baseline: Action | None
    at_s: float
    late: bool = False
    """Whether the Report came after a newer one of its cell."""


class SleepVerdict(NamedTuple):
    """Whether a cell that has a way to sleep must be awake, and why."""

    awake: bool | None
    """``None`` lets the policy decide."""
    rule: SleepRule | None
    reason: str


class Cell:
    """One cell's state, which is kept when its node reconnects.

    The methods need the site's lock. Any thread may read the public attributes once the cell has a plan.
    """

    plan: PeriodPlan
    """What the xApp asks of the cell for the period that is now running."""

    def __init__(self, setup: Setup, config: CellConfig, writer: WriteBuffer) -> None:
        self.setup, self.config, self._writer = setup, config, writer
        self.hours = Hours(config.sleep_hours, config.time_zone)
        self._problems: dict[str, ProblemLog] = defaultdict(
            lambda: ProblemLog(log, f"cell {setup.cell_id!r}: ")
        )
        self._stream_ended: threading.Event | None = None
        self._sent_plan: PeriodPlan | None = None
        self.counters = CellCounters()
        self.latest: PeriodRecord | None = None
        self.accepted: Report | None = None
        """The latest Report without its impossible values and outliers. One cell's has the site's power."""
        self.meter_stale = False
        self.meter_warning: str | None = None
        self.verdict: SleepVerdict | None = None
        self.cover_missing = False
        """Whether ``covered_by`` names no cell that is attached to this cell's site."""
        self.has_reported = False
        """Whether a Report has come since the cell last attached."""
        self.end_unix_ms: int | None = None
        self.moved = False
        """Whether the cell has since attached as part of another site."""
        self.forget_reports()

    @property
    def attached(self) -> bool:
        return self._stream_ended is not None and not self._stream_ended.is_set()

    @property
    def asked_awake(self) -> bool:
        """Whether the stream's latest Control asks the cell to be awake. With no Control, a node wakes it."""
        return self._sent_plan is None or self._sent_plan.action.awake

    @property
    def regime(self) -> Regime:
        """The source of the cell's action: as planned, unless the node's fallback or guard took over."""
        latest = self.latest.plan.regime if self.latest and self.latest.plan else None
        return latest if latest in (Regime.FALLBACK, Regime.GUARD) else self.plan.regime

    @property
    def ignored_knobs(self) -> list[str]:
        """The knobs that the node has failed to set as asked for several periods in a row."""
        return self._attributor.compliance.ignored

    def attach(self, setup: Setup, stream_ended: threading.Event) -> bool:
        """Begin a stream, and tell whether the node declares the cell as it did before."""
        earlier, self.setup = self.setup, setup
        self._stream_ended, self._sent_plan, self.has_reported = stream_ended, None, False
        if not (same := replace(earlier, run_id=setup.run_id) == setup):
            self.forget_reports()
        elif setup.run_id != earlier.run_id:
            self._sequencer, self.wakefulness = Sequencer(), Wakefulness(setup)
        if self.hours and not setup.can_sleep:
            self.warn("hours", "it will stay awake in its sleep_hours, as its node declares no way to sleep")
        return same

    def forget_reports(self) -> None:
        """Drop what the earlier Reports have shown, because the cell has changed or has been elsewhere."""
        self._sequencer, self._remembers = Sequencer(), False
        self._attributor, self.wakefulness = Attributor(self.setup), Wakefulness(self.setup)

    def remember(self, stored: Iterable[Report]) -> None:
        """Note the stored Reports of the node's present run, so that they are known if they come again."""
        for report in () if self._remembers else stored:
            self._sequencer.admit(report)
        self._remembers = True

    def admit(self, received: Received, *, backlog: bool) -> Admitted | None:
        """Check a Report that has just come, and find who chose its action. A repeat gives ``None``."""
        sent = received.report.for_knobs(self.setup.actions)
        screened, impossible = screen(sent)
        arrival = self._sequencer.admit(screened)
        if arrival is Arrival.REPEATED:
            self.counters.repeated_reports += 1
            return None
        if late := arrival is Arrival.LATE:
            self.counters.late_reports += 1
            attribution, baseline = self._attributor.attribute_late(screened), None
        else:
            attribution = self._attributor.attribute(screened, received.at_s, backlog=backlog)
            baseline = self._attributor.baseline_during(screened.applied)
            self._follow(screened, attribution)
        if screened.ues_lost and (is_asleep(screened) or self._was_sent_to_sleep(attribution)):
            # UEs that leave a cell as it falls asleep look to its stack as if their link had failed.
            sent, screened = replace(sent, ues_lost=0), replace(screened, ues_lost=0)
        return Admitted(self.setup, sent, screened, impossible, attribution, baseline, received.at_s, late)

    def record(
        self,
        admitted: Admitted,
        site_period: int,
        rejected: tuple[str, ...],
        *,
        owes_power: bool,
        repeated: bool = False,
    ) -> None:
        """Store a Report, and count and log what is wrong with it.

        :param rejected: the fields that were not learned from.
        :param owes_power: whether the site's power reading was expected in this Report.
        :param repeated: whether the power reading only repeats an earlier one.
        """
        sent, screened, impossible = admitted.sent, admitted.screened, admitted.impossible
        paths = dict.fromkeys((*rejected, "power_w") if repeated else rejected)
        notes = " ".join(f"{path}={_shown(sent, path)}" if path in impossible else path for path in paths)
        absent = (
            [] if is_asleep(sent) else [path for path in missing(sent) if owes_power or path != "power_w"]
        )
        self.counters.reports += 1
        if is_asleep(screened):
            self.counters.asleep_s += (screened.duration_ms or self.setup.period_ms) / 1000
        if screened.ues_lost is not None:
            self.counters.ues_lost = (self.counters.ues_lost or 0) + screened.ues_lost
        if rejected or absent:
            self.counters.rejected_reports += 1
            self.counters.rejected_fields.update(rejected)
            self.counters.missing_fields.update(absent)
        if impossible:
            self.warn(
                "impossible", f"report {sent.sequence} has impossible values, which are ignored: {notes}"
            )
        # Power comes from two readings of an energy counter, so a run's first report has none.
        if lacking := [path for path in absent if (sent.sequence, path) != (1, "power_w")]:
            self.warn("absent", f"report {sent.sequence} lacks {', '.join(lacking)}")
        if self._sequencer.reusing_numbers:
            self.warn("numbers", "reports are not stored, as they reuse sequence numbers; use a new run_id")
        received_unix_ms = time.time_ns() // 1_000_000 - int(1000 * (time.monotonic() - admitted.at_s))
        plan, baseline = admitted.attribution.plan, admitted.baseline
        period = PeriodRecord(admitted.setup, screened, plan, notes, received_unix_ms, baseline, site_period)
        self._writer.append(period)
        if not admitted.late:
            self.latest = period

    def controls(self, sequences: Sequence[int]) -> list[Control]:
        """Return the Controls that carry the present plan, in answer to the Reports with these numbers."""
        plan = self.plan
        fallback = (
            plan.action if plan.regime in (Regime.PAUSED, Regime.UNCONTROLLED) else plan.decision.fallback
        )
        valid_for_ms = VALID_PERIODS * self.setup.period_ms + _DECISION_ALLOWANCE_MS
        self._attributor.note_sent(sequences, plan, fallback, anew=plan is not self._sent_plan)
        if self.verdict and plan.action.awake != self.asked_awake:
            self.counters.sleeps += not plan.action.awake
            change = "wakes" if plan.action.awake else "goes to sleep"
            log.info("cell %r %s: %s", self.setup.cell_id, change, self.verdict.reason)
        self._sent_plan = plan
        return [Control(sequence, plan.action, fallback, valid_for_ms) for sequence in sequences]

    def warn(self, topic: str, message: str) -> None:
        """Log a warning on a topic when it first applies, and then at most once in 1,000 Reports."""
        self._problems[topic].note(message, key=self.counters.reports // _QUIET_REPORTS)

    def _follow(self, screened: Report, attribution: Attribution) -> None:
        """Update the cell's present state from its newest Report."""
        self.has_reported, self.end_unix_ms = True, screened.end_unix_ms
        state = self.wakefulness
        had_failed = state.failed
        state.observe(screened, self.asked_awake)
        if state.failed and not had_failed:
            waited_s = state.waking_ms / 1000
            log.error(
                "cell %r has failed to wake for %.0f s: see its node's log", self.setup.cell_id, waited_s
            )
        elif had_failed and state.serving:
            log.info("cell %r serves again", self.setup.cell_id)
        if attribution.missed:
            self.counters.ignored_knobs.update(attribution.missed)
        if knobs := self.ignored_knobs:
            problem = f"the node does not apply {', '.join(knobs)} as asked"
            self.warn("ignored", f"{problem}; remove the levels that it cannot reach")

    @staticmethod
    def _was_sent_to_sleep(attribution: Attribution) -> bool:
        plan = attribution.plan
        return plan is not None and plan.regime is Regime.CONTROLLED and not plan.action.awake


def _shown(report: Report, path: str) -> str:
    value = attrgetter(path)(report)
    if isinstance(value, str):  # Quoted, so that a node's text cannot be read as another rejected field.
        return quote(value[:40], safe="")
    return "/".join(map(str, value.levels())) if isinstance(value, Action) else str(value)
