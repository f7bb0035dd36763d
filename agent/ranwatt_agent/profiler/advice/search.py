"""Runs a campaign that chooses its own allocations, to find the smallest one that meets a deadline."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranwatt_agent.profiler.advice.acquisition import SearchPoint, next_allocation
from ranwatt_agent.profiler.advice.bound import Requirement
from ranwatt_agent.profiler.advice.deadline import Verdict, assess
from ranwatt_agent.profiler.allocation.allocator import plan_writes
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.file import Campaign
from ranwatt_agent.profiler.campaign.host import ProfilingHost
from ranwatt_agent.profiler.campaign.progress import ProgressFile
from ranwatt_agent.profiler.campaign.ranges import SearchTable
from ranwatt_agent.profiler.campaign.sweep import Sweep, gather, run_sweep
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SearchResult:
    sweep: Sweep  #: every context that was profiled
    smallest: Allocation | None  #: the smallest allocation that was proven to meet the deadline
    profiled: int
    settled: bool  #: False if the search stopped while a smaller allocation might still meet the deadline


def requirement_of(search: SearchTable, runs: int) -> Requirement:
    requirement = Requirement(search.deadline_s, search.probability, search.confidence)
    if runs < requirement.runs_needed:
        raise InputError(
            f"a probability of {search.probability} takes runs = {requirement.runs_needed} or more"
        )
    return requirement


def run_search(
    host: ProfilingHost,
    plan: Campaign,
    search: SearchTable,
    sweep: Sweep,
    progress: ProgressFile,
    stop: threading.Event,
    on_progress: Callable[[int], None],
) -> SearchResult:
    """Profile the campaign's named allocations, then search. Runs saved in ``progress`` are reused."""
    requirement, candidates, amounts = requirement_of(search, sweep.runs), search.candidates, search.amounts
    for key, values in amounts.items():  # Refuse an impossible amount now, and not hours into the search.
        for value in values:
            plan_writes(host.machine, candidates[0].model_copy(update={key: value}))
    points = np.array([[getattr(each, key) for key in amounts] for each in candidates], dtype=np.float64)
    begun = {label for label, _ in progress.settled()}
    earlier = [
        row for row, each in enumerate(candidates) if any(c.label in begun for c in plan.searched(each))
    ]
    outcomes: dict[int, SearchPoint] = {}
    run_sweep(host, sweep, progress, stop, on_progress)
    while (
        row := earlier.pop(0) if earlier else next_allocation(points, outcomes, search.deadline_s)
    ) is not None:
        own = replace(sweep, contexts=plan.searched(candidates[row]))
        if len(outcomes) >= search.max_allocations and own.contexts[0].label not in begun:
            break
        new = [context for context in own.contexts if context not in sweep.contexts]
        sweep = replace(sweep, contexts=[*sweep.contexts, *new])
        if new and not stop.is_set():
            before = sweep.total - own.total
            run_sweep(host, own, progress, stop, lambda done: on_progress(before + done))  # noqa: B023
        if stop.is_set():
            break
        profile = gather(host, own, progress)
        timings = {label: Timing.of(runs, whole=True) for label, runs in profile.by_context().items()}
        outcomes[row] = outcome_of(timings, profile.metadata, requirement)
        log.info("%s: %s", candidates[row], "meets" if outcomes[row].meets else "not shown to meet")
    smallest = min((row for row, outcome in outcomes.items() if outcome.meets), default=None)
    return SearchResult(sweep, None if smallest is None else candidates[smallest], len(outcomes), row is None)


def outcome_of(
    timings: Mapping[str, Timing], metadata: Mapping[str, Any], requirement: Requirement
) -> SearchPoint:
    """Judge whether one allocation's runs meet the requirement, by the same test as `recommend`."""
    try:
        (each,) = assess(timings, metadata, requirement)
    except InputError:  # No cycle ended before the runs were stopped.
        return SearchPoint(False, None)
    return SearchPoint(each.verdict is Verdict.MEETS, each.shortest_deadline_s)
