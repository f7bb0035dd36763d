"""Finds who really chose each period's action, and whether the node applied what the xApp asked for."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from ranwatt_common.actions import Action
from ranwatt_common.guard.compliance import Compliance
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import ActionSource, Report, Setup
from ranwatt_xapp import defaults
from ranwatt_xapp.store.records import PeriodPlan, Regime

_KEPT_DECISIONS: Final = 16  # Several times as many as are made while one Control is valid.
_SOURCE_OF_REGIME: Final = {
    Regime.CONTROLLED: ActionSource.XAPP,
    Regime.FALLBACK: ActionSource.FALLBACK,
    Regime.GUARD: ActionSource.GUARD,
}
_REGIME_OF_SOURCE: Final[dict[str | None, Regime]] = {
    ActionSource.OPERATOR: Regime.PAUSED,
    ActionSource.FALLBACK: Regime.FALLBACK,
    ActionSource.GUARD: Regime.GUARD,
}


class _SentDecision(NamedTuple):
    """A decision that was sent to the node, with the sequence numbers of the Controls that carried it."""

    sequences: deque[int]
    plan: PeriodPlan
    fallback: Action
    at_s: float


class Attribution(NamedTuple):
    """Who chose one period's action, and what the xApp had asked for in that period."""

    plan: PeriodPlan | None
    """What the xApp asked for, with who really chose the action. ``None`` if another process asked."""
    source: ActionSource
    """Who chose the action. It is the xApp only if the node followed one of the last two decisions."""
    missed: Sequence[str] = ()
    """The knobs that were not at the level that the xApp had asked for."""


_UNKNOWN: Final = Attribution(None, ActionSource.FALLBACK)


class Attributor:
    """Matches one cell's Reports with the Controls that were recently sent to it.

    A node normally reports who chose the action, and which Control it followed. If it does not, and it ran
    its fallback or baseline although something else was asked for, the period is attributed to the fallback.
    """

    def __init__(self, setup: Setup) -> None:
        self._observed, self._baseline = setup.observe_only, setup.uncontrolled
        self._sent: deque[_SentDecision] = deque(maxlen=_KEPT_DECISIONS)
        self._has_obeyed = False
        self._earlier_levels: Mapping[str, float] = {}
        self._limits_mhz: dict[str, float] = {}
        self.compliance = Compliance(setup.actions)

    def note_sent(self, sequences: Sequence[int], plan: PeriodPlan, fallback: Action, *, anew: bool) -> None:
        """Record Controls that were sent. ``anew`` is false if they only repeat the previous decision."""
        if anew:
            self._sent.appendleft(
                _SentDecision(deque(maxlen=defaults.MAX_UNANSWERED), plan, fallback, time.monotonic())
            )
        self._sent[0].sequences.extend(sequences)

    def baseline_during(self, applied: Action | None) -> Action:
        """Return the action that the period just attributed would have had without control.

        If a clock stays below its baseline at a level that the xApp did not ask for, another program or heat
        is limiting it. That is no saving of ours, so the level counts as the baseline until the clock moves.
        """
        if applied is not None:
            steady = dict(applied.more.items() & self._earlier_levels.items())
            self._limits_mhz = {
                clock: steady[clock]
                for clock in steady.keys() & CLOCKS & {*self.compliance.ignored, *self._limits_mhz}
                if steady[clock] < self._baseline[clock]
            }
            self._earlier_levels = applied.more
        return self._baseline.with_levels(self._limits_mhz) if self._limits_mhz else self._baseline

    def attribute_late(self, report: Report) -> Attribution:
        """Attribute a Report that came after a newer one. Only an override by the node is then known."""
        return _UNKNOWN._replace(plan=self._overridden(report))

    def _overridden(self, report: Report) -> PeriodPlan | None:
        """Return the record to store if the node says that it overrode the xApp, or else ``None``."""
        regime = _REGIME_OF_SOURCE.get(report.ruled_by)
        if regime is None:
            return None
        return self._sent[0].plan if self._observed else replace(self._sent[0].plan, regime=regime)

    def attribute(self, report: Report, received_s: float, *, backlog: bool = False) -> Attribution:
        """Return who chose a Report's action. ``received_s`` is by :func:`time.monotonic`.

        :param backlog: whether the Report arrived in a batch, and so was measured without a fresh Control.
        """
        latest = self._sent[0]
        if self._observed:
            return Attribution(latest.plan, ActionSource.OPERATOR)
        if report.ruled_by and (overridden := self._overridden(report)):
            return Attribution(overridden, ActionSource(report.ruled_by))

        age = 0  # Of the decision that the node followed, counted back from the latest.
        if report.control_sequence is not None:
            ages = (age for age, sent in enumerate(self._sent) if report.control_sequence in sent.sequences)
            if (age := next(ages, -1)) < 0:
                return _UNKNOWN
        plan = self._sent[age].plan
        source = (
            _SOURCE_OF_REGIME.get(plan.regime, ActionSource.OPERATOR) if age < 2 else ActionSource.FALLBACK
        )
        if report.applied is None:
            return Attribution(plan, source)
        # A node may take a period to apply a setting, so the previous Control's action is accepted too.
        recent = list(self._sent)[age : age + 2]
        ignored = self.compliance.missed(report.applied, [sent.plan.action for sent in recent])
        self._has_obeyed = self._has_obeyed or not (ignored or self._is_fallback(report.applied))
        if report.ruled_by is None and report.applied != plan.action and self._is_fallback(report.applied):
            # A Report that was on its way before the Control was sent cannot have followed it.
            excused = backlog or received_s < latest.at_s or self._has_obeyed
            plan = replace(plan, regime=Regime.FALLBACK) if ignored else recent[-1].plan
            if ignored and excused:
                return Attribution(plan, ActionSource.FALLBACK)
        # The very first Control may have come too late for its period, or for a whole backlog.
        if len(recent) == 1:
            return _UNKNOWN if backlog and ignored else Attribution(plan, source)
        self.compliance.count(ignored)
        return Attribution(plan, source, ignored)

    def _is_fallback(self, action: Action) -> bool:
        return action == self._baseline or any(action == sent.fallback for sent in self._sent)
