"""How well the default model learns: each figure beside its target. Exits with 1 if one is missed.

1. bp's regret, against the published model, the best constant action and no control
2. sbp's cap and reward
3. save over a day
4. recovery from a step in load, and from a shift in power
5. regret with bad reports
"""

import argparse
import operator
import os
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import Contender
from ranwatt_sim.compare.measures import measure, periods_to_settle
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.datasets.rows import read_rows
from ranwatt_sim.datasets.trace import MeasuredGrid
from ranwatt_sim.suite import JUDGING_SEEDS, KINDS, suite_cell
from ranwatt_xapp.policy import Save

RELATIONS = {"≤": operator.le, "<": operator.lt, "≥": operator.ge}
FULLY_SERVED = 0.99
STREAMS = Save(speed_share=0)  # These cells carry fixed-rate streams, which have no speed to keep.


class Bench:
    def __init__(self, options):
        self.seeds, self.cache, self.model = options.seeds, options.cache, Contender(options.model)
        self.suite = {kind: [suite_cell(kind, seed) for seed in self.seeds] for kind in options.kinds}
        self.real = None
        if options.trace:
            measurements = MeasuredGrid.of(read_rows(options.trace))
            self.real = [scenarios.replay(measurements, seed) for seed in self.seeds]
        self.clean_regret = {}
        self.missed = 0

    def check(self, name, value, relation, target):
        met = RELATIONS[relation](value, target)
        self.missed += not met
        print(
            f"  {'met   ' if met else 'MISSED'}  {name}: {value:.4g} (target {relation} {target:g})",
            flush=True,
        )

    def regret(self, cell, who):
        return run_trial(cell, cell.balance, who, self.cache).regret.sum()

    def figures(self, cells, goal_of):
        rows = [measure(cell, run_trial(cell, goal_of(cell), self.model, self.cache)) for cell in cells]
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def bp(self):
        """bp: mean regret"""
        contenders = (self.model, Contender.PUBLISHED, Contender.CONSTANT, Contender.NONE, Contender.INFORMED)
        print(f"  {'':17}" + "".join(f"{who:>15}" for who in contenders))

        def regrets(name, cells):
            table = np.array([[self.regret(cell, who) for who in contenders] for cell in cells])
            print(f"  {name:17}" + "".join(f"{mean:15.1f}" for mean in table.mean(axis=0)), flush=True)
            return table

        tables = {kind: regrets(kind, cells) for kind, cells in self.suite.items()}
        self.clean_regret = {kind: table[:, 0] for kind, table in tables.items()}
        every = np.concatenate(list(tables.values()))
        ours, published, constant, *_ = every.mean(axis=0)
        self.check("suite, over the published model's", ours / published, "≤", 0.15)
        self.check("suite, over the best constant's", ours / constant, "≤", 0.6)
        self.check("worst cell, over no control's", (every[:, 0] / every[:, 3]).max(), "≤", 1)
        if self.real:
            ours, published, constant, *_ = regrets("real rows", self.real).mean(axis=0)
            self.check("real rows, over the published model's", ours / published, "≤", 0.5)
            self.check("real rows, over the best constant's", ours / constant, "<", 1)

    def sbp(self):
        """sbp: % of periods over the cap, worst excess in %, and share of the best safe reward at the end"""

        def figures(name, cells):
            table = np.array(list(self.figures(cells, lambda cell: cell.cap).values())).T
            print(
                f"  {name:17}{table[:, 0].mean():8.2f}{table[:, 1].max():8.2f}{table[:, 2].mean():8.3f}",
                flush=True,
            )
            return table

        def check(name, table, reward):
            self.check(f"{name}, % of periods over the cap", table[:, 0].mean(), "≤", 0.5)
            self.check(f"{name}, worst excess in %", table[:, 1].max(), "≤", 3)
            self.check(f"{name}, share of the best safe reward", table[:, 2].mean(), "≥", reward)

        check("suite", np.concatenate([figures(kind, cells) for kind, cells in self.suite.items()]), 0.93)
        if self.real:
            check("real rows", figures("real rows", self.real), 0.77)

    def save(self):
        """save: a day of fixed-rate streams"""
        figures = self.figures([scenarios.inelastic_day(seed) for seed in self.seeds], lambda _: STREAMS)
        print(f"  energy saved, %: {figures['energy_saved_percent'].round(1)}")
        self.check("% of the uncontrolled traffic served", figures["traffic_served_percent"].mean(), "≥", 99)
        self.check("% of the oracle's saving", figures["oracle_saving_reached_percent"].mean(), "≥", 85)

    def recovery(self):
        """recovery: periods until the traffic is served, or the cap is met, ten times running (worst seed)"""
        for make in (scenarios.step, scenarios.admitted_only):
            periods = []
            for cell in map(make, self.seeds):
                episode = run_trial(cell, STREAMS, self.model, self.cache)
                served = (episode.column("served_bps") >= FULLY_SERVED * episode.column("offered_bps")).all(
                    axis=1
                )
                periods.append(periods_to_settle(served[cell.periods // 2 :]))
            self.check(f"tenfold {cell.name} {periods}", max(periods), "≤", 3)
        periods = []
        for cell in map(scenarios.drift, self.seeds):
            power_w = run_trial(cell, cell.cap, self.model, self.cache).column("power_w")
            periods.append(periods_to_settle(power_w[cell.periods // 2 :] <= cell.cap.power_cap_w))
        self.check(f"the cap after a 15 % shift {periods}", max(periods), "≤", 10)

    def bad_reports(self):
        """bp: mean regret with clean reports, and with one in ten corrupted"""
        totals = np.zeros(2)
        for kind, cells in self.suite.items():
            clean = self.clean_regret.get(kind)
            clean = [self.regret(cell, self.model) for cell in cells] if clean is None else clean
            corrupted = (replace(cell, faults=replace(cell.faults, corrupted_share=0.1)) for cell in cells)
            means = np.mean(clean), np.mean([self.regret(cell, self.model) for cell in corrupted])
            print(f"  {kind:17}{means[0]:8.1f}{means[1]:8.1f}", flush=True)
            totals += means
        self.check("rise in %", 100 * (totals[1] / totals[0] - 1), "<", 30)


def seed_range(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("figures", nargs="*", type=int, metavar="N", help="which of 1 to 5 (default: all)")
    parser.add_argument(
        "--seeds", type=seed_range, default=JUDGING_SEEDS, metavar="FIRST-LAST", help="default: 0-4"
    )
    parser.add_argument(
        "--kinds", nargs="+", choices=KINDS, default=list(KINDS), metavar="KIND", help="of the suite"
    )
    parser.add_argument("--trace", type=Path, help="the authors' uplink table, for the figures on real rows")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the published model's runs")
    parser.add_argument("--model", choices=list(Contender), default=Contender.STRUCTURED, metavar="CONTENDER")
    options = parser.parse_args()
    if not set(options.figures) <= {1, 2, 3, 4, 5} or not options.seeds:
        parser.error("the figures are 1 to 5, and the seeds must ascend")
    bench = Bench(options)
    for number, figure in enumerate(
        (bench.bp, bench.sbp, bench.save, bench.recovery, bench.bad_reports), start=1
    ):
        if number in options.figures or not options.figures:
            print(f"{number}. {figure.__doc__}")
            figure()
    if not options.trace:
        print("The figures on real rows need --trace.")
    raise SystemExit(bool(bench.missed))


if __name__ == "__main__":
    main()
