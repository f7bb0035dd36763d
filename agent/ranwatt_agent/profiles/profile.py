"""A profile in memory."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray


def context_key(label: str) -> frozenset[str]:
    """Normalise a label such as ``cache_ways=4,input=a``, ignoring case, spaces and the keys' order."""
    return frozenset("".join(unicodedata.normalize("NFKC", label).casefold().split()).split(","))


def numbered_order(names: Sequence[str]) -> list[int]:
    """Return the indices that sort names such as run1, run2, run10 by number. Other names keep their order.

    The test for drift needs runs in the order in which they ran, and a shell lists run10 before run2.
    """
    parts = [re.split(r"([0-9]{1,18})", name) for name in names]
    if len({tuple(each[::2]) for each in parts}) > 1:
        return list(range(len(names)))
    return sorted(range(len(names)), key=lambda index: list(map(int, parts[index][1::2])))


@dataclass(frozen=True, eq=False)
class Run:
    """One execution of a workload. Times are seconds since it started."""

    name: str  #: unique within its context
    time_s: NDArray[np.float64]  #: n, rising: when each sample was really taken
    counts: NDArray[np.float64]  #: n × counters, each since the previous sample; NaN where missing
    context: str = ""  #: a label for its conditions, such as an allocation and an input
    #: k × 2: each control cycle's start and end, by the workload's own clock
    cycles_s: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 2)))
    #: n: the share of each interval that the counters were on the PMU; below 1 the counts are estimates
    running_ratio: NDArray[np.float64] | None = None
    energy_j: float = np.nan  #: of the host's CPU packages and DRAM while it ran; NaN if not measured
    #: how long a cycle had been under way at the end: 0 if none was, and NaN if that is unknown
    unfinished_s: float = np.nan
    stopped: bool = False  #: whether it was cut off at a set duration, and did not end by itself

    @property
    def cycle_times_s(self) -> NDArray[np.float64]:
        """The duration of each control cycle, in seconds."""
        return self.cycles_s[:, 1] - self.cycles_s[:, 0]

    def limited_to(self, duration_s: float | None) -> "Run":
        """Return a copy of the run, with ``stopped`` set if the run lasted the whole ``duration_s``."""
        return replace(self, stopped=bool(duration_s and self.time_s[-1] >= duration_s - 1e-9))


@dataclass(frozen=True, eq=False)
class Profile:
    """The runs of one program, all with the same counters, and the conditions that they were measured in."""

    counters: tuple[str, ...]
    runs: Sequence[Run]
    #: Anything that JSON can hold: the CPU, event codes and so on. ``interval_s`` is the sampling interval.
    metadata: Mapping[str, Any] = field(default_factory=dict)

    def by_context(self) -> dict[str, list[Run]]:
        """Return the runs by their label, which names an allocation and an input, in order of appearance."""
        groups: dict[str, list[Run]] = {}
        for run in self.runs:
            groups.setdefault(run.context, []).append(run)
        return groups

    def only(self, context: str) -> "Profile":
        """Return a profile with only the runs, and the failed runs, of one allocation and input."""
        metadata = dict(self.metadata)
        if "failed_runs" in metadata:
            metadata["failed_runs"] = [run for run in metadata["failed_runs"] if run["context"] == context]
        return Profile(self.counters, self.by_context()[context], metadata)
