"""The real or simulated host that the profiler works on."""

from dataclasses import dataclass, field
from pathlib import Path

from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.profiler.allocation.undo import HostJournal
from ranwatt_agent.profiler.counters.sampler import PerfRunner, Runner

NOT_SIMULATED = "the simulated host cannot time a running process; use `ranwatt-agent`"


@dataclass(frozen=True)
class ProfilingHost:
    """A kernel interface, a runner of programs, and the folder that holds the undo journal."""

    machine: Machine
    journal_folder: Path
    runner: Runner = field(default_factory=PerfRunner)
    synthetic: bool = False  # Whether the counts are simulated. Each profile records this.

    @property
    def journal(self) -> HostJournal:
        return HostJournal(self.machine, self.journal_folder)
