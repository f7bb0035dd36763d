"""The host that a command works on."""

from dataclasses import dataclass, field
from pathlib import Path

from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.profiler.allocation.undo import HostJournal
from ranwatt_agent.profiler.counters.sampler import PerfRunner, Runner


@dataclass(frozen=True)
class ProfilingHost:
    """A kernel, a way to run workloads on it, and a place to record what must be undone."""

    machine: Machine
    journal_folder: Path
    runner: Runner = field(default_factory=PerfRunner)
    synthetic: bool = False  # Whether its counts are made up; every profile says so.

    @property
    def journal(self) -> HostJournal:
        return HostJournal(self.machine, self.journal_folder)
