"""Sets the knobs ``cpu_mhz`` and ``uncore_mhz``, which a ``[host]`` table in the config turns on."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Final, Self, cast

from ranwatt_agent.linux.clocks.clock import Clock, Interfered
from ranwatt_agent.linux.clocks.cpufreq import cpu_clock
from ranwatt_agent.linux.clocks.domain import ClockError, NoSuchClock
from ranwatt_agent.linux.clocks.levels import thinned
from ranwatt_agent.linux.clocks.restore import Offline, UndoRecord, undo
from ranwatt_agent.linux.clocks.uncore import uncore_clock
from ranwatt_agent.linux.machine import Machine, format_cpus
from ranwatt_agent.node.actuators.actuator import RecordedActuator, built_in
from ranwatt_agent.node.config import ActuationConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import GivenUp, NotRunning, Postponed, Refused
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.node.local_stack.cpus import StackCpus
from ranwatt_common.actions import MAX_LEVELS_PER_KNOB
from ranwatt_common.errors import InputError

log = logging.getLogger(__name__)

FINDERS: Final = {"cpu_mhz": cpu_clock, "uncore_mhz": uncore_clock}


@built_in(*FINDERS)
class HostClock(RecordedActuator):
    """Caps the core or uncore frequency of the CPUs on which the stack runs.

    A stack pins its threads only as it starts. So its CPUs are looked up again, and their clock is taken
    over, once the stack reports and whenever it moves to other CPUs.
    """

    def __init__(self, knob: str, config: ActuationConfig, stack: StackCpus) -> None:
        self.knob, self._config, self._stack, self._machine = knob, config, stack, stack.machine
        self._keep: Callable[[Mapping[str, Any]], None] | None = None
        self._elsewhere: str | None = None
        self._owned = False
        self._overruled = False
        """Whether something else wants the clock higher than ranwatt's cap, or the CPUs ignore that cap."""
        try:
            self._adopt(stack.cpus())
        except NotRunning as error:
            self._elsewhere = str(error)
            self._adopt(stack.machine.online_cpus())

    def _adopt(self, cpus: frozenset[int]) -> None:
        clock: Clock = FINDERS[self.knob](self._machine, cpus)
        table, real = self._config.table(self.knob), clock.levels()
        if table.baseline is not None:
            raise InputError(f"knobs.{self.knob}: its baseline is the clock as it was found, so leave it out")
        for level in set(table.levels or ()).difference(real):
            offered = ", ".join(f"{one:g}" for one in real)
            raise InputError(f"knobs.{self.knob}: this host has no level {level:g}, but {offered}")
        super().__init__(self.knob, table, thinned(real, MAX_LEVELS_PER_KNOB), real[-1])
        self._clock, self._cpus, self._online = clock, cpus, self._machine.online_cpus()

    @classmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        config = connections.config
        if not (config.host and connections.host) or knob not in (config.host.clocks or FINDERS):
            return None
        try:
            return cls(knob, config, connections.host)
        except NoSuchClock as error:
            log.info("%s is left out: %s", knob, error)
            return None

    def take(self, keep: Callable[[Mapping[str, Any]], None]) -> None:
        self._keep = keep

    def probe(self) -> None:
        self._stack.invalidate()
        try:
            cpus = self._stack.claim()
            self._refuse_if_shared(FINDERS[self.knob](self._machine, cpus))
            self._adopt(cpus)
            self._own_clock()
        except ClockError as error:
            raise Refused(str(error)) from None

    def set(self, level: float) -> None:
        try:
            self._clock.set(level)
        except ClockError as error:
            raise self._given_up(error) from None

    def read(self) -> float | None:
        """Check that the clock's limits are as set. Return the baseline level if the stack has moved CPUs.

        The stack's new CPUs are not capped yet. Otherwise the result is ``None``, and the last level stands.
        """
        try:
            self._clock.check()
            if not self._owned:
                return None
            moved = self._follow_stack()
            self._refuse_if_shared(self._clock)
        except ClockError as error:
            raise self._given_up(error) from None
        return self.baseline if moved else None

    def level_left(self) -> float | None:
        level = self._clock.read() or None
        if level and level < self.baseline:  # Heat or a program has set a limit, and may lift it again.
            self._overruled = False
        return level

    def resume(self) -> bool:
        """Take the clock over again, unless another limit, another stack or another program is in the way."""
        if self._overruled:
            return False
        self._cpus, self._online = self._stack.claim(), self._machine.online_cpus()
        self._take_clock_of_stack()
        return True

    def reset(self) -> None:
        self._clock.reset()

    def forget_interference(self) -> None:
        self._overruled = False

    def release(self) -> None:
        self._clock.release()

    @staticmethod
    def undo(record: Mapping[str, Any]) -> None:
        try:
            undo(Machine(Path(record["root"])), cast(UndoRecord, record))
        except Offline as error:
            rest_khz = {path: record["files_khz"][path] for path in error.files}
            raise Postponed(str(error), {**record, "files_khz": rest_khz}) from None

    def _given_up(self, error: ClockError) -> GivenUp:
        self._overruled = isinstance(error, Interfered)
        return GivenUp(str(error))

    def _own_clock(self) -> None:
        assert self._keep
        keep, root = self._keep, str(self._machine.root)
        self._clock.take(lambda record: keep({"root": root, **record}))
        self._owned = True

    def _refuse_if_shared(self, clock: Clock) -> None:
        if reason := self._stack.neighbour(clock.cpus):
            raise ClockError(reason)

    def _follow_stack(self) -> bool:
        """Restore the CPUs that the stack has left, take over its new CPUs, and return whether it moved."""
        place = self._stack.cpus(), self._machine.online_cpus()
        if place == (self._cpus, self._online):
            return False
        self._cpus, self._online = place
        if FINDERS[self.knob](self._machine, self._cpus).domains == self._clock.domains:
            return False
        self._clock.release()
        self._take_clock_of_stack()
        log.info("%s follows the stack, which runs on CPUs %s", self.knob, format_cpus(self._cpus))
        return True

    def _take_clock_of_stack(self) -> None:
        self._clock, cpus = FINDERS[self.knob](self._machine, self._cpus), format_cpus(self._cpus)
        if self._clock.levels()[-1] != self.baseline or not set(self.levels()) <= set(self._clock.levels()):
            raise ClockError(f"the stack now runs on CPUs {cpus}, which have other levels: restart the node")
        self._refuse_if_shared(self._clock)
        self._own_clock()

    def check(self) -> Iterator[Finding]:
        levels, files = self.levels(), [domain.cap_file for domain in self._clock.domains]
        if self._elsewhere:
            yield Finding(self.knob, False, self._elsewhere, "Start the stack, or give host.cpus.")
        elif not all(os.access(self._machine.root / file, os.W_OK) for file in files):
            remedy = "Run as root, or install deploy/systemd/60-ranwatt-clocks.conf in /etc/tmpfiles.d."
            yield Finding(self.knob, False, f"this user may not write /{files[0]}", remedy)
        elif reason := self._stack.neighbour(self._clock.cpus):
            remedy = "Give each stack cores of its own, and leave a clock that they share out of host.clocks."
            yield Finding(self.knob, False, reason, remedy)
        else:
            span = f"{len(levels)} levels from {levels[0]:g} to {levels[-1]:g} MHz"
            yield Finding(self.knob, True, f"{span}, for a stack on CPUs {format_cpus(self._cpus)}")
