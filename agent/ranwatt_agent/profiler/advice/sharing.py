"""Splits a host's cache ways and memory bandwidth among several programs.

    minimise Σ_i cost_i(w_i, b_i)   subject to   Σ_i w_i ≤ ways,   Σ_i n_i b_i ≤ bandwidth

Program i gets w_i ways, and a MemGuard budget of b_i on each of its n_i CPUs. Its cost is its mean run time,
or, if it has a deadline, 0 where it meets that and infinite elsewhere. Dynamic programming over the programs
solves this exactly. Among equal costs, the split that leaves the most cache, and then bandwidth, wins.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.linux.machine import parse_cpus
from ranwatt_agent.profiler.advice.bound import Requirement
from ranwatt_agent.profiler.advice.deadline import Verdict, assess, failures_of
from ranwatt_agent.profiler.advice.interpolation import TimeSurface, levels_between, time_surfaces
from ranwatt_agent.profiler.allocation.spec import Allocation
from ranwatt_agent.profiler.campaign.labels import ProfiledAllocation, profiled_allocations
from ranwatt_agent.profiles.timing import Timing
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.text import printable

MAX_CELLS: Final = 20_000  # Of ways × bandwidth steps. The work grows as its square.
_EXACT_CELLS: Final = 200_000  # Of ways × bandwidth units. Past this, the unit is made coarser.


class ShareBasis(StrEnum):
    """Whether a program's time under its share of the host is proven, measured or only predicted."""

    PROVEN = "proven"  # The allocation was profiled, and its runs prove the deadline.
    MEASURED = "measured"  # The allocation was profiled. With a deadline, it has too few runs for a proof.
    PREDICTED = "predicted"  # The allocation was not profiled.


@dataclass(frozen=True)
class Share:
    """The cache ways and memory bandwidth that one program gets, and its time with them."""

    allocation: Allocation
    time_s: float  #: the shortest deadline that the program meets if it has a deadline, or else its mean time
    basis: ShareBasis


