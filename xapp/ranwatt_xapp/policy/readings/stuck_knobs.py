"""Finds the action that was really in force, and the knobs that the node leaves where they are."""

from collections import deque

from ranwatt_common.actions import Action
from ranwatt_common.guard.compliance import Compliance
from ranwatt_common.messages import ActionSource, Report, Setup


class StuckKnobs:
    """Compares the actions that a policy asked for with those that the node reports as applied."""

    def __init__(self, setup: Setup) -> None:
        self._observe_only, self._compliance = setup.observe_only, Compliance(setup.actions)
        self.asked: deque[Action] = deque(maxlen=2)
        """The latest two actions asked for, the newest last. A node may take a period to apply an action."""
        self.applied = setup.uncontrolled
        """The action in force in the latest period: as reported, or else as presumed."""
        self.cannot_fall: set[str] = set()
        """The knobs that have ignored a lower level, and not moved since. A cap must not rely on them."""

    @property
    def ignored_levels(self) -> dict[str, float]:
        """For each knob that the node keeps ignoring, the level that the policy last asked for."""
        return {knob: self.asked[-1][knob] for knob in self._compliance.ignored}

    def observe(self, report: Report, *, awake: bool) -> Action:
        """Record a report, and return the action in force. A sleeping cell need not set its knobs."""
        followed = awake and report.ruled_by in (None, ActionSource.XAPP) and not self._observe_only
        controlled = followed and bool(self.asked)
        if report.applied is not None:
            self.cannot_fall = {k for k in self.cannot_fall if report.applied[k] == self.applied[k]}
            self.applied = report.applied
            if controlled:
                self._compliance.count(self._compliance.missed(report.applied, self.asked))
                self.cannot_fall |= {k for k, level in self.ignored_levels.items() if level < self.applied[k]}
        elif controlled:
            self.applied = self.asked[-1].with_levels(
                {knob: self.applied[knob] for knob in self.ignored_levels}
            )
        return self.applied
