"""Finds who really ruled a period, and whether the node applied what it was to."""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Final, NamedTuple

from ranwatt_common.guard.compliance import Compliance
from ranwatt_common.messages import Control, Report, Ruler, Setup
from ranwatt_xapp.store.records import Plan, Regime

_KEPT_CONTROLS: Final = 16  # Several times as many as pass while one is valid.
_RULERS: Final = {Regime.CONTROLLED: Ruler.XAPP, Regime.FALLBACK: Ruler.FALLBACK, Regime.GUARD: Ruler.GUARD}


class _Sent(NamedTuple):
    control: Control
    plan: Plan
    at_s: float


class Ruling(NamedTuple):
    """What was behind one period."""

    plan: Plan | None
    """With the regime that really held. ``None`` if it was an earlier process's."""
    ruler: Ruler
    """The xApp only if the period followed the policy's latest choices."""
    missed: Sequence[str] = ()
    """The knobs that were not where the node was to put them."""


class Rulings:
    """Remembers one cell's latest Controls.

    A node says who ruled, and which Control it followed. For one that does not, a period at the fallback or
    the baseline, when something else was asked for, was the fallback's.
    """

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._sent: deque[_Sent] = deque(maxlen=_KEPT_CONTROLS)
        self._has_obeyed = False
        self.compliance = Compliance(setup.actions)

    def send(self, control: Control, plan: Plan) -> None:
        self._sent.appendleft(_Sent(control, plan, time.monotonic()))

    def judge(self, report: Report, received_s: float) -> Ruling:
        """:param report: screened, and received at ``received_s`` by :func:`time.monotonic`."""
        latest = self._sent[0]
        if self._setup.observe_only:
            return Ruling(latest.plan, Ruler.OPERATOR)
        if report.ruled_by == Ruler.OPERATOR:
            return Ruling(replace(latest.plan, regime=Regime.PAUSED), Ruler.OPERATOR)
        if report.ruled_by in (Ruler.FALLBACK, Ruler.GUARD):
            return Ruling(replace(latest.plan, regime=Regime(report.ruled_by)), Ruler(report.ruled_by))

        age = 0
        if report.control_sequence is not None:
            sequences = [sent.control.sequence for sent in self._sent]
            if report.control_sequence not in sequences:
                return Ruling(None, Ruler.FALLBACK)
            age = sequences.index(report.control_sequence)
        plan = self._sent[age].plan
        ruler = _RULERS.get(plan.regime, Ruler.OPERATOR) if age < 2 else Ruler.FALLBACK
        if report.applied is None:
            return Ruling(plan, ruler)
        # A node may take a period to apply a setting, so the Control before counts too.
        recent = list(self._sent)[age : age + 2]
        ignored = self.compliance.missed(report.applied, [sent.plan.action for sent in recent])
        refuges = (self._setup.uncontrolled, *(sent.control.fallback for sent in self._sent))
        at_refuge = report.applied in refuges
        self._has_obeyed |= not (ignored or at_refuge)
        if report.ruled_by is None and at_refuge and report.applied != plan.action:
            # A Report that was on its way before the Control was sent cannot have followed it.
            excused = received_s < latest.at_s or self._has_obeyed
            plan = replace(plan, regime=Regime.FALLBACK) if ignored else recent[-1].plan
            if ignored and excused:
                return Ruling(plan, Ruler.FALLBACK)
        if len(recent) == 1:  # The first Control may have come too late for its period.
            return Ruling(plan, ruler)
        self.compliance.count(ignored)
        return Ruling(plan, ruler, ignored)
