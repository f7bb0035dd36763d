"""The guard, which overrules the xApp with the fallback action when a UE is lost or traffic stalls."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Final

from ranwatt_common.actions import Action
from ranwatt_common.errors import RanwattError
from ranwatt_common.guard.departures import Departures, Trouble
from ranwatt_common.guard.effects import EffectCheck
from ranwatt_common.guard.ordering import moves_away
from ranwatt_common.guard.slack import SlackRule, SlotReading
from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_common.messages import ActionSource, Control, Report, Setup
from ranwatt_common.problem_log import ProblemLog

log = logging.getLogger(__name__)

SUSPECT_PERIODS: Final = 10
"""Stalled traffic is blamed on a knob for this many periods after that knob left its baseline."""
FIRST_HOLD_PERIODS: Final = 5
MAX_HOLD_PERIODS: Final = 1280
_FORGIVE_PERIODS: Final = 30


class Guard:
    """Protects one cell. Every action must go through :meth:`set`, and every report through :meth:`review`.

    After trouble, the guard holds the fallback for some periods, and twice as long if trouble soon returns.
    It counts periods and not time, and is not thread-safe.

    :param apply: puts an action in force, or raises :class:`RanwattError` or :class:`OSError`.
        It is never called if ``setup.observe_only``.
    :param protect: whether a lost UE, stalled traffic or a silent stack puts :attr:`fallback` in force.
    :param before_change: called once, before the cell first leaves its baseline, to write a journal.
    """

    def __init__(
        self,
        setup: Setup,
        apply: Callable[[Action], None],
        *,
        protect: bool = True,
        before_change: Callable[[], None] | None = None,
    ) -> None:
        self._setup = setup
        self._apply = apply
        self._protect = protect
        self._before_change = before_change
        self._effects = EffectCheck(setup)
        self._departures = Departures(setup)
        self._slack = SlackRule()
        self._period = 0
        self._moved_away_at = self._hold_until = -math.inf
        self._hold_periods = FIRST_HOLD_PERIODS
        self._problem = ProblemLog(log, f"{setup.cell_id}: ")
        self._least_clocks: dict[str, float] = {}
        self._ordered_awake = True
        self.baseline = setup.uncontrolled
        self.fallback = self.baseline
        """The action that the guard applies when it overrules the xApp: the latest Control's fallback."""
        self.chosen = self.baseline
        """The action that :meth:`follow` chose last. The clocks in force may be above this action's."""
        self.in_force: Action | None = self.baseline
        """The action in force, or ``None`` while it is unknown, as after a setting that failed."""
        self.troubles: Counter[Trouble] = Counter()
        self.failures = 0
        """How many settings the stack refused or never got, or lay outside the declared levels."""

    @property
    def holding(self) -> bool:
        """Whether the guard is holding the fallback action, as it does for a while after a UE is lost."""
        return self._period < self._hold_until

    @property
    def ineffective(self) -> frozenset[str]:
        """The knobs that the stack acknowledges and ignores."""
        return self._effects.ineffective

    def follow(self, control: Control | None, *, expired: bool = False) -> ActionSource:
        """Put a Control's action in force if that is safe, and return who chose what is now in force.

        The Control's fallback is used instead if the Control has ``expired``, or during a hold after trouble.
        Until the first Control comes, pass ``None``: the cell then stays at its baseline.
        """
        if control is not None:
            fallback = control.fallback
            self.fallback = fallback if fallback.awake else fallback.with_levels({AWAKE: 1})
        if self.holding:
            self.chosen, source = self.fallback, ActionSource.GUARD
        elif control is None or expired:
            self.chosen, source = self.fallback, ActionSource.FALLBACK
        else:
            self.chosen, source = control.action, ActionSource.XAPP
        self.set(self.chosen)
        raised = any(self.chosen.more.get(knob, least) < least for knob, least in self._least_clocks.items())
        return ActionSource.GUARD if raised else source

    def set(self, wanted: Action) -> None:
        """Put ``wanted`` in force, or the fallback if that is being held or ``wanted`` is undeclared."""
        action = self._declared(self.fallback if self.holding else wanted)
        self._put(
            action.with_levels({k: max(action[k], least) for k, least in self._least_clocks.items()})
            if self._least_clocks
            else action
        )

    def _put(self, action: Action) -> None:
        if self._setup.observe_only or action == self.in_force:
            return
        if self._before_change is not None and action != self.baseline:
            self._before_change()
            self._before_change = None
        before = self.in_force or self.baseline
        if any(map(moves_away, action.levels(), before.levels(), self.baseline.levels())):
            self._moved_away_at = self._period
        self.in_force, self._ordered_awake = None, action.awake
        try:
            self._apply(action)
        except (RanwattError, OSError) as error:
            self._fail(f"a setting failed: {error}")
        else:
            self.in_force = action

    def restore(self) -> bool:
        """Put the baseline in force, and return whether that succeeded."""
        self._put(self.baseline)
        return self.in_force == self.baseline

    def slots(self, report: Report | None) -> SlotReading | None:
        """Return what a period, or a silent one, means for the clocks. A sleeping cell may have no slots."""
        if report is None:
            return SlotReading()
        peak, late = report.processing.peak_share, report.processing.late_slots
        if report.applied is None or report.applied.awake:
            return SlotReading(peak, late)
        return (
            SlotReading(peak, late, self._ordered_awake) if self._ordered_awake or peak is not None else None
        )

    def review(
        self, report: Report, seen_at_work: Collection[str] = (), others: Iterable[SlotReading | None] = ()
    ) -> Report:
        """Check the period that just ended, and apply the fallback at once if a UE or its traffic was lost.

        :param seen_at_work: knobs that the caller saw take effect, whatever the report suggests.
        :param others: the :meth:`slots` of the host's other cells, to which this cell's clocks answer too.
        :return: the report, with each ineffective knob at its baseline in ``applied``.
        """
        self._period += 1
        report = report.for_knobs(self._setup.actions)
        if report.applied != self.in_force != self.baseline:
            self.in_force = None  # The stack may have restarted: have the next setting sent again.
        trouble = self._departures.review(report, report.applied or self.in_force or self.baseline)
        if trouble and (
            trouble is not Trouble.TRAFFIC_STALLED or self._period - self._moved_away_at <= SUSPECT_PERIODS
        ):
            self._react(trouble)
        self._keep_slack(report.applied, [each for each in (self.slots(report), *others) if each])
        return self._effects.review(report, seen_at_work)

    def _keep_slack(self, ran: Action | None, cells: Sequence[SlotReading]) -> None:
        """Raise the clocks at once, for a period, when slots are late, nearly late or not timed.

        Late or nearly late slots send the clocks to the fallback's levels, which keep any power cap, or one
        level up if they are there already. Untimed slots send the clocks to the baseline, even under a cap,
        and so does a cell that is waking.
        """
        now, running = self.in_force or self.baseline, [each for each in cells if not each.waking]
        peaks = [each.peak_share for each in running if each.peak_share is not None]
        peak = max(peaks, default=0.0) if len(peaks) == len(running) else None
        late = max((each.late_slots for each in running if each.late_slots is not None), default=None)
        lowered = ran is None or any(ran[clock] < self.baseline[clock] for clock in ran.more.keys() & CLOCKS)
        shortage = self._slack.shortage(peak, late, lowered=lowered)
        self._least_clocks = {}
        if peak is None or len(running) < len(cells):
            self._least_clocks = {clock: self.baseline[clock] for clock in CLOCKS if clock in now.more}
        elif shortage:
            for clock in now.more.keys() & CLOCKS:
                above = (level for level in self._setup.actions[clock] if level > now[clock])
                self._least_clocks[clock] = min(
                    max(self.fallback[clock], next(above, now[clock])), self.baseline[clock]
                )
        if any(now[clock] < least for clock, least in self._least_clocks.items()):
            if shortage:
                self.troubles[Trouble.SLACK_SHORT] += 1
            self._put(now.with_levels(self._least_clocks))

    def review_silence(self) -> None:
        """Record a period without a report from the stack, which puts the cell at its fallback."""
        self._departures.forget_traffic()
        self._react(Trouble.SILENCE)

    def _react(self, trouble: Trouble) -> None:
        if not self._protect or self.in_force in (self.baseline, self.fallback):
            return
        if not self.holding:
            forgiven = self._period - self._hold_until > _FORGIVE_PERIODS
            hold = FIRST_HOLD_PERIODS if forgiven else min(2 * self._hold_periods, MAX_HOLD_PERIODS)
            self._hold_periods, self._hold_until = hold, self._period + hold
            self.troubles[trouble] += 1
            log.warning("%s: fallback held for %d periods after %s", self._setup.cell_id, hold, trouble)
        self.set(self.fallback)

    def _declared(self, wanted: Action) -> Action:
        if wanted in (self.baseline, self.in_force):
            return wanted
        if (action := self._setup.actions.snap(wanted)) in self._setup.actions:
            return action
        self._fail(f"{wanted} is not among the declared levels, so it is not used")
        return self.baseline if wanted is self.fallback else self._declared(self.fallback)

    def _fail(self, complaint: str) -> None:
        self.failures += 1
        self._problem.note(complaint)
