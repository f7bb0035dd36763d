"""A cell's knobs: finds their actuators, sets them one by one, and knows what is really in force."""

import contextlib
import logging
import time
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Final

from ranwatt_agent.node.actuators.actuator import (
    BUILT_IN,
    Actuator,
    RecordedActuator,
    baseline_level,
    checked,
)
from ranwatt_agent.node.actuators.console_line import ConsoleLine
from ranwatt_agent.node.actuators.program import Program
from ranwatt_agent.node.actuators.shaper import Shaper
from ranwatt_agent.node.config import KnobConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.deadline_guard import Reflex
from ranwatt_agent.node.errors import GivenUp, NotRunning, Refused, Unreached
from ranwatt_common.actions import KNOBS, MAX_MORE_KNOBS, Action, ActionSpace
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.guard.ordering import in_stages
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Setup
from ranwatt_common.undo.watchdog import Heartbeat

log = logging.getLogger(__name__)

_IN_FLIGHT_S: Final = 0.01
"""Slots that were scheduled before a cap are still being worked on for a few milliseconds."""


class Knobs:
    """A knob without an actuator is fixed at its baseline. Making this touches nothing.

    :param without: built-in knobs to leave out.
    :raises InputError: naming the key that asks for what this stack cannot do.
    """

    def __init__(self, connections: Connections, without: Container[str] = ()) -> None:
        config = self._config = connections.config
        found: list[Actuator] = []
        baseline: dict[str, float] = {}
        for knob in dict.fromkeys([*KNOBS, *BUILT_IN, *config.knobs]):
            if knob in baseline or (knob in without and not config.table(knob).bound):
                continue
            if actuator := _find_actuator(knob, connections):
                found.append(actuator)
                baseline |= dict.fromkeys(actuator.knobs, actuator.baseline)
            elif knob in KNOBS:
                baseline[knob] = baseline_level(knob, config.table(knob))
        if len(baseline) > len(KNOBS) + MAX_MORE_KNOBS:
            raise InputError(f"knobs: a cell may have at most {MAX_MORE_KNOBS} besides {', '.join(KNOBS)}")
        self.baseline = Action.of(baseline)
        # A device with one level may only be held there by another node, which the probe will show.
        self.actuators = [
            each for each in found if len(each.levels()) > 1 or isinstance(each, RecordedActuator)
        ]
        self.space = self._space()
        self._levels: dict[str, Any] = baseline
        """``None`` while unknown."""
        self.changed_s = 0.0
        """When a level last changed, on the monotonic clock."""
        self.reflex = Reflex(self._raise_clocks, self._any_clock_lowered)
        self._given_up: list[Actuator] = []
        self.pending_undo: list[Callable[[], None]] = []
        """Each is tried every period until it works, as for an offline CPU that will return with our cap."""
        self.heartbeat: Heartbeat | None = None
        self._connections = connections
        connections.on_restart = self.forget

    @property
    def given_up(self) -> list[str]:
        return [actuator.knob for actuator in self._given_up]

    @property
    def in_force(self) -> Action | None:
        return None if None in self._levels.values() else Action.of(self._levels)

    def level(self, knob: str) -> float | None:
        """Return one knob's level in force, or ``None`` while that is unknown."""
        level: float | None = self._levels[knob]
        return level

    def declare(self, initial_safe: Sequence[Mapping[str, float]] = ()) -> Setup:
        config = self._config
        prbs = config.station.prbs if config.station else None
        dl_bps, ul_bps = config.peaks_bps
        safe = tuple(map(self._safe_action, initial_safe))
        return Setup(config.cell_id, self.space, config.period_ms, prbs, dl_bps, ul_bps, self.baseline, safe)

    def apply(self, action: Action) -> None:
        """Set the knobs that differ.

        :raises RanwattError: naming those that failed, after trying all; :class:`Unreached` if each was.
        """
        action = Action.of(dict(action.items()))  # The wire does not know which knobs are whole.
        self._catch_up_with_watchdog()
        failures: dict[str, Exception] = {}
        capped = False
        actuators = {actuator.knob: actuator for actuator in self.actuators}
        stages = in_stages({knob: action[knob] for knob in actuators}, self._levels, self.baseline)
        for actuator in (actuators[knob] for stage in stages for knob in stage):
            self._note_progress()
            if (level := action[actuator.knob]) != self._levels[actuator.knob]:
                try:
                    if actuator.knob in CLOCKS:
                        time.sleep(_IN_FLIGHT_S * capped)
                        self._set_clock(actuator, level, caps_hold=not failures)
                    else:
                        self._set(actuator, level)
                        self.changed_s, capped = time.monotonic(), True
                except (RanwattError, OSError) as error:
                    failures[actuator.knob] = error
        if failures:
            unreached = all(isinstance(error, Unreached) for error in failures.values())
            complaint = "; ".join(f"{knob}: {error}" for knob, error in failures.items())
            raise Unreached(complaint) if unreached else RanwattError(complaint)

    def read_back(self) -> None:
        """Ask the devices that can be asked. One that is not where it was put has an unknown level."""
        self._note_progress()
        self._catch_up_with_watchdog()
        self._retry_undo()
        for actuator in self._given_up:
            self._levels |= dict.fromkeys(actuator.knobs, actuator.level_left())
        for actuator in self.actuators:
            with contextlib.suppress(RanwattError, OSError), self._exclusive(actuator):
                try:
                    if actuator.read() in (None, self._levels[actuator.knob]):
                        continue
                except GivenUp as error:
                    self._give_up(actuator, error)
                    continue
            self._levels |= dict.fromkeys(actuator.knobs)

    def forget(self, *, everything: bool = False) -> None:
        """The stack may have restarted, so a knob that was off its baseline may or may not still be."""
        self._note_progress()
        self._connections.forget()
        self.reflex.note(None)  # Its caps may be gone.
        for actuator in self.actuators:
            off_baseline = self._levels[actuator.knob] != actuator.baseline
            if off_baseline or (everything and not isinstance(actuator, RecordedActuator)):
                self._levels |= dict.fromkeys(actuator.knobs)

    def drop_refused(self) -> None:
        """Fix the knobs that the running stack does not allow."""
        for actuator in self.actuators:
            with self._exclusive(actuator):
                try:
                    actuator.probe()
                except Refused as error:
                    self._leave_out(actuator, error)
                    if isinstance(actuator, RecordedActuator):
                        # What it found may be another node's passing level, and so is no baseline.
                        del self._levels[actuator.knob]
                        self.baseline = Action.of({knob: self.baseline[knob] for knob in self._levels})
                        continue
                if actuator.baseline != self.baseline[actuator.knob]:  # It has only now found its device.
                    self._levels[actuator.knob] = actuator.baseline
                    self.baseline = self.baseline.with_levels({actuator.knob: actuator.baseline})
        self.space = self._space()

    def _space(self) -> ActionSpace:
        more: dict[str, Any] = {knob: (level,) for knob, level in self.baseline.items()}
        more |= {knob: actuator.levels() for actuator in self.actuators for knob in actuator.knobs}
        five = {knob: more.pop(knob) for knob in KNOBS}
        try:
            return ActionSpace(
                **five, shared_airtime=any(each.followers for each in self.actuators), more=more
            )
        except InputError as error:
            raise InputError(f"knobs.{error}") from None

    def _safe_action(self, given: Mapping[str, float]) -> Action:
        levels = {knob: checked(knob, level) for knob, level in given.items()}
        tied = {knob: levels[leader] for knob, leader in self.space.tied.items() if leader in levels}
        action = self.baseline.with_levels(tied | levels)
        if action not in self.space:
            raise InputError(f"initial_safe: {levels} is not among the levels of the knobs")
        return action

    def _set(self, actuator: Actuator, level: float) -> None:
        before = {knob: self._levels[knob] for knob in actuator.knobs}
        self._levels |= dict.fromkeys(actuator.knobs)
        try:
            actuator.set(level)
        except GivenUp as error:
            self._give_up(actuator, error)
            return
        except Refused as error:
            if not (isinstance(error, NotRunning) and level == actuator.baseline):
                self._levels |= before
                raise
        self._levels |= dict.fromkeys(actuator.knobs, level)

    def _exclusive(self, actuator: Actuator) -> contextlib.AbstractContextManager[object]:
        """The reflex shares the clocks, and must never wait for another knob."""
        return self.reflex.lock if actuator.knob in CLOCKS else contextlib.nullcontext()

    def _set_clock(self, actuator: Actuator, level: float, *, caps_hold: bool) -> None:
        """A clock falls only with slack in sight, and under the caps that it was chosen for."""
        with self.reflex.lock:
            now = self._levels[actuator.knob]
            if not (caps_hold and self.reflex.allows_lowering):
                level = max(level, now or actuator.baseline)
            if level != now and actuator in self.actuators:
                self._set(actuator, level)
                self.changed_s = time.monotonic()

    def _any_clock_lowered(self) -> bool:
        return any(self._levels[each.knob] != each.baseline for each in self.actuators if each.knob in CLOCKS)

    def _raise_clocks(self) -> dict[str, float]:
        self._catch_up_with_watchdog()
        lowered = {}
        for actuator in self.actuators:
            if actuator.knob in CLOCKS and 0 < (self._levels[actuator.knob] or 0) < actuator.baseline:
                lowered[actuator.knob] = self._levels[actuator.knob]
                try:
                    self._set(actuator, actuator.baseline)
                except (RanwattError, OSError) as error:
                    self._levels[actuator.knob] = None  # The next action sets it again.
                    log.warning("%s could not be raised: %s", actuator.knob, error)
        return lowered

    def _give_up(self, actuator: Actuator, error: GivenUp) -> None:
        self._leave_out(actuator, error)
        self._given_up.append(actuator)
        if isinstance(actuator, RecordedActuator):
            self.pending_undo.append(actuator.release)
            self._retry_undo()
        self._levels |= dict.fromkeys(actuator.knobs, actuator.level_left())

    def _retry_undo(self) -> None:
        with self.reflex.lock:
            for undo in list(self.pending_undo):
                with contextlib.suppress(RanwattError, OSError):
                    undo()
                    self.pending_undo.remove(undo)

    def _note_progress(self) -> None:
        if self.heartbeat:
            self.heartbeat.note_progress()

    def _catch_up_with_watchdog(self) -> None:
        """After a stall the watchdog has restored the baseline, so each setting has to be made again."""
        with self.reflex.lock:
            if not (self.heartbeat and self.heartbeat.watchdog_acted()):
                return
            log.warning(
                "%s: the node was suspended or stuck, and starts again from the baseline",
                self._config.cell_id,
            )
            for actuator in self.actuators:
                if isinstance(actuator, RecordedActuator):
                    with contextlib.suppress(RanwattError, OSError):
                        actuator.reset()
                        self._levels |= dict.fromkeys(actuator.knobs, actuator.baseline)
            self.changed_s = time.monotonic()
            self.forget()

    def _leave_out(self, actuator: Actuator, error: RanwattError) -> None:
        log.warning("%s is left out: %s", actuator.knob, error)
        self.actuators = [other for other in self.actuators if other is not actuator]
        self._levels |= dict.fromkeys(actuator.knobs, actuator.baseline)


def _find_actuator(knob: str, connections: Connections) -> Actuator | None:
    """What the user has bound comes before what is built in."""
    table = connections.config.table(knob)
    kinds: list[type[Actuator] | None] = [Program, ConsoleLine, Shaper, BUILT_IN.get(knob)]
    actuator = next(filter(None, (kind.offer(knob, connections) for kind in kinds if kind)), None)
    known = (*KnobConfig.model_fields, *(actuator.keys if actuator else ()))
    for key in table.model_extra or ():
        if key not in known:
            raise InputError(f"knobs.{knob}.{key} is not a setting (these are: {', '.join(known)})")
    if actuator is None and knob in connections.config.knobs and (table.levels or knob not in KNOBS):
        raise InputError(f"knobs.{knob}: this stack cannot set it, so give console or program")
    return actuator


def adjustable(space: ActionSpace) -> list[str]:
    """Return the knobs that have more than one level."""
    return [knob for knob, levels in space.items() if len(levels) > 1]
