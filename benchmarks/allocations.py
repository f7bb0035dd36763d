"""How well unprofiled allocations are predicted, and how soon a campaign finds the smallest.

python benchmarks/allocations.py              distributions on the simulated host, against the nearest profile
python benchmarks/allocations.py TABLE...     searches replayed on tables that hold a whole grid
"""

import itertools
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from ranwatt_agent.models import fit_model, reports
from ranwatt_agent.models.held_out import HeldOut
from ranwatt_agent.models.validation import validate_context
from ranwatt_agent.profiler.advice.acquisition import SearchPoint, next_allocation
from ranwatt_agent.profiler.campaign.labels import read_label
from ranwatt_agent.profiles import Profile, Run, read_profiles
from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.workload import EVENTS, Resources, Workload

RUNS, HELD_OUT_RUNS, MAX_ALLOCATIONS, DEADLINES = 60, 100, 30, 50


def simulate(allocations: list[tuple[int, int]], runs: int, rng: np.random.Generator) -> Profile:
    made = []
    for (ways, mibps), number in itertools.product(allocations, range(runs)):
        time_s, counts, cycles_s = Workload(1).simulate(Resources(ways * Hardware.way_mib, mibps), 0.01, rng)
        made.append(Run(str(number), time_s, counts, f"cache_ways={ways},memguard_mibps={mibps}", cycles_s))
    return Profile(EVENTS, made, {"interval_s": 0.01})


def distributions() -> None:
    rng = np.random.default_rng(0)

    def scattered(count: int) -> list[tuple[int, int]]:
        return [(round(16 ** rng.random()), round(400 * 5 ** rng.random())) for _ in range(count)]

    corners = list(itertools.product((1, 16), (400, 2000)))
    grid = list(itertools.product((1, 3, 6, 16), (400, 700, 1200, 2000)))
    holdout = simulate(scattered(20), HELD_OUT_RUNS, rng)
    for name, design in (("a 4 × 4 grid", grid), ("4 corners and 12 scattered", corners + scattered(12))):
        training = simulate(design, RUNS, rng)
        single = replace(training, runs=training.runs[::RUNS])
        for profile, runs in ((training, RUNS), (single, 1)):
            model = fit_model(profile)
            scored = [validate_context(model, holdout, context) for context in holdout.by_context()]
            report = reports.describe_held_out([each for each in scored if isinstance(each, HeldOut)])
            ours, nearest = (each["w2"]["mean"] for each in report["predictors"].values())
            print(f"{name}, {runs} runs each: W2 is {ours / nearest:.2f} of the nearest allocation's")
            print(reports.held_out_text(report), end="\n\n")


def replay(paths: list[Path]) -> None:
    """Replay the search for the smallest allocation, with each allocation's median time from the tables."""
    profile = read_profiles(paths)
    rows = sorted(
        (read_label(label, profile.metadata).allocation.size, np.median([run.time_s[-1] for run in runs]))
        for label, runs in profile.by_context().items()
    )
    points, times_s = (np.array(column) for column in zip(*rows, strict=True))
    points = points[:, np.isfinite(points).all(axis=0)]
    steps = np.column_stack([np.unique(column, return_inverse=True)[1] for column in points.T])
    levels = (np.arange(DEADLINES) + 0.5) / DEADLINES
    for name, deadlines_s in (
        ("evenly spaced from the fastest to the slowest", times_s.min() + levels * np.ptp(times_s)),
        ("at evenly spaced quantiles of the times", np.quantile(times_s, levels)),
    ):
        counts, near, late = [], 0, 0
        for deadline_s in deadlines_s:
            seen: dict[int, SearchPoint] = {}
            while (
                len(seen) < MAX_ALLOCATIONS and (row := next_allocation(points, seen, deadline_s)) is not None
            ):
                seen[row] = SearchPoint(times_s[row] <= deadline_s, times_s[row])
            counts.append(len(seen))
            if (named := min((row for row in seen if seen[row].meets), default=None)) is not None:
                near += np.abs(steps[named] - steps[np.argmax(times_s <= deadline_s)]).max() <= 1
                late += times_s[named] > deadline_s
        print(
            f"{DEADLINES} deadlines {name}: {near} within one step of the smallest, {late} missed; "
            f"{np.mean(counts):.1f} of {len(points)} profiled on average, and {max(counts)} at most"
        )


if __name__ == "__main__":
    if sys.argv[1:]:
        replay([Path(name) for name in sys.argv[1:]])
    else:
        distributions()
