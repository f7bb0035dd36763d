"""What a decision on the full grid costs, against exhaustive UCB in the same run.

Run from the repository's root, on a quiet machine: python -m benchmarks.decisions
"""

import contextlib
import os
import tempfile
import time

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np
import typer

from benchmarks.fleet import Node, in_ms
from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import Contender, make_contender
from ranwatt_sim.suite import suite_cell
from ranwatt_xapp.policy.published.policy import SIGMAS
from ranwatt_xapp.policy.published.search import IndexGrid
from tests.xapp.servers import Served

OBSERVATIONS = 200
CHUNK_ROWS = 2048
WINDOW_PERIODS = 1000


def exhaustive(kind):
    """Return the seconds that scoring every action takes, and the shortfall of the published model's search.

    The shortfall is in the upper confidence bound, as a share of the span from the median action to the best.
    """
    scenario = suite_cell(kind, seed=0)
    policy, cell = make_contender(Contender.PUBLISHED, scenario, scenario.balance), scenario.cell()
    for _ in range(OBSERVATIONS):
        cell.apply(policy.decide().action)
        policy.observe(cell.measure())
    grid = IndexGrid(scenario.setup.actions)
    rows = np.indices(grid.shape).reshape(len(grid.shape), -1).T
    start_s = time.perf_counter()
    (posterior,) = policy.posteriors()
    chunks = (
        posterior.predict(policy.inputs(rows[at : at + CHUNK_ROWS])) for at in range(0, len(rows), CHUNK_ROWS)
    )
    bounds = np.concatenate([mean + SIGMAS * std for mean, std in chunks])
    elapsed_s = time.perf_counter() - start_s
    found = bounds[np.ravel_multi_index(grid.rows([policy.decide().action])[0], grid.shape)]
    return elapsed_s, (bounds.max() - found) / (bounds.max() - np.median(bounds))


def served(periods, *options):
    """Return each period's gRPC round trip in s, the xApp's MB after each 1,000 periods, and its peak MB."""
    with tempfile.TemporaryDirectory() as state, Served("--state", state, *options) as server:
        os.sched_setaffinity(server.process.pid, {min(os.sched_getaffinity(0))})
        with contextlib.closing(Node(scenarios.inelastic_day(0), "cell", server.wait().address)) as node:
            latencies_s, memory_mb = [], []
            for _ in range(periods // WINDOW_PERIODS):
                latencies_s.append([node.period() for _ in range(WINDOW_PERIODS)])
                memory_mb.append(server.memory_mb())
        return np.array(latencies_s), memory_mb, server.memory_mb("VmHWM")


def main(periods: int = typer.Option(20_000, min=2000), kinds: str = "fast,slow,weak,swinging,coupled"):
    cap = "--power-cap-w", scenarios.inelastic_day(0).cap.power_cap_w
    goals = {"save": (), "bp": ("--delta", 0.25), "sbp": cap}
    for name in ("bp", "sbp"):
        latencies_s, _, peak_mb = served(WINDOW_PERIODS, "--model", "published", *goals[name])
        print(f"published {name}, {WINDOW_PERIODS:,} periods: {in_ms(latencies_s)}; {peak_mb:.0f} MB at most")

    times_s, losses = np.array([exhaustive(kind) for kind in kinds.split(",")]).T
    baseline_s = times_s.min()
    print(f"exhaustive UCB over {OBSERVATIONS} observations: {baseline_s:.2f} s at best")
    print(f"the published model's search misses, in % of the bounds' span: {(100 * losses).round(2)}")

    for name, goal in goals.items():
        latencies_s, memory_mb, _ = served(periods, *goal)
        print(f"{name}: {in_ms(latencies_s)}; {baseline_s / np.median(latencies_s):,.0f} times faster")
        for at in (1, len(memory_mb) - 1):
            median_ms = 1000 * np.median(latencies_s[at])
            print(f"  at {(at + 1) * WINDOW_PERIODS:,} periods: {median_ms:.2f} ms, {memory_mb[at]:.0f} MB")


if __name__ == "__main__":
    typer.run(main)