class SharingProgram:
    """A program's times over its profiled allocations, and the deadline that it must meet, if any.

    :param timings: by context, with the profile's ``metadata``.
    :param shared: the resources to split: ``cache_ways``, ``memguard_mibps`` or both.
    """

    def __init__(
        self,
        name: str,
        timings: Mapping[str, Timing],
        metadata: Mapping[str, Any],
        shared: Sequence[str],
        requirement: Requirement | None = None,
    ) -> None:
        self.name, self.timings, self.metadata, self.requirement = name, timings, metadata, requirement
        self._shared, self._unproven = shared, set[Allocation]()
        #: whether the mean time is that of a cycle, because not every run was timed to its end
        self.by_cycle = not all(
            0 < len(each.durations_s(cycles=False)) == len(each.run_times_s) for each in timings.values()
        )
        try:
            self._surface = self._fit(self._deadlines_s(requirement) if requirement else self._means_s())
        except InputError as error:
            raise InputError(f"{printable(name)}: {error}") from None
        self.cpus = self._surface.cpus
        self.cpu_count = len(parse_cpus(self.cpus)) if self.cpus else 1

    def options(self, step_mibps: int | None) -> tuple[Array, Array]:
        """Return the allocations in the profiled ranges, as rows of (ways, MiB/s), and the time under each.

        A resource that is not shared appears as 0, and is taken to be at its largest profiled amount.
        Without a step, the budgets are the profiled ones and round ones between them.
        """
        ways, budgets = (self._levels(resource) for resource in ("cache_ways", "memguard_mibps"))
        if step_mibps and "memguard_mibps" in self._shared:
            low, high = budgets[0], budgets[-1]
            budgets = range(math.ceil(low / step_mibps) * step_mibps, high + 1, step_mibps)
            if not 1 <= len(ways) * len(budgets) <= MAX_CELLS:
                raise InputError(
                    f"{printable(self.name)} was profiled from {low} to {high} MiB/s, which holds "
                    f"{len(budgets):,} multiples of {step_mibps}: give another --step-mibps, or none"
                )
        rows = np.array(list(itertools.product(ways, budgets)), dtype=np.float64)
        level = self.requirement.confidence if self.requirement else 0.5
        return rows, self._surface.predict(self._points(rows), level)

    def share(self, row: Array, time_s: float) -> Share:
        """Return the program's share of cache and bandwidth, for one of the rows that `options` gave."""
        point = self._points(row[None])
        basis = ShareBasis.MEASURED if self._surface.profiled(point)[0] else ShareBasis.PREDICTED
        proven = self.requirement and self._surface.allocation(point[0]) not in self._unproven
        ways, mibps = (int(amount) or None for amount in row)
        allocation = Allocation.described(cpus=self.cpus, cache_ways=ways, memguard_mibps=mibps)
        return Share(
            allocation, time_s, ShareBasis.PROVEN if proven and basis is ShareBasis.MEASURED else basis
        )

    def _levels(self, resource: str) -> Sequence[int]:
        if resource not in self._shared:
            return [0]
        profiled = self._surface.points[:, self._surface.resources.index(resource)]
        return levels_between(resource, profiled.astype(int).tolist())

    def _points(self, rows: Array) -> Array:
        points = np.tile(self._surface.points.max(axis=0), (len(rows), 1))
        for resource, amounts in zip(("cache_ways", "memguard_mibps"), rows.T, strict=True):
            if resource in self._shared:
                points[:, self._surface.resources.index(resource)] = amounts
        return points

    def _fit(self, times_s: list[tuple[Allocation, float]]) -> TimeSurface:
        surfaces = [each for each in time_surfaces(times_s) if set(self._shared) <= set(each.resources)]
        if not times_s:
            raise InputError(
                "the model has no cycles or whole runs; if no run was cut off, fit again with --whole-runs"
            )
        if not surfaces:
            raise InputError(
                f"no profiled allocation limits {' and '.join(self._shared)}: "
                "profile such allocations, or split only what every model was profiled over"
            )
        return max(surfaces, key=lambda each: len(each.points))

    def _deadlines_s(self, requirement: Requirement) -> list[tuple[Allocation, float]]:
        """Return the shortest deadline that each allocation proves, or its slowest time if runs are few."""
        profiled = {each.name: each for each in profiled_allocations(self.timings, self.metadata)}
        times_s = []
        for each in assess(self.timings, self.metadata, requirement):
            if each.verdict is not Verdict.TOO_FEW_RUNS:
                times_s.append((each.allocation, each.shortest_deadline_s or math.inf))
            elif (slowest_s := self._over_inputs(profiled[each.name], self._slowest_s, np.max)) is not None:
                times_s.append((each.allocation, slowest_s))
                self._unproven.add(each.allocation)
        return times_s

    def _means_s(self) -> list[tuple[Allocation, float]]:
        """Return each allocation's mean run time, or its mean cycle time if any run was stopped early."""

        def mean_s(timing: Timing) -> float:
            return float(times_s.mean()) if len(times_s := timing.durations_s(cycles=self.by_cycle)) else 0.0

        profiled = profiled_allocations(self.timings, self.metadata)
        return [(each.allocation, s) for each in profiled if (s := self._over_inputs(each, mean_s, np.mean))]

    def _slowest_s(self, timing: Timing) -> float:
        marked = any(each.marked for each in self.timings.values())
        return float(np.append(timing.durations_s(cycles=marked), timing.unfinished_s).max(initial=0))

    def _over_inputs(
        self, profiled: ProfiledAllocation, time_s: Callable[[Timing], float], combine: Callable[..., Any]
    ) -> float | None:
        """Combine an allocation's times on all inputs into one time, in seconds.

        The result is infinite if a run timed out, and None if some input has no time.
        """
        labels = profiled.labels.values()
        if any(failures_of(label, self.metadata)[0] for label in labels):
            return math.inf
        times_s = [
            time_s(self.timings[key]) if key is not None and key in self.timings else 0.0 for key in labels
        ]
        return float(combine(times_s)) if all(times_s) else None


