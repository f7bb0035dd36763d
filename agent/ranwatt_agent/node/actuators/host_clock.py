"""``cpu_mhz`` and ``uncore_mhz``, which a ``[host]`` table turns on."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Final, Self

from ranwatt_agent.clocks import Clock, ClockError, NoSuchClock, cpu_clock, uncore_clock, undo
from ranwatt_agent.clocks.levels import thinned
from ranwatt_agent.counters.machine import Machine, format_cpus
from ranwatt_agent.node.actuators.actuator import RecordedActuator, built_in
from ranwatt_agent.node.config import ActuationConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.errors import GivenUp, NotRunning, Refused
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.node.stack_process import stack_cpus
from ranwatt_common.actions import MAX_LEVELS_PER_KNOB
from ranwatt_common.errors import InputError

log = logging.getLogger(__name__)

FINDERS: Final = {"cpu_mhz": cpu_clock, "uncore_mhz": uncore_clock}


@built_in(*FINDERS)
class HostClock(RecordedActuator):
    """A stack pins its threads only as it starts. So the clock is found again, and taken, once it reports."""

    def __init__(self, knob: str, config: ActuationConfig, machine: Machine) -> None:
        self.knob, self._config, self._machine = knob, config, machine
        self._keep: Callable[[Mapping[str, Any]], None] | None = None
        self._elsewhere: str | None = None
        try:
            self._adopt(stack_cpus(config))
        except NotRunning as error:
            self._elsewhere = str(error)
            self._adopt(machine.online_cpus())

    def _adopt(self, cpus: frozenset[int]) -> None:
        clock: Clock = FINDERS[self.knob](self._machine, cpus)
        table, real = self._config.table(self.knob), clock.levels()
        if table.baseline is not None:
            raise InputError(f"knobs.{self.knob}: its baseline is the clock as it was found, so leave it out")
        for level in set(table.levels or ()).difference(real):
            offered = ", ".join(f"{one:g}" for one in real)
            raise InputError(f"knobs.{self.knob}: this host has no level {level:g}, but {offered}")
        super().__init__(self.knob, table, thinned(real, MAX_LEVELS_PER_KNOB), real[-1])
        self._clock, self._cpus = clock, cpus

    @classmethod
    def offer(cls, knob: str, connections: Connections) -> Self | None:
        config = connections.config
        if not (config.host and config.station) or knob not in (config.host.clocks or FINDERS):
            return None
        try:
            return cls(knob, config, Machine(config.host.root))
        except NoSuchClock as error:
            log.info("%s is left out: %s", knob, error)
            return None

    def take(self, keep: Callable[[Mapping[str, Any]], None]) -> None:
        self._keep = keep

    def probe(self) -> None:
        assert self._keep
        keep, root = self._keep, str(self._machine.root)
        try:
            self._adopt(stack_cpus(self._config))
            self._clock.take(lambda record: keep({"root": root, **record}))
        except ClockError as error:
            raise Refused(str(error)) from None

    def set(self, level: float) -> None:
        try:
            self._clock.set(level)
        except ClockError as error:
            raise GivenUp(str(error)) from None

    def read(self) -> None:
        """Every file is compared with what was written, which says more than one level can."""
        try:
            self._clock.check()
        except ClockError as error:
            raise GivenUp(str(error)) from None

    def release(self) -> None:
        self._clock.release()

    @staticmethod
    def undo(record: Mapping[str, Any]) -> None:
        undo(Machine(Path(record["root"])), {"boot_id": record["boot_id"], "files_khz": record["files_khz"]})

    def check(self) -> Iterator[Finding]:
        levels, files = self.levels(), [domain.cap_file for domain in self._clock.domains]
        if self._elsewhere:
            yield Finding(self.knob, False, self._elsewhere, "Start the stack, or give host.cpus.")
        elif not all(os.access(self._machine.root / file, os.W_OK) for file in files):
            remedy = "Run as root, or install deploy/systemd/60-ranwatt-clocks.conf in /etc/tmpfiles.d."
            yield Finding(self.knob, False, f"this user may not write /{files[0]}", remedy)
        else:
            span = f"{len(levels)} levels from {levels[0]:g} to {levels[-1]:g} MHz"
            yield Finding(self.knob, True, f"{span}, for a stack on CPUs {format_cpus(self._cpus)}")
