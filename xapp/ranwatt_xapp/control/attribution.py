"""Finds who really ruled a period, and whether the node applied what it was to."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from ranwatt_common.actions import Action
from ranwatt_common.guard.compliance import Compliance
from ranwatt_common.messages import ActionSource, Report, Setup
from ranwatt_xapp import defaults
from ranwatt_xapp.store.records import PeriodPlan, Regime

_KEPT_CONTROLS: Final = 16  # Several times as many as pass while one is valid.
_RULERS: Final = {
    Regime.CONTROLLED: ActionSource.XAPP,
    Regime.FALLBACK: ActionSource.FALLBACK,
    Regime.GUARD: ActionSource.GUARD,
}
_OVERRULED: Final[dict[str | None, Regime]] = {
    ActionSource.OPERATOR: Regime.PAUSED,
    ActionSource.FALLBACK: Regime.FALLBACK,
    ActionSource.GUARD: Regime.GUARD,
}


class _Sent(NamedTuple):
    """One decision, and the sequences of the Controls that carried it."""

    sequences: deque[int]
    plan: PeriodPlan
    fallback: Action
    at_s: float


class Attribution(NamedTuple):
    """What was behind one period."""

    plan: PeriodPlan | None
    """With the regime that really held. ``None`` if it was an earlier process's."""
    ruler: ActionSource
    """The xApp only if the period followed the policy's latest choices."""
    missed: Sequence[str] = ()
    """The knobs that were not where the node was to put them."""


class Attributor:
    """Remembers one cell's latest Controls.

    A node says who ruled, and which Control it followed. For one that does not, a period at the fallback or
    the baseline, when something else was asked for, was the fallback's.
    """

    def __init__(self, setup: Setup) -> None:
        self._observed, self._baseline = setup.observe_only, setup.uncontrolled
        self._sent: deque[_Sent] = deque(maxlen=_KEPT_CONTROLS)
        self._has_obeyed = False
        self.compliance = Compliance(setup.actions)

    def send(self, sequences: Sequence[int], plan: PeriodPlan, fallback: Action, *, anew: bool) -> None:
        """:param anew: whether these Controls carry a new decision, and do not repeat the last."""
        if anew:
            self._sent.appendleft(
                _Sent(deque(maxlen=defaults.MAX_UNANSWERED), plan, fallback, time.monotonic())
            )
        self._sent[0].sequences.extend(sequences)

    def overruled(self, report: Report) -> PeriodPlan | None:
        """Return the plan of a period that, by the node's own account, no Control ruled."""
        regime = _OVERRULED.get(report.ruled_by)
        if regime is None:
            return None
        return self._sent[0].plan if self._observed else replace(self._sent[0].plan, regime=regime)

    def judge(self, report: Report, received_s: float, *, backlog: bool = False) -> Attribution:
        """Judge a screened Report, received at ``received_s`` by :func:`time.monotonic`.

        :param backlog: whether it came among others, and so was measured without waiting for a Control.
        """
        latest = self._sent[0]
        if self._observed:
            return Attribution(latest.plan, ActionSource.OPERATOR)
        if report.ruled_by and (overruled := self.overruled(report)):
            return Attribution(overruled, ActionSource(report.ruled_by))

        age = 0
        if report.control_sequence is not None:
            ages = (age for age, sent in enumerate(self._sent) if report.control_sequence in sent.sequences)
            if (age := next(ages, -1)) < 0:
                return Attribution(None, ActionSource.FALLBACK)
        plan = self._sent[age].plan
        ruler = _RULERS.get(plan.regime, ActionSource.OPERATOR) if age < 2 else ActionSource.FALLBACK
        if report.applied is None:
            return Attribution(plan, ruler)
        # A node may take a period to apply a setting, so the Control before counts too.
        recent = list(self._sent)[age : age + 2]
        ignored = self.compliance.missed(report.applied, [sent.plan.action for sent in recent])
        at_refuge = report.applied in (self._baseline, *(sent.fallback for sent in self._sent))
        self._has_obeyed |= not (ignored or at_refuge)
        if report.ruled_by is None and at_refuge and report.applied != plan.action:
            # A Report that was on its way before the Control was sent cannot have followed it.
            excused = backlog or received_s < latest.at_s or self._has_obeyed
            plan = replace(plan, regime=Regime.FALLBACK) if ignored else recent[-1].plan
            if ignored and excused:
                return Attribution(plan, ActionSource.FALLBACK)
        if (
            len(recent) == 1
        ):  # The first Control may have come too late for its period, or for all of a backlog.
            return (
                Attribution(None, ActionSource.FALLBACK) if backlog and ignored else Attribution(plan, ruler)
            )
        self.compliance.count(ignored)
        return Attribution(plan, ruler, ignored)
