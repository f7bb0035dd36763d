"""The bridge's speed against POT, its growth with the number of snapshots, and its memory.

    python benchmarks/bridge.py [TRAIN.csv]

Without a profile it uses synthetic clouds. Times are CPU seconds on one thread, the best of three. The exit
status is 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["POT_BACKEND_DISABLE_PYTORCH"] = "1"

import argparse
import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from ranwatt_agent.bridge import Snapshots, couple, fit
from ranwatt_agent.models import fit_model
from ranwatt_agent.profiles import read_profile

TOLERANCE = 1e-6
SPEED_TARGETS = {0.1: 2, 0.02: 5}  # ε as a share of the mean cost: times faster than POT
POT_METHODS = ("sinkhorn", "sinkhorn_stabilized", "sinkhorn_log")


def synthetic(runs, snapshots):
    """Return snapshots of three counters, for runs that switch between two phases."""
    rng = np.random.default_rng(0)
    clouds = [
        100 + 3 * (rng.random((runs, 1)) < 0.5 + 0.3 * np.sin(k)) + rng.standard_normal((runs, 3))
        for k in range(snapshots)
    ]
    return Snapshots(np.arange(snapshots) / 100, clouds)


def cpu_s(work, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def marginal_error(plan):
    return max(np.linalg.norm(plan.sum(axis) - 1 / plan.shape[1 - axis]) for axis in (0, 1))


def solve_here(problems):
    return all(
        marginal_error(couple(x, y, e, tolerance=TOLERANCE).plan(x, y)) <= TOLERANCE for x, y, e in problems
    )


def solve_with_pot(problems, method):
    import ot

    with warnings.catch_warnings(action="ignore"):
        plans = (
            ot.sinkhorn(ot.unif(len(x)), ot.unif(len(y)), ot.dist(x, y), e, method, 20_000, TOLERANCE)
            for x, y, e in problems
        )
        return all(marginal_error(plan) <= TOLERANCE for plan in plans)


def speed(snapshots):
    """Yield a line and a verdict for each ε. Each solver is timed from point clouds to checked plans."""
    clouds = [cloud / snapshots.spread for cloud in snapshots.clouds]
    for share, target in SPEED_TARGETS.items():
        problems = [(x, y, share * np.square(x[:, None] - y).sum(axis=2).mean()) for x, y in pairwise(clouds)]
        if not solve_here(problems):
            sys.exit("the solver missed its tolerance")
        ranked = sorted(
            POT_METHODS, key=lambda method: cpu_s(partial(solve_with_pot, problems[:2], method), 2)
        )
        method = next(method for method in ranked if solve_with_pot(problems, method))
        ours, theirs = cpu_s(partial(solve_here, problems)), cpu_s(partial(solve_with_pot, problems, method))
        yield (
            f"epsilon {share} x mean cost: {ours:.3f} s, POT's {method} {theirs:.3f} s: "
            f"{theirs / ours:.1f} times faster (target {target})",
            theirs / ours >= target,
        )


def growth():
    short, long = (cpu_s(partial(fit, synthetic(500, edges + 1))) for edges in (25, 100))
    return (
        f"26 snapshots {short:.2f} s, 101 snapshots {long:.2f} s: {long / short:.1f} times (linear is 4)",
        long / short < 5,
    )


def large_fit():
    start = time.process_time()
    fit(synthetic(5000, 26)).predict(0.125)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    return (
        f"5,000 runs x 26 times: {time.process_time() - start:.0f} s, peak {peak_mb:.0f} MB (target 2000)",
        peak_mb < 2000,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("profile", nargs="?", type=Path, help="a profile of one context")
    parser.add_argument("--quick", action="store_true", help="leave out the fit of 5,000 runs")
    options = parser.parse_args()
    if options.profile:
        snapshots = fit_model(read_profile(options.profile)).select().bridge.snapshots
    else:
        snapshots = synthetic(500, 26)
    results = [*speed(snapshots), growth()]
    if not options.quick:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh_process:
            results.append(fresh_process.submit(large_fit).result())
    for text, met in results:
        print("ok    " if met else "MISSED", text)
    sys.exit(not all(met for _, met in results))


if __name__ == "__main__":
    main()