def best_split(
    programs: Sequence[SharingProgram], ways: int, mibps: int, step_mibps: int | None
) -> list[Share]:
    """Return each program's share of the ways and MiB/s. A total of 0 stands for a resource not shared.

    Raises:
        RanwattError: if no split fits. The message says what each program needs.
    """
    _check_comparable([program for program in programs if not program.requirement])
    options = [program.options(step_mibps) for program in programs]
    demands = [rows * [1, each.cpu_count] for each, (rows, _) in zip(programs, options, strict=True)]
    unit_mibps = step_mibps or _unit_mibps(
        [each[:, 1] for each in demands], mibps, _EXACT_CELLS // (ways + 1)
    )
    units = [np.ceil(each / [1, unit_mibps]).astype(np.intp) for each in demands]
    shape = (ways + 1, min(mibps // unit_mibps, sum(int(each[:, 1].max()) for each in units)) + 1)
    if step_mibps and math.prod(shape) > MAX_CELLS:
        raise InputError(f"ways × bandwidth steps may be at most {MAX_CELLS:,}: raise --step-mibps")
    # The least cost of the programs so far, by the exact amounts that they use.
    cost = np.full(shape, np.inf)
    cost[0, 0] = 0
    stages = []
    for program, (rows, times_s), uses in zip(programs, options, units, strict=True):
        own = np.where(_usable(program, times_s), 0 if program.requirement else times_s, np.inf)
        before, cost, chosen = cost, np.full(shape, np.inf), np.zeros(shape, np.intp)
        for option in np.flatnonzero(np.isfinite(own) & (uses < shape).all(axis=1)):
            w, b = uses[option]
            total = before[: shape[0] - w, : shape[1] - b] + own[option]
            better = total < cost[w:, b:]
            cost[w:, b:][better], chosen[w:, b:][better] = total[better], option
        stages.append((program, rows, times_s, uses, chosen))
    if not np.isfinite(cost.min()):
        totals = _in_words(ways, mibps)
        needs = (_needs(program, *own) for program, own in zip(programs, options, strict=True))
        raise RanwattError("\n".join([f"no split of {totals} fits these programs:", *needs]))
    left, shares = np.array(np.unravel_index(cost.argmin(), shape)), []
    for program, rows, times_s, uses, chosen in reversed(stages):
        option = chosen[tuple(left)]
        shares.append(program.share(rows[option], float(times_s[option])))
        left -= uses[option]
    return shares[::-1]


def _unit_mibps(demands_mibps: Sequence[Array], total_mibps: int, most_units: int) -> int:
    """Return the unit in which bandwidth is counted: the demands' common divisor, unless that is too fine."""
    common = int(np.gcd.reduce(np.concatenate(demands_mibps).astype(int)))
    usable_mibps = min(total_mibps, sum(each.max() for each in demands_mibps))
    return common * math.ceil(usable_mibps / common / most_units) if common else 1


def _check_comparable(programs: Sequence[SharingProgram]) -> None:
    """Refuse to add cycle times to run times: a program with short cycles would get next to nothing."""
    if len(names := {each.by_cycle: printable(each.name) for each in programs}) > 1:
        raise InputError(
            f"{names[True]} is timed by its cycles and {names[False]} by whole runs, and summing the two "
            f"would starve the first: give {names[True]} a --deadline"
        )


def _usable(program: SharingProgram, times_s: Array) -> NDArray[np.bool_]:
    return times_s <= program.requirement.deadline_s if program.requirement else np.isfinite(times_s)


def _needs(program: SharingProgram, rows: Array, times_s: Array) -> str:
    """Say what a program needs at least: its option with the least cache, and with the least bandwidth."""
    name, requirement = printable(program.name), program.requirement
    usable = (rows[_usable(program, times_s)] * [1, program.cpu_count]).astype(int).tolist()
    if not usable:
        if requirement and np.isfinite(times_s.min()):
            return f"{name} cannot meet {requirement.deadline_s:g} s; at best it meets {times_s.min():.4g} s"
        return f"{name} has runs that timed out under every allocation"
    corners = dict.fromkeys(
        _in_words(*each) for each in (min(usable), min(usable, key=lambda row: row[::-1]))
    )
    reason = f"to meet {requirement.deadline_s:g} s" if requirement else "to stay in its profiled range"
    return f"{name} needs {', or '.join(corners)}, {reason}"


def _in_words(ways: int, mibps: int) -> str:
    return " and ".join([f"{ways} way{'s' * (ways > 1)}"] * bool(ways) + [f"{mibps} MiB/s"] * bool(mibps))
