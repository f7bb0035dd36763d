"""Knobs that stay where they are."""

from collections import deque
from collections.abc import Iterator

from ranwatt_common.actions import Action
from ranwatt_common.guard.compliance import Compliance
from ranwatt_common.messages import Report, Ruler, Setup
from ranwatt_xapp.policy.forecast import Forecast
from ranwatt_xapp.policy.rules.base import Limit


class BlindMeter:
    """TX power is never traded against a reading that cannot respond to it."""

    def restrict(self, uncontrolled: Forecast) -> Iterator[Limit]:
        if uncontrolled.cell.blind_to_amplifier:
            level = uncontrolled.cell.setup.uncontrolled.tx_power_db
            yield Limit("tx_power_db", "the meter cannot see the amplifier", level, level)


class UntimedSlots:
    """A full slot can come at any time, so the clocks stay up until one has been timed, and while none is."""

    def restrict(self, uncontrolled: Forecast) -> Iterator[Limit]:
        model, usual = uncontrolled.cell.slot_time, uncontrolled.cell.setup.uncontrolled
        if model and not (model.seen and model.timed):
            reason = (
                "the clocks stay up until both links have been timed under load, and in time"
                if model.seen
                else "the clocks stay up while slot times are unknown"
            )
            yield from (Limit(clock, reason, low=usual[clock]) for clock in model.clocks)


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
        ruled = bool(self.asked) and report.ruled_by in (None, Ruler.XAPP) and not self._observed
        if report.applied is not None:
            self.applied = report.applied
            if ruled:
                self._compliance.count(self._compliance.missed(report.applied, self.asked))
        elif ruled:
            self.applied = self.asked[-1].with_levels({knob: self.applied[knob] for knob in self.refused})

    def restrict(self, uncontrolled: Forecast) -> Iterator[Limit]:
        for knob in self._compliance.ignored:
            yield Limit(knob, f"{knob} is not at the level asked for", self.applied[knob], self.applied[knob])
