"""The run times, cycle times and energy under one allocation and input, from which deadlines are judged."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.profiles.profile import Run


def are_whole_runs(metadata: Mapping[str, Any]) -> bool:
    """Return whether a profile's last samples may be taken as the ends of its runs.

    perf's files look the same whether the program ended or perf was stopped, so the user must declare it.
    """
    return "perf_events" not in metadata or "duration_s" in metadata


@dataclass(frozen=True, eq=False)
class Timing:
    """Each run's times and energy under one allocation and input. Version 1 has only ``cycle_times_s``."""

    cycle_times_s: NDArray[np.float64]  #: runs × cycles, padded with NaN
    #: runs; NaN for one that was stopped, or of which the table holds only snapshots
    run_times_s: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    #: runs: the least time for which a cycle had been under way when the run was stopped; otherwise 0
    unfinished_s: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    energy_j: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))  #: runs; NaN if not measured
    #: the median time from one cycle's start to the next; infinite if no run has two cycles
    period_s: float = np.inf

    @classmethod
    def of(cls, runs: Sequence[Run], *, whole: bool) -> Self:
        """Collect the runs' timing. ``whole`` means that each run was sampled from its start to its end.

        A marked cycle is seen only when it ends. So a stopped run is taken to have an unfinished cycle if it
        had marked none for longer than the longest pause between cycles in any run.
        """
        times_s = np.full((len(runs), max(len(run.cycles_s) for run in runs)), np.nan)
        for row, run in zip(times_s, runs, strict=True):
            row[: len(run.cycles_s)] = run.cycle_times_s
        ends_s = [np.maximum.accumulate(np.append(0, run.cycles_s[:, 1])) for run in runs]
        pauses_s = [run.cycles_s[:, 0] - ends[:-1] for run, ends in zip(runs, ends_s, strict=True)]
        # Start-up time counts as a pause only for a run that has had no cycle yet.
        any_s = np.concatenate(pauses_s).max(initial=0)
        between_s = np.concatenate([each[1:] for each in pauses_s]).max(initial=0)
        pause_s = np.array(
            [between_s if len(run.cycles_s) and times_s.shape[1] > 1 else any_s for run in runs]
        )
        silent_s = np.array([run.time_s[-1] - ends[-1] for run, ends in zip(runs, ends_s, strict=True)])
        stopped = np.array([run.stopped for run in runs])
        known_s = np.array([run.unfinished_s for run in runs])
        periods_s = np.concatenate([np.diff(np.sort(run.cycles_s[:, 0])) for run in runs])
        return cls(
            times_s,
            np.where(whole & ~stopped, [run.time_s[-1] for run in runs], np.nan),
            np.where(np.isnan(known_s), stopped * np.maximum(silent_s - pause_s, 0), known_s),
            np.array([run.energy_j for run in runs]),
            float(np.median(periods_s[periods_s > 0])) if periods_s.any() else np.inf,
        )

    @property
    def marked(self) -> bool:
        return bool(np.isfinite(self.cycle_times_s).any())

    def durations_s(self, *, cycles: bool) -> NDArray[np.float64]:
        """Return the times of all finished cycles, or of all runs that ended by themselves."""
        times_s = self.cycle_times_s if cycles else self.run_times_s
        return times_s[np.isfinite(times_s)]

    def quantile_by_run_s(self, level: float) -> NDArray[np.float64]:
        """Return a quantile of the cycle times within each run that has finished cycles."""
        cycles = np.isfinite(self.cycle_times_s).sum(axis=1)
        rows = np.flatnonzero(cycles)
        ranks = np.ceil(level * cycles[rows]).astype(np.intp) - 1
        return np.asarray(np.sort(self.cycle_times_s, axis=1)[rows, ranks])

    def shares_on_time(self, deadline_s: float) -> NDArray[np.float64]:
        """Return, for each run that has cycles, the share of its cycles that met the deadline.

        An unfinished cycle that is already late is a miss, and so is each cycle that it has held up.
        """
        cycles = np.isfinite(self.cycle_times_s).sum(axis=1)
        if len(self.unfinished_s):
            cycles = cycles + (self.unfinished_s > deadline_s) * np.maximum(
                self.unfinished_s // self.period_s, 1
            )
        return np.asarray((self.cycle_times_s <= deadline_s).sum(axis=1)[cycles > 0] / cycles[cycles > 0])
