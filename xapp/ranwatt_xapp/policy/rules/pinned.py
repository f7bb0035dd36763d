"""Knobs that stay where they are."""

from collections import deque
from collections.abc import Iterator

from ranwatt_common.actions import Action
from ranwatt_common.guard.compliance import Compliance
from ranwatt_common.messages import ActionSource, Report, Setup
from ranwatt_xapp.policy.models.cell import CellModel
from ranwatt_xapp.policy.rules.base import Limit


def blind_meter(cell: CellModel) -> Iterator[Limit]:
    """TX power is never traded against a reading that cannot respond to it."""
    if cell.blind_to_amplifier:
        level = cell.setup.uncontrolled.tx_power_db
        yield Limit("tx_power_db", "the meter cannot see the amplifier", level, level)


def untimed_slots(cell: CellModel) -> Iterator[Limit]:
    """The clocks stay at their baseline while slots are not timed, or their timer is frozen."""
    if cell.slot_time and not cell.slot_time.timed:
        for clock in cell.slot_time.clocks:
            yield Limit(
                clock, "the clocks stay up while slot times are unknown", cell.setup.uncontrolled[clock]
            )


class StuckKnobs:
    """The search plans around a knob that the node leaves where it is."""

    def __init__(self, setup: Setup) -> None:
        self._observed, self._compliance = setup.observe_only, Compliance(setup.actions)
        self.asked: deque[Action] = deque(maxlen=2)
        """The latest decisions, the newest last. A node may take a period to apply one."""
        self.applied = setup.uncontrolled
        """The latest action in force, as far as is known."""

    @property
    def refused(self) -> dict[str, float]:
        """The level that each stuck knob was asked for. Asking again shows when it obeys."""
        return {knob: self.asked[-1][knob] for knob in self._compliance.ignored}

    def observe(self, report: Report) -> None:
        ruled = bool(self.asked) and report.ruled_by in (None, ActionSource.XAPP) and not self._observed
        if report.applied is not None:
            self.applied = report.applied
            if ruled:
                self._compliance.count(self._compliance.missed(report.applied, self.asked))
        elif ruled:
            self.applied = self.asked[-1].with_levels({knob: self.applied[knob] for knob in self.refused})

    def restrict(self) -> Iterator[Limit]:
        for knob in self._compliance.ignored:
            yield Limit(knob, f"{knob} is not at the level asked for", self.applied[knob], self.applied[knob])
