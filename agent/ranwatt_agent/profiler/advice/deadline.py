"""Judges which allocations meet a deadline, from measured cycle times."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv

from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.labels import read_label
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError
from ranwatt_common.text import printable


@dataclass(frozen=True)
class Requirement:
    """The claim to prove: a cycle ends within ``deadline_s`` with at least this probability."""

    deadline_s: float
    probability: float = 0.99
    confidence: float = 0.95

    def __post_init__(self) -> None:
        if not 0 < self.deadline_s < math.inf:
            raise InputError(f"the deadline must be a positive number of seconds, not {self.deadline_s}")
        if not 0 < self.probability < 1:
            raise InputError(
                f"the probability must lie between 0 and 1, such as 0.99, not {self.probability}"
            )
        if not 0.5 <= self.confidence < 1:
            raise InputError(f"the confidence must be from 0.5 to below 1, not {self.confidence}")

    @property
    def runs_needed(self) -> int:
        """The fewest runs that can prove the claim: n runs without a miss prove (1 − confidence)^(1/n)."""
        return math.ceil(math.log1p(-self.confidence) / math.log(self.probability))


def lower_bound(shares: NDArray[np.float64], confidence: float) -> float:
    """Return a lower confidence bound on the chance that a cycle is on time.

    ``shares`` holds each run's share of cycles on time. A run's cycles are slow together, so only the
    n runs are independent trials. With k = Σ shares, this is Clopper and Pearson's bound,

        the (1 − confidence) quantile of Beta(k, n − k + 1),

    which is exact if a run's cycles all hit or all miss, and cautious if they do not.
    """
    on_time = float(shares.sum())
    return float(betaincinv(on_time, len(shares) - on_time + 1, 1 - confidence)) if on_time else 0.0


class Verdict(StrEnum):
    MEETS = "meets"
    UNPROVEN = "unproven"  # Enough cycles were on time, but that may have been luck.
    MISSES = "misses"
    TOO_FEW_RUNS = "too few runs"


@dataclass(frozen=True)
class Assessment:
    """The verdict on one allocation, with the figures of the input on which it does worst."""

    name: str
    allocation: Allocation
    verdict: Verdict
    context: str | None  # None if an input was never run under it.
    input: str
    runs: int
    on_time: float | None
    lower_bound: float
    slowest_s: float | None  # An unfinished cycle counts with the time that it had taken.
    failed_runs: int  # On any input that was judged. They ended in an error, and are not among the runs.
    energy_j: float | None  # Of a run: the mean over those inputs.


@dataclass(frozen=True)
class Advice:
    assessments: list[Assessment]  # Smallest first.
    choice: Assessment | None
    warnings: list[str]  # Why the advice may be too hopeful.


def with_cycles(timings: Mapping[str, Timing], metadata: Mapping[str, Any]) -> Mapping[str, Timing]:
    """Return the timings, with each whole run as one cycle if the workload shows no others."""
    if any(each.marked for each in timings.values()):
        return timings
    whole = all(len(each.run_times_s) and np.isfinite(each.run_times_s).all() for each in timings.values())
    if cycles := metadata.get("cycles"):
        raise InputError(f"no cycle was seen with {cycles!r}: check the names, and that those threads ran")
    if not whole:
        raise InputError(
            "the model has neither control cycles nor whole runs: profile a command to its end, give "
            "--function or --spells, or mark them with ranwatt.h (see `include-dir`); and then fit again"
        )
    if "duration_s" not in metadata:  # `profile` records it, as null if it set no limit.
        raise InputError(
            "the model has no control cycles, and nothing says that its runs ended by themselves; "
            "if none was cut off after a set time, fit again with --whole-runs"
        )
    return {label: replace(each, cycle_times_s=each.run_times_s[:, None]) for label, each in timings.items()}


def advise(
    timings: Mapping[str, Timing],
    metadata: Mapping[str, Any],
    requirement: Requirement,
    only_input: str | None = None,
    *,
    least_energy: bool = False,
) -> Advice:
    """Choose the smallest allocation, or the one with the least energy, of those that `assess` passes."""
    assessments = assess(timings, metadata, requirement, only_input)
    if all(each.verdict is Verdict.TOO_FEW_RUNS for each in assessments):
        best = max(assessments, key=lambda each: each.runs)
        runs, which = best.runs, f" of input {printable(best.input)}" if best.input else ""
        most = math.floor((1 - requirement.confidence) ** (1 / runs) * 1e4) / 1e4 if runs else 0
        raise InputError(
            f"a probability of {requirement.probability} takes {requirement.runs_needed} runs a context "
            f"to show with {requirement.confidence:.0%} confidence; "
            f"{runs} runs{which} can show {most} at most"
        )
    meeting = [each for each in assessments if each.verdict is Verdict.MEETS]
    if least_energy:
        if unknown := [each.name for each in meeting if each.energy_j is None]:
            raise InputError(
                f"the energy of {printable(unknown[0])} was not measured: profile where RAPL is readable"
            )
        meeting.sort(key=lambda each: each.energy_j or 0)
    warnings = []
    if failed := [run for run in metadata.get("failed_runs", ()) if not run["timed_out"]]:
        warnings.append(
            f"{len(failed)} runs failed (the first: {failed[0].get('reason')!r}) and are not judged; "
            "if being late makes a run fail, this advice is too hopeful"
        )
    if metadata.get("duration_s") and not all(len(each.unfinished_s) for each in timings.values()):
        warnings.append(
            "this model cannot show a cycle that was unfinished when its run was stopped: fit again"
        )
    return Advice(assessments, meeting[0] if meeting else None, warnings)


def assess(
    timings: Mapping[str, Timing],
    metadata: Mapping[str, Any],
    requirement: Requirement,
    only_input: str | None = None,
) -> list[Assessment]:
    """Assess each allocation on every input, or on ``only_input``. The smallest comes first.

    :param timings: by context.
    :param metadata: the profile's. Its runs that timed out count as missing every deadline, and an input
        whose runs all failed is still one to be met.
    """
    timings = with_cycles(timings, metadata)
    failures = metadata.get("failed_runs", ())
    timed_out = [failure["context"] for failure in failures if failure["timed_out"]]
    crashed = [failure["context"] for failure in failures if not failure["timed_out"]]
    tried = dict.fromkeys([*timings, *(failure["context"] for failure in failures)])
    conditions = {label: read_label(label, metadata) for label in tried}
    inputs = list(dict.fromkeys(each.input for each in conditions.values()))
    if only_input is not None and only_input not in inputs:
        known = printable(", ".join(inputs)) or "none"
        raise InputError(f"there is no input {only_input!r}; the profile has: {known}")
    labels: dict[tuple[str, str], str] = {}
    for label, each in conditions.items():
        if (first := labels.setdefault((each.name, each.input), label)) != label:
            raise InputError(f"contexts {first!r} and {label!r} mean the same; give their runs one label")

    def on_input(name: str, allocation: Allocation, input_name: str) -> Assessment:
        label = labels.get((name, input_name))
        timing = timings[label] if label is not None and label in timings else Timing(np.empty((0, 0)))
        shares = np.append(timing.shares_on_time(requirement.deadline_s), np.zeros(timed_out.count(label)))
        on_time, bound = (
            float(shares.mean()) if len(shares) else None,
            lower_bound(shares, requirement.confidence),
        )
        if len(shares) < requirement.runs_needed:
            verdict = Verdict.TOO_FEW_RUNS
        elif bound >= requirement.probability:
            verdict = Verdict.MEETS
        else:
            verdict = Verdict.UNPROVEN if shares.mean() >= requirement.probability else Verdict.MISSES
        slowest_s = float(np.nanmax(np.append(timing.unfinished_s, timing.cycle_times_s), initial=0)) or None
        joules = timing.energy_j[np.isfinite(timing.energy_j)]
        return Assessment(
            name,
            allocation,
            verdict,
            label,
            input_name,
            len(shares),
            on_time,
            bound,
            slowest_s,
            crashed.count(label),
            float(joules.mean()) if len(joules) else None,
        )

    assessments = []
    for name, allocation in {each.name: each.allocation for each in conditions.values()}.items():
        judged = [
            on_input(name, allocation, each) for each in (inputs if only_input is None else [only_input])
        ]
        hardest = min(
            judged, key=lambda each: (each.verdict is Verdict.MEETS, each.lower_bound, -(each.slowest_s or 0))
        )
        joules = [each.energy_j for each in judged if each.energy_j is not None]
        energy_j = sum(joules) / len(joules) if len(joules) == len(judged) else None
        assessments.append(
            replace(hardest, failed_runs=sum(each.failed_runs for each in judged), energy_j=energy_j)
        )
    return sorted(assessments, key=lambda each: each.allocation.size)
