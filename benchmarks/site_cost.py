"""Measures what a site's decisions cost, against the same cells with a meter and a policy each.

    python -m benchmarks.site_cost [--cells 3 12] [--periods 300]

The cells are drawn as in benchmarks/population. The cost is the CPU time in `observe` and `decide`. The site
and the separate cells take turns period by period, so that both meet the same load on the machine.
"""

import argparse
import time
from dataclasses import replace

import numpy as np

from benchmarks.population.cell import Cell
from benchmarks.population.judge import ALL
from benchmarks.population.traits import draw
from ranwatt_common.knobs import AWAKE
from ranwatt_common.messages import MAX_WAKE_MS, Site
from ranwatt_xapp.policy import Cap, Save, make_site_policy

CAP_SHARE = 0.9
"""Each cap is this share of the uncontrolled mean power."""


class Run:
    """Some cells on one meter. All but the first may sleep by load, but wake too slowly for that to pay."""

    def __init__(self, traits, goal):
        self.cells, self.cpu_s = [Cell(each) for each in traits], 0.0
        first, *others = setups = [cell.setup for cell in self.cells]
        if goal == "cap":
            usual_w = sum(cell.carry(ALL, cell.baseline)[3].mean() for cell in self.cells)
            self.policy = make_site_policy(setups, Cap(float(CAP_SHARE * usual_w)))
            return
        site = Site("site", first.cell_id, MAX_WAKE_MS)
        sleepers = [
            replace(k, site=site, actions=replace(k.actions, more={**k.actions.more, AWAKE: (0, 1)}))
            for k in others
        ]
        self.policy = make_site_policy([first, *sleepers], Save())

    def step(self):
        started_s = time.process_time()
        decisions = self.policy.decide()
        self.cpu_s += time.process_time() - started_s
        reports = [cell.step(decisions[cell.setup.cell_id].action)[0] for cell in self.cells]
        power_w = sum(report.power_w for report in reports)
        by_id = {
            k.setup.cell_id: replace(each, power_w=power_w)
            for k, each in zip(self.cells, reports, strict=True)
        }
        started_s = time.process_time()
        self.policy.observe(by_id)
        self.cpu_s += time.process_time() - started_s


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cells", nargs="+", type=int, default=[3, 12])
    parser.add_argument("--periods", type=int, default=300)
    parser.add_argument("--first", type=int, default=13000, help="the first cell's seed")
    options = parser.parse_args()
    warm_up = Run([draw(0, "cap", 80)], "cap")  # The first fit of a kernel loads much of torch.
    for _ in range(80):
        warm_up.step()
    print(f"{'goal':6}{'cells':>6}{'site, ms':>10}{'apart, ms':>11}{'ratio':>7}")
    for goal in ("save", "cap", "clocks"):
        for count in options.cells:
            traits = [
                replace(draw(seed, goal, options.periods), meter_periods=1, meter_step_w=0.0)
                for seed in range(options.first, options.first + count)
            ]
            site, apart = Run(traits, goal), [Run([each], goal) for each in traits]
            for _ in range(options.periods):
                for run in (site, *apart):
                    run.step()
            site_ms, apart_ms = np.array([site.cpu_s, sum(k.cpu_s for k in apart)]) * 1000 / options.periods
            print(f"{goal:6}{count:6}{site_ms:10.1f}{apart_ms:11.1f}{site_ms / apart_ms:7.2f}", flush=True)


if __name__ == "__main__":
    main()
