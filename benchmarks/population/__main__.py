"""Judges the default learner and a plain feedback rule on drawn cells. Exits with 1 if a target is missed.

Run from the repository's root: python -m benchmarks.population
"""

import argparse
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from benchmarks.learning import RELATIONS, seed_range
from benchmarks.population.feedback import Feedback
from benchmarks.population.judge import JUDGES
from benchmarks.population.traits import draw, draw_nr
from ranwatt_xapp.policy import make_policy

POLICIES = {"learner": make_policy, "feedback": Feedback}
CARRIERS = {"lte": draw, "nr": draw_nr}


def worst_tenth(values):
    """Return the mean of the lowest tenth."""
    return np.sort(values)[: -(-len(values) // 10)].mean()


# Each row: the words, the cell's figure, how the cells' figures combine, and the target.
FIGURES = {
    "save": (
        ("share of the best safe constant's saving, mean", "share", np.mean, "≥", 0.85),
        ("the same, worst tenth", "share", worst_tenth, "≥", 0.7),
        ("speed kept in the worst 150 periods of any cell", "speed", np.min, "≥", 0.86),
        ("UDP traffic carried, worst cell", "udp", np.min, "≥", 0.99),
        ("power saved, mean", "saved", np.mean, "≥", 0),
        ("power saved, best cell", "saved", np.max, "≥", 0),
    ),
    "cap": (
        ("share of the oracle's traffic, mean", "share", np.mean, "≥", 0.9),
        ("the same, worst tenth", "share", worst_tenth, "≥", 0.8),
        ("periods over the cap, all cells", "over", np.mean, "≤", 0.005),
        ("periods over the cap, worst cell", "over", np.max, "≤", 0.02),
        ("greatest excess", "excess", np.max, "≤", 0.03),
        ("UEs dropped", "dropped", np.sum, "≤", 0),
        ("periods of traffic that a restart costs, worst cell", "restart", np.max, "≤", 1),
    ),
    "clocks": (
        ("share of the best safe constant's saving, mean", "share", np.mean, "≥", 0.8),
        ("the same, worst tenth", "share", worst_tenth, "≥", 0),
        ("periods made late, all cells", "late", np.mean, "≤", 0.001),
        ("periods that a first upload makes late, worst cell", "upload", np.max, "≤", 1),
        ("speed kept in the worst 150 periods of any cell", "speed", np.min, "≥", 0.86),
        ("power saved, mean", "saved", np.mean, "≥", 0),
        ("power saved, worst tenth", "saved", worst_tenth, "≥", 0),
    ),
}


def judge(carrier, goal, policy, periods, seed):
    return JUDGES[goal](CARRIERS[carrier](seed, goal, periods), POLICIES[policy])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--goals", nargs="+", choices=FIGURES, default=list(FIGURES))
    parser.add_argument("--carrier", choices=CARRIERS, default="lte")
    parser.add_argument("--seeds", type=seed_range, default=range(27000, 27060), metavar="FIRST-LAST")
    parser.add_argument("--periods", type=int, default=2000)
    parser.add_argument("--cells", action="store_true", help="print each cell's figures too")
    options, missed = parser.parse_args(), False
    with ProcessPoolExecutor() as pool:
        for goal in options.goals:
            rows = {
                policy: list(
                    pool.map(partial(judge, options.carrier, goal, policy, options.periods), options.seeds)
                )
                for policy in POLICIES
            }
            for seed, row in zip(options.seeds, rows["learner"] if options.cells else (), strict=False):
                print(seed, *(f"{name} {value:.4f}" for name, value in row.items()), sep="  ")
            print(f"{goal:56}{'learner':>9}{'feedback':>9}  target")
            for words, name, combine, relation, target in FIGURES[goal]:
                columns = (np.array([row[name] for row in each], float) for each in rows.values())
                ours, rule = (combine(values[~np.isnan(values)]) for values in columns)
                met = RELATIONS[relation](ours, target) and (name != "share" or ours > rule)
                missed |= not met
                print(
                    f"  {words:54}{ours:9.4f}{rule:9.4f}  {relation} {target:g}{'' if met else '  MISSED'}",
                    flush=True,
                )
    raise SystemExit(missed)


if __name__ == "__main__":
    main()
