"""Judges a site's power cap on three unlike cells, drawn as in benchmarks/population, on one meter.

    python -m benchmarks.site_cap [--first 13000] [--sites 16] [--periods 1500]

The best joint reward is that of an oracle that knows each period's traffic and channel, and chooses every
cell's TX power and airtimes by brute force. An equal split gives each cell the least that it can always hold,
and a third of the remaining watts. Such an oracle plays it, and so do three learners that each have a
meter. The cap lies from 20 to 80 % of the way from the least that can be held to the uncontrolled draw.
"""

import argparse
from dataclasses import replace

import numpy as np

from benchmarks.population.cell import Cell
from benchmarks.population.judge import ALL, grid, run
from benchmarks.population.traits import draw
from ranwatt_common.messages import Site
from ranwatt_xapp.policy import Cap, make_policy, make_site_policy

STEPS = 400
"""The oracle counts the watts above the cells' least in this many steps, rounded in its own favour."""


def rewards(cell, served_bps):
    """Return Σ log(1 + share served) over the links that have traffic. Periods are on the last axis."""
    return sum(
        np.log1p(np.minimum(served / np.maximum(offered, 1), 1)) * (offered > 0)
        for served, offered in zip(served_bps, cell.offered_bps.T, strict=True)
    )


def choices(cell):
    """Return the power and the reward of every action that keeps all UEs, by action and period."""
    levels = grid(cell, ["tx_power_db", "dl_airtime", "ul_airtime"])
    _, served, _, power_w = cell.carry(ALL, levels)
    reaches = cell.in_reach(ALL, levels["tx_power_db"]) >= cell.in_reach(ALL, 0)
    both = np.broadcast_arrays(np.where(reaches, power_w, np.inf), rewards(cell, served))
    return [each.reshape(-1, cell.traits.periods) for each in both]


def best_joint_reward(options, cap_w, every=10):
    """Return the oracle's reward in one period of `every`, by dynamic programming over the watts."""
    best = []
    for period in range(0, options[0][0].shape[1], every):
        own = [(power_w[:, period], reward[:, period]) for power_w, reward in options]
        step_w = (cap_w - sum(power_w.min() for power_w, _ in own)) / STEPS
        total = np.zeros(STEPS + 1)
        for power_w, reward in own:
            fits = power_w - power_w.min() <= STEPS * step_w
            by_step = np.zeros(STEPS + 1)
            np.maximum.at(by_step, ((power_w[fits] - power_w.min()) / step_w).astype(int), reward[fits])
            rest = np.arange(STEPS + 1)[:, None] - np.arange(STEPS + 1)
            total = np.where(rest >= 0, total[rest] + by_step, 0).max(axis=1)
        best.append(total[-1])
    return np.array(best)


class Meter:
    """A site's one meter, with the habits that were drawn for its first cell."""

    def __init__(self, traits):
        self._traits, self._rng = traits, np.random.default_rng(traits.seed)
        self._powers_w, self._reading_w = [], None

    def read(self, power_w):
        traits = self._traits
        self._powers_w.append(power_w)
        if self._reading_w is None or len(self._powers_w) == traits.meter_periods:
            reading_w = float(np.mean(self._powers_w) * self._rng.normal(1, traits.meter_noise))
            step_w, self._powers_w = traits.meter_step_w, []
            self._reading_w = step_w * round(reading_w / step_w) if step_w else reading_w
        return self._reading_w


def site_policy(cells, goal):
    return make_site_policy([replace(cell.setup, site=Site("site")) for cell in cells], goal)


def run_site(cells, policy, meter, periods):
    """Return the site's true power by period, and the traffic served by cell, link and period."""
    powers_w, served = [], []
    for _ in range(periods):
        decisions = policy.decide()
        reports, truths = zip(
            *(cell.step(decisions[cell.setup.cell_id].action) for cell in cells), strict=True
        )
        powers_w.append(sum(truth["power_w"] for truth in truths))
        served.append([truth["served_bps"] for truth in truths])
        reading_w = meter.read(powers_w[-1])
        policy.observe(
            {
                k.setup.cell_id: replace(each, power_w=reading_w)
                for k, each in zip(cells, reports, strict=True)
            }
        )
    return np.array(powers_w), np.moveaxis(served, 0, -1)


def judge(seed, periods, learners=True):
    traits = [draw(3 * seed + index, "cap", periods) for index in range(3)]
    cells = [Cell(each) for each in traits]
    options = [choices(cell) for cell in cells]
    least_w = [power_w.min(axis=0).max() for power_w, _ in options]
    usual_w = np.quantile(sum(power_w[-1] for power_w, _ in options), 0.9)
    spare_w = max(np.random.default_rng(seed).uniform(0.2, 0.8) * (usual_w - sum(least_w)), sum(least_w) / 50)
    cap_w, caps_w = float(sum(least_w) + spare_w), [float(watts + spare_w / 3) for watts in least_w]
    best = best_joint_reward(options, cap_w).mean()

    power_w, served = run_site(cells, site_policy(cells, Cap(cap_w)), Meter(traits[0]), periods)
    reward = sum(rewards(cell, own) for cell, own in zip(cells, served, strict=True))
    equal = sum(np.where(w <= cap, r, 0).max(axis=0) for (w, r), cap in zip(options, caps_w, strict=True))
    apart = np.full(periods, 0.0 if learners else np.nan)
    for cell, own_w in zip(map(Cell, traits), caps_w, strict=True) if learners else ():
        apart += rewards(cell, run(cell, make_policy(cell.setup, Cap(own_w)), periods)["served_bps"].T)
    return {
        "ranwatt": reward[::10].mean() / best,
        "equal, oracle": equal[::10].mean() / best,
        "equal, learners": apart[::10].mean() / best,
        "over, %": 100 * np.mean(power_w > cap_w),
        "excess, %": 100 * max(power_w.max() / cap_w - 1, 0),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=13000, help="the first site's seed")
    parser.add_argument("--sites", type=int, default=16)
    parser.add_argument("--periods", type=int, default=1500)
    parser.add_argument("--no-learners", action="store_true", help="leave out the three separate learners")
    options, rows = parser.parse_args(), []

    def show(name, values):
        print(f"{name:>8}", *(f"{value:16.3f}" for value in values), flush=True)

    for seed in range(options.first, options.first + options.sites):
        rows.append(judge(seed, options.periods, not options.no_learners))
        if len(rows) == 1:
            print(f"{'site':>8}", *(f"{name:>16}" for name in rows[0]))
        show(seed, rows[-1].values())
    table = np.array([list(row.values()) for row in rows])
    for name, summary in (("mean", np.mean), ("least", np.min), ("most", np.max)):
        show(name, summary(table, axis=0))


if __name__ == "__main__":
    main()
