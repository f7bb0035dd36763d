"""The state of several knobs that have the same owner: one cell, or the host."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, Final

from ranwatt_agent.node.actuators.actuator import Actuator, RecordedActuator
from ranwatt_agent.node.errors import GivenUp, NotRunning, Refused
from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

FIRST_RETRY_S: Final = 60.0
"""Seconds until the node tries again a knob that it stopped setting. The wait doubles, up to an hour."""
_LONGEST_RETRY_S: Final = 3600.0


class KnobGroup:
    """Sets knobs through their actuators, and tracks the level that each is known to have."""

    def __init__(self, actuators: Iterable[Actuator]) -> None:
        found = list(actuators)
        self.baseline = {knob: each.baseline for each in found for knob in each.knobs}
        self.levels: dict[str, Any] = dict(self.baseline)
        """The level in force of each knob, or ``None`` while it is unknown."""
        # A device with one level may only be held there by another node, which the probe will show.
        self.actuators = [
            each for each in found if len(each.levels()) > 1 or isinstance(each, RecordedActuator)
        ]
        self.given_up: list[Actuator] = []
        self._back_off_s: dict[str, float] = {}
        self._retry_at_s: dict[str, float] = {}
        self.pending_undo: list[Callable[[], None]] = []
        """Undo steps that failed, as for a capped CPU that is offline. Each is tried again every period."""
        self.changed_s = 0.0
        """When a level last changed, in seconds on the monotonic clock."""

    def set(self, actuator: Actuator, level: float) -> None:
        """Set a knob. If that raises anything but :class:`Refused`, the knob's level becomes unknown."""
        before = self.levels[actuator.knob]
        self._record(actuator, None)
        try:
            actuator.set(level)
        except GivenUp as error:
            self._give_up(actuator, error)
            return
        except Refused as error:
            if not (isinstance(error, NotRunning) and level == actuator.baseline):
                self._record(actuator, before)
                raise
        self._record(actuator, level)

    def read_back(self) -> None:
        """Read each device that can be read. A knob that is not at the level that was set becomes unknown."""
        self._retry_undo()
        for actuator in list(self.given_up):
            self._record(actuator, actuator.level_left())
            if time.monotonic() >= self._retry_at_s[actuator.knob]:
                self._resume(actuator)
        for actuator in self.actuators:
            try:
                if actuator.read() not in (None, self.levels[actuator.knob]):
                    self._record(actuator, None)
            except GivenUp as error:
                self._give_up(actuator, error)
            except (RanwattError, OSError):
                self._record(actuator, None)

    def invalidate(self, *, everything: bool = False) -> None:
        """Mark the level of each knob that is off its baseline as unknown, so that it will be set again.

        :param everything: also mark the knobs that are at their baseline, unless they keep an undo record.
        """
        for actuator in self.actuators:
            off_baseline = self.levels[actuator.knob] != actuator.baseline
            if off_baseline or (everything and not isinstance(actuator, RecordedActuator)):
                self._record(actuator, None)

    def drop_refused(self) -> None:
        """Probe each knob, and leave out those that the running stack or the host does not allow."""
        for actuator in self.actuators:
            knob = actuator.knob
            try:
                actuator.probe()
            except Refused as error:
                self._leave_out(actuator, error)
                if isinstance(actuator, RecordedActuator):
                    # The level that it found may be another node's temporary one, and so is no baseline.
                    del self.levels[knob], self.baseline[knob]
                    continue
            if actuator.baseline != self.baseline[knob]:  # The probe has only now found the device.
                self.levels[knob] = self.baseline[knob] = actuator.baseline

    def reset(self) -> None:
        """Tell the actuators that keep an undo record that the watchdog has restored their devices."""
        for actuator in self.given_up:  # A node that stalled in mid-read has seen the watchdog's work.
            if isinstance(actuator, RecordedActuator):
                actuator.forget_interference()
                self._retry_at_s[actuator.knob] = 0.0
        for actuator in self.actuators:
            if isinstance(actuator, RecordedActuator):
                with contextlib.suppress(RanwattError, OSError):
                    actuator.reset()
                    self._record(actuator, actuator.baseline)
        self.changed_s = time.monotonic()

    def _record(self, actuator: Actuator, level: float | None) -> None:
        self.levels |= dict.fromkeys(actuator.knobs, level)

    def _leave_out(self, actuator: Actuator, error: RanwattError) -> None:
        log.warning("%s is left out: %s", actuator.knob, error)
        self.actuators = [other for other in self.actuators if other is not actuator]
        self._record(actuator, actuator.baseline)

    def _give_up(self, actuator: Actuator, error: GivenUp) -> None:
        self._leave_out(actuator, error)
        self.given_up.append(actuator)
        self._back_off(actuator.knob)
        if isinstance(actuator, RecordedActuator):
            self.pending_undo.append(actuator.release)
            self._retry_undo()
        self._record(actuator, actuator.level_left())

    def _back_off(self, knob: str) -> None:
        wait_s = self._back_off_s.get(knob, FIRST_RETRY_S)
        self._retry_at_s[knob] = time.monotonic() + wait_s
        self._back_off_s[knob] = min(2 * wait_s, _LONGEST_RETRY_S)

    def _resume(self, actuator: Actuator) -> None:
        """Try again a knob that the node had stopped setting. A setting that ranwatt left is undone first."""
        restored = not (isinstance(actuator, RecordedActuator) and actuator.release in self.pending_undo)
        with contextlib.suppress(RanwattError, OSError):
            if restored and actuator.resume():
                self.given_up.remove(actuator)
                self.actuators = [*self.actuators, actuator]
                self._record(actuator, actuator.baseline)
                log.info("%s is controlled again", actuator.knob)
                return
        self._back_off(actuator.knob)

    def _retry_undo(self) -> None:
        for undo in list(self.pending_undo):
            with contextlib.suppress(RanwattError, OSError):
                undo()
                self.pending_undo.remove(undo)
