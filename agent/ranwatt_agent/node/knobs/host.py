"""The host's clocks, which are raised in mid-period as soon as the stack's slots near their deadline."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from ranwatt_agent.node.actuators.actuator import Actuator
from ranwatt_agent.node.knobs.group import KnobGroup
from ranwatt_common.errors import RanwattError
from ranwatt_common.guard.slack import SlackRule
from ranwatt_common.messages import Report

log = logging.getLogger(__name__)


class HostKnobs(KnobGroup):
    """The clocks of the host's CPUs and uncore, with a deadline guard that any thread may call.

    The cell's ``Guard`` judges slack once a period. :meth:`note_slots` applies the same rule in between, to
    the slots of each of the node's cells. The cells are numbered from 0.

    :param before_raise: is called before the deadline guard sets any clock.
    """

    def __init__(self, actuators: Iterable[Actuator], before_raise: Callable[[], None]) -> None:
        super().__init__(actuators)
        self._before_raise = before_raise
        self.lock = threading.RLock()
        """Hold it to set or read a clock. Never hold it for another knob, which may take seconds to set."""
        self._slack: defaultdict[int, SlackRule] = defaultdict(SlackRule)
        self._not_on_time = {0}
        self._short_in_period = self._untimed = False
        self._raised_from: dict[str, float] = {}
        self.raises = 0
        """How many times the deadline guard has raised the clocks."""

    @property
    def allows_lowering(self) -> bool:
        """Whether the clocks may fall: the latest slots were in time, and none this period nearly late."""
        return not (self._not_on_time or self._short_in_period)

    def set_clock(self, actuator: Actuator, level: float, *, caps_hold: bool) -> None:
        """Set a clock. It is lowered only if the slots have slack, and the radio's caps are in force."""
        with self.lock:
            now = self.levels[actuator.knob]
            if not (caps_hold and self.allows_lowering):
                level = max(level, now or actuator.baseline)
            if level != now and actuator in self.actuators:
                self.set(actuator, level)
                self.changed_s = time.monotonic()

    def note_slots(self, peak_share: float | None, late_slots: int | None = None, cell: int = 0) -> None:
        """Judge a cell's latest slots. If they lack slack, hold the clocks at their baseline this period.

        :param peak_share: the slowest slot's time over its deadline, or ``None`` if slots were not timed.
        :param late_slots: how many slots the stack itself found late, if it counts them.
        """
        with self.lock:
            lowered = any(self.levels[each.knob] != each.baseline for each in self.actuators)
            shortage = self._slack[cell].shortage(peak_share, late_slots, lowered=lowered)
            if shortage is None:
                self._not_on_time.discard(cell)
                return
            self._not_on_time.add(cell)
            self._short_in_period = True
            if raised_from := self._raise_clocks():
                self._raised_from, self._untimed = raised_from, peak_share is None
                self.raises += 1
                log.info("the clocks were raised, because %s", shortage)

    def await_slots(self, cell: int) -> None:
        """Hold the clocks at their baseline until a cell's slots are on time, as a cell that wakes needs."""
        with self.lock:
            self._not_on_time.add(cell)
            if self._raise_clocks():
                self.changed_s = time.monotonic()

    def forget_slots(self, cell: int) -> None:
        """Let the clocks fall without a cell's slots, because it is asleep and has none."""
        with self.lock:
            self._not_on_time.discard(cell)

    def keep_clocks(self) -> None:
        """Lower no clock for the rest of this period, because a cell's radio cap is not in force."""
        self._short_in_period = True

    def end_period(self, report: Report) -> Report:
        """End the period. If the clocks were raised during it, report the lower ones: they slowed the slot.

        If the clocks were raised because slots were not timed, the applied action is reported as unknown.
        """
        with self.lock:
            if self._raised_from and report.applied:
                applied = None if self._untimed else report.applied.with_levels(self._raised_from)
                report = replace(report, applied=applied)
            self._raised_from, self._short_in_period = {}, False
            return report

    def _raise_clocks(self) -> dict[str, float]:
        """Put each lowered clock at its baseline, and return the levels in MHz that those clocks had."""
        self._before_raise()
        raised_from = {}
        for actuator in self.actuators:
            if 0 < (self.levels[actuator.knob] or 0) < actuator.baseline:
                raised_from[actuator.knob] = self.levels[actuator.knob]
                try:
                    self.set(actuator, actuator.baseline)
                except (RanwattError, OSError) as error:
                    self._record(actuator, None)  # The next action sets the clock again.
                    log.warning("%s could not be raised: %s", actuator.knob, error)
        return raised_from
