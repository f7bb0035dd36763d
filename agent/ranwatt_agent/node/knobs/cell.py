"""All the knobs of one cell: its own, and the clocks of its host."""

import contextlib
import logging
import time
from collections.abc import Container, Mapping, Sequence
from typing import Any, Final

from ranwatt_agent.node.actuators.actuator import (
    BUILT_IN,
    Actuator,
    baseline_level,
    checked,
)
from ranwatt_agent.node.actuators.console_line import ConsoleLine
from ranwatt_agent.node.actuators.program import Program
from ranwatt_agent.node.actuators.shaper import Shaper
from ranwatt_agent.node.config import KnobConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import NotRunning, Unreached
from ranwatt_agent.node.knobs.group import KnobGroup
from ranwatt_agent.node.knobs.host import HostKnobs
from ranwatt_agent.node.sleep.methods import sleep_method
from ranwatt_agent.node.sleep.sleeper import Sleeper
from ranwatt_common.actions import KNOBS, MAX_MORE_KNOBS, Action, ActionSpace
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.guard.ordering import in_stages
from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_common.messages import Setup
from ranwatt_common.undo.watchdog import Heartbeat

log = logging.getLogger(__name__)

_IN_FLIGHT_S: Final = 0.01
"""How long to wait between a cap and a lower clock, for the slots scheduled before the cap to finish."""


