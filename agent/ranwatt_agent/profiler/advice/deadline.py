"""Judges which allocations meet a deadline, from measured cycle times."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Final

import numpy as np

from ranwatt_agent.profiler.advice.bound import RUNS_TO_TEST, OnTimeBound, Requirement
from ranwatt_agent.profiler.advice.interpolation import dominated, time_surfaces
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.labels import ProfiledAllocation, profiled_allocations
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError
from ranwatt_common.text import printable

_WORTH_CONFIRMING: Final = 0.8  # The least predicted chance that profiling an allocation will prove it.


class Verdict(StrEnum):
    MEETS = "meets"
    UNPROVEN = "unproven"  # Enough cycles were on time, but that may have been luck or a quiet host.
    MISSES = "misses"
    TOO_FEW_RUNS = "too few runs"


@dataclass(frozen=True)
class Assessment:
    """The verdict on one allocation, with the figures of the input on which it does worst."""

    name: str
    allocation: Allocation
    verdict: Verdict
    context: str | None  # None if an input was never run under this allocation.
    input: str
    runs: int
    on_time: float | None  # The measured share of cycles that met the deadline.
    lower_bound: float
    slowest_s: float | None  # An unfinished cycle counts with the time that it had taken.
    failed_runs: int  # Runs on any judged input that ended in an error. They are not among ``runs``.
    energy_j: float | None  # The mean energy of a run, over the judged inputs.
    drifting: bool  # Whether the run times failed the test for independence.
    slowdown: float  # The factor by which the bound allows later runs to be slower.
    runs_to_prove: int | None  # An optimistic estimate of the runs in all that would prove the claim.
    shortest_deadline_s: float | None  # The shortest deadline that the runs prove on every judged input.

    def why_unproven(self) -> str:
        """Say why the runs do not prove that the deadline is met, and how many runs would prove it."""
        allowance = f"so later runs are allowed to be {100 * (self.slowdown - 1):.2g} % slower"
        if self.slowdown >= 2:
            allowance = f"so later runs are allowed to take {self.slowdown:.1f} times as long"
        if self.drifting:
            reason = f"its run times drift, {allowance}"
        elif self.runs < RUNS_TO_TEST:
            reason = f"fewer than {RUNS_TO_TEST} runs cannot rule out drift, {allowance}"
        else:
            reason = "its share on time may be luck"
        if self.runs_to_prove is None:
            return f"{reason}. No practical number of such runs would prove it."
        return f"{reason}. Expect to need at least {self.runs_to_prove - self.runs:,} more runs."


@dataclass(frozen=True)
class Advice:
    assessments: list[Assessment]  # Smallest first.
    choice: Assessment | None
    warnings: list[str]  # Why the advice may be too hopeful.
    worth_confirming: Allocation | None  # An unprofiled, smaller allocation that is predicted to do.


def with_cycles(timings: Mapping[str, Timing], metadata: Mapping[str, Any]) -> Mapping[str, Timing]:
    """Return the timings. If the program marks no cycles, each whole run counts as one cycle."""
    if any(each.marked for each in timings.values()):
        return timings
    whole = all(len(each.run_times_s) and np.isfinite(each.run_times_s).all() for each in timings.values())
    if cycles := metadata.get("cycles"):
        raise InputError(f"no cycle was seen with {cycles!r}: check the names, and that those threads ran")
    # `profile` records duration_s, as null if it set no limit.
    if "duration_s" not in metadata and (whole or "perf_events" in metadata):
        raise InputError(
            "the model has no control cycles, and nothing says that its runs ended by themselves; "
            "if none was cut off after a set time, fit again with --whole-runs"
        )
    if not whole:
        raise InputError(
            "the model has neither control cycles nor whole runs: profile a command to its end, give "
            "--function or --spells, or mark them with ranwatt.h (see `include-dir`); and then fit again"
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
    predicted = None if least_energy else _smallest_predicted(assessments, requirement.deadline_s)
    if predicted and meeting and predicted.size >= meeting[0].allocation.size:
        predicted = None
    return Advice(assessments, meeting[0] if meeting else None, caveats(timings, metadata), predicted)


def caveats(timings: Mapping[str, Timing], metadata: Mapping[str, Any]) -> list[str]:
    """Return the reasons why advice from this profile may be too hopeful."""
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
    return warnings


def _smallest_predicted(assessments: list[Assessment], deadline_s: float) -> Allocation | None:
    """Return the smallest unprofiled allocation whose runs would probably prove the deadline."""
    judged = [each for each in assessments if each.verdict is not Verdict.TOO_FEW_RUNS]
    missing = {each.allocation for each in judged if each.verdict is Verdict.MISSES}
    found: list[Allocation] = []
    for surface in time_surfaces((each.allocation, each.shortest_deadline_s or math.inf) for each in judged):
        misses = surface.points[[surface.allocation(point) in missing for point in surface.points]]
        points = surface.grid()
        points = points[~surface.profiled(points) & ~dominated(points, misses)]
        likely = points[surface.predict(points, _WORTH_CONFIRMING) <= deadline_s]
        found += map(surface.allocation, likely[:1])  # The grid is in the order of `Allocation.size`.
    return min(found, key=lambda each: each.size, default=None)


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
    timings, assessments = with_cycles(timings, metadata), []
    for profiled in profiled_allocations(timings, metadata, only_input):
        judged = [_on_input(profiled, name, timings, metadata, requirement) for name in profiled.labels]
        hardest = min(
            judged, key=lambda each: (each.verdict is Verdict.MEETS, each.lower_bound, -(each.slowest_s or 0))
        )
        joules = [each.energy_j for each in judged if each.energy_j is not None]
        deadlines_s = [each.shortest_deadline_s for each in judged if each.shortest_deadline_s]
        assessments.append(
            replace(
                hardest,
                failed_runs=sum(each.failed_runs for each in judged),
                energy_j=sum(joules) / len(joules) if len(joules) == len(judged) else None,
                shortest_deadline_s=max(deadlines_s) if len(deadlines_s) == len(judged) else None,
            )
        )
    return sorted(assessments, key=lambda each: each.allocation.size)


def failures_of(label: str | None, metadata: Mapping[str, Any]) -> tuple[list[int], int]:
    """Return the numbers, from 1, of the runs that timed out, and the count of runs that failed otherwise.

    :param label: names the allocation and input whose runs are meant.
    """
    failures = [each for each in metadata.get("failed_runs", ()) if each["context"] == label]
    timed_out = [each.get("run", 0) for each in failures if each["timed_out"]]
    return timed_out, len(failures) - len(timed_out)


def _on_input(
    profiled: ProfiledAllocation,
    input_name: str,
    timings: Mapping[str, Timing],
    metadata: Mapping[str, Any],
    requirement: Requirement,
) -> Assessment:
    label = profiled.labels[input_name]
    timing = timings[label] if label is not None and label in timings else Timing(np.empty((0, 0)))
    timed_out, crashed = failures_of(label, metadata)
    bound = OnTimeBound(timing, requirement, timed_out)
    shares, lower_bound = bound.shares, bound.lower_bound(requirement.deadline_s)
    if len(shares) < requirement.runs_needed:
        verdict = Verdict.TOO_FEW_RUNS
    elif lower_bound >= requirement.probability:
        verdict = Verdict.MEETS
    else:
        verdict = Verdict.UNPROVEN if shares.mean() >= requirement.probability else Verdict.MISSES
    joules = timing.energy_j[np.isfinite(timing.energy_j)]
    return Assessment(
        name=profiled.name,
        allocation=profiled.allocation,
        verdict=verdict,
        context=label,
        input=input_name,
        runs=len(shares),
        on_time=float(shares.mean()) if len(shares) else None,
        lower_bound=lower_bound,
        slowest_s=float(np.nanmax(np.append(timing.unfinished_s, timing.cycle_times_s), initial=0)) or None,
        failed_runs=crashed,
        energy_j=float(joules.mean()) if len(joules) else None,
        drifting=bound.drifting,
        slowdown=bound.slowdown(),
        runs_to_prove=None if verdict is Verdict.MEETS else bound.runs_to_prove(),
        shortest_deadline_s=bound.shortest_deadline_s(),
    )