class Knobs:
    """Finds an actuator for each of a cell's knobs, and sets them in a safe order.

    A knob without an actuator is fixed at its baseline. The constructor changes nothing on the stack or host.

    :param without: built-in knobs to leave out.
    :param first: the knobs of the node's first cell, if this is another. That cell has the host's clocks.
    :raises InputError: naming the config key that asks for what this stack cannot do.
    """

    def __init__(
        self, connections: Connections, without: Container[str] = (), first: "Knobs | None" = None
    ) -> None:
        self.connections, self._config = connections, connections.config
        self._cells: list[Knobs] = first._cells if first else []
        self._index = len(self._cells)
        self._cells.append(self)
        found: list[Actuator] = []
        self._fixed: dict[str, float] = {}
        for knob in dict.fromkeys([*KNOBS, *BUILT_IN, *self._config.knobs]):
            table = self._config.table(knob)
            if any(knob in each.knobs for each in found) or (knob in without and not table.bound):
                continue
            if actuator := _find_actuator(knob, connections):
                found.append(actuator)
            elif knob in KNOBS:
                self._fixed[knob] = baseline_level(knob, table)
        self.cell = KnobGroup(each for each in found if each.knob not in CLOCKS)
        self.host = HostKnobs((each for each in found if each.knob in CLOCKS), self._catch_up_with_watchdog)
        self._clocks = first.host if first else self.host
        """The clocks that answer to this cell's slots."""
        if first:
            self._clocks.await_slots(self._index)
        self.sleeper: Sleeper | None = None
        if (sleep := self._config.sleep) and AWAKE not in without:
            self.sleeper = Sleeper(
                self._config.cell_id,
                sleep_method(connections),
                sleep.expected_wake_ms / 1000,
                self._config.period_ms / 1000,
                self._prepare_wake,
            )
        if len(self.baseline.more) > MAX_MORE_KNOBS:
            raise InputError(f"knobs: a cell may have at most {MAX_MORE_KNOBS} besides {', '.join(KNOBS)}")
        self.space = self._space()
        self.claims_cpus = False
        """Whether to tell the host's other nodes in each period which CPUs this cell's stack runs on."""
        self.heartbeat: Heartbeat | None = None
        """The node's link to its watchdog. Only the first cell has it."""

    @property
    def serving(self) -> bool:
        """Whether the cell is neither asleep nor waking."""
        return self.sleeper is None or self.sleeper.serving

    @property
    def waking(self) -> bool:
        return self.sleeper is not None and self.sleeper.waking

    @property
    def actuators(self) -> list[Actuator]:
        return [*self.cell.actuators, *self.host.actuators]

    @property
    def baseline(self) -> Action:
        awake = {AWAKE: 1} if self.sleeper else {}
        return Action.of(self._fixed | self.cell.baseline | self.host.baseline | awake)

    @property
    def levels(self) -> dict[str, Any]:
        """The level in force of each knob, or ``None`` while it is unknown."""
        awake = {AWAKE: int(self.serving)} if self.sleeper else {}
        return self._fixed | self.cell.levels | self.host.levels | awake

    @property
    def in_force(self) -> Action | None:
        """The action in force, or ``None`` while any knob's level is unknown."""
        levels = self.levels
        return None if None in levels.values() else Action.of(levels)

    @property
    def given_up(self) -> list[str]:
        """The knobs that are no longer set, because their device failed or something else took it over."""
        return [actuator.knob for actuator in (*self.cell.given_up, *self.host.given_up)]

    @property
    def changed_s(self) -> float:
        """When a knob's level last changed, in seconds on the monotonic clock."""
        return max(self.cell.changed_s, self.host.changed_s)

    def declare(self, initial_safe: Sequence[Mapping[str, float]] = ()) -> Setup:
        """Return the cell's Setup for the xApp. ``initial_safe`` lists levels known to keep a power cap."""
        config = self._config
        prbs = config.station.prbs if config.station else None
        dl_bps, ul_bps = config.peaks_bps
        safe = tuple(map(self._safe_action, initial_safe))
        return Setup(
            config.cell_id,
            self.space,
            config.period_ms,
            prbs,
            dl_bps,
            ul_bps,
            self.baseline,
            safe,
            site=config.site,
            nr=config.nr,
        )

    def apply(self, action: Action) -> None:
        """Set each knob whose level in force differs from the action's.

        A cell goes to sleep at its baseline, and stays there until it serves again. So a cap on a device that
        other cells use does not outlast the cell, and returning UEs find it at its full power.

        :raises RanwattError: naming the knobs that failed, after trying all. The error is an
            :class:`Unreached` if none of those settings reached the stack.
        """
        action = Action.of(dict(action.items()))  # The wire does not know which knobs are whole.
        self._catch_up_with_watchdog()
        if action.awake:
            self.wake()
        if not (action.awake and self.serving):
            action = action.with_levels(self.cell.baseline)
        failures: dict[str, Exception] = {}
        capped = False
        actuators = {each.knob: each for each in (*self.host.actuators, *self.cell.actuators)}
        for stage in in_stages({knob: action[knob] for knob in actuators}, self.levels, self.baseline):
            for knob, level in stage.items():
                self._note_progress()
                if level == self.levels[knob]:
                    continue
                try:
                    if knob in CLOCKS:
                        time.sleep(_IN_FLIGHT_S * capped)
                        self.host.set_clock(actuators[knob], level, caps_hold=not failures)
                    else:
                        self.cell.set(actuators[knob], level)
                        self.cell.changed_s, capped = time.monotonic(), True
                except (RanwattError, OSError) as error:
                    failures[knob] = error
        if self.sleeper and not action.awake and failures.keys() <= set(CLOCKS):
            self.sleeper.order(awake=False)
        if failures:
            if self._index:
                self._clocks.keep_clocks()
            unreached = all(isinstance(error, Unreached) for error in failures.values())
            complaint = "; ".join(f"{knob}: {error}" for knob, error in failures.items())
            raise Unreached(complaint) if unreached else RanwattError(complaint)

    def wake(self) -> None:
        """Order the cell to wake if it sleeps, and return at once. Any thread may call this."""
        if self.sleeper:
            self.sleeper.order(awake=True)

    def note_slots(self, peak_share: float | None, late_slots: int | None = None) -> None:
        """Have the host's clocks answer to the cell's latest slots. A sleeping cell need not have any."""
        with self._clocks.lock:
            if self.serving or (peak_share is not None and not self.waking):
                self._clocks.note_slots(peak_share, late_slots, self._index)
            elif not self.waking:
                self._clocks.forget_slots(self._index)
            else:
                self._clocks.await_slots(self._index)

    def note_restart(self) -> None:
        """Take it that the stack has restarted, and so has lost its settings."""
        if self.sleeper and self.sleeper.method.held_by_stack:
            self.wake()
        self.invalidate()

    def announce(self, *, afresh: bool = False) -> None:
        """Tell the host's nodes which CPUs the stack uses, or that its slots count for the site's clocks."""
        if not self.claims_cpus:
            return
        if self.connections.site_stack and self.serving:
            self.connections.site_stack.announce(afresh=afresh)
        if cpus := self.connections.host:
            with self.host.lock, contextlib.suppress(NotRunning, OSError):
                cpus.asleep, cpus.paused = not self.serving, any(each.waking for each in self._cells)
                cpus.claim()

    def read_back(self) -> None:
        """Read each device that can be read. A knob that is not at the level that was set becomes unknown."""
        self._note_progress()
        self._catch_up_with_watchdog()
        self.cell.read_back()
        self.announce()
        with self.host.lock:
            self.host.read_back()

    def invalidate(self, *, everything: bool = False) -> None:
        """Mark the knobs that are off their baseline as unknown, because the stack may have restarted.

        :param everything: also mark the knobs that are at their baseline, unless they keep an undo record.
        """
        self._note_progress()
        self.connections.invalidate()
        self.note_slots(None)  # The radio's caps may be gone, so the clocks must rise.
        self.cell.invalidate(everything=everything)
        self.host.invalidate(everything=everything)

    def drop_refused(self) -> None:
        """Probe each knob, and leave out those that the running stack or the host does not allow."""
        self.cell.drop_refused()
        with self.host.lock:
            self.host.drop_refused()
        self.space = self._space()

    def _space(self) -> ActionSpace:
        more: dict[str, Any] = {knob: (level,) for knob, level in self.baseline.items()}
        more |= {knob: actuator.levels() for actuator in self.actuators for knob in actuator.knobs}
        if self.sleeper:
            more[AWAKE] = (0, 1)
        radio = {knob: more.pop(knob) for knob in KNOBS}
        try:
            return ActionSpace(
                **radio, shared_airtime=any(each.followers for each in self.actuators), more=more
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

    def _prepare_wake(self) -> None:
        self._clocks.await_slots(self._index)

    def _note_progress(self) -> None:
        if heartbeat := self._cells[0].heartbeat:
            heartbeat.note_progress()

    def _catch_up_with_watchdog(self) -> None:
        """If the watchdog restored the baselines while this process was stalled, have each knob set again."""
        with self._clocks.lock:
            if (heartbeat := self._cells[0].heartbeat) and heartbeat.watchdog_acted():
                for each in self._cells:
                    message = "%s: the node was suspended or stuck, and starts again from the baseline"
                    log.warning(message, each._config.cell_id)
                    each.cell.reset()
                    each.host.reset()
                    each.wake()
                    each.invalidate()


def _find_actuator(knob: str, connections: Connections) -> Actuator | None:
    """Return a knob's actuator. A program, console line or shaper in the config wins over a built-in one."""
    table = connections.config.table(knob)
    kinds: list[type[Actuator] | None] = [Program, ConsoleLine, Shaper, BUILT_IN.get(knob)]
    actuator = next(filter(None, (kind.offer(knob, connections) for kind in kinds if kind)), None)
    known = (*KnobConfig.model_fields, *(actuator.keys if actuator else ()))
    for key in table.model_extra or ():
        if key not in known:
            raise InputError(f"knobs.{knob}.{key} is not a setting (these are: {', '.join(known)})")
    if actuator is None and knob in connections.config.knobs and (table.levels or knob not in KNOBS):
        raise InputError(f"knobs.{knob}: this stack has no such knob built in, so give console or program")
    return actuator


def adjustable(space: ActionSpace) -> list[str]:
    """Return the knobs that have more than one level."""
    return [knob for knob, levels in space.items() if len(levels) > 1]
