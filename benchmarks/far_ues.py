"""Judges a power cap on cells of benchmarks/population whose weakest UE is moved to 1 to 9 dB of SNR.

    python -m benchmarks.far_ues [--first 50800] [--cells 400]

Three cells in four are NR cells, and the traffic is steady. Four in five are left with TX power as their only
knob. The cap is ordered after 30 periods under the default goal.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

from benchmarks.population.cell import Cell
from benchmarks.population.judge import cap_and_oracle, run
from benchmarks.population.traits import REACH_SNR_DB, draw, draw_nr
from ranwatt_xapp.policy import Cap, Save, make_policy

UNCAPPED_PERIODS, SETTLING_PERIODS, JUDGED_PERIODS = 30, 20, 100


def far_cell(seed):
    rng, periods = np.random.default_rng(seed), UNCAPPED_PERIODS + SETTLING_PERIODS + JUDGED_PERIODS
    traits, far_db = (draw_nr if seed % 4 else draw)(seed, "cap", periods), rng.uniform(1, 9)
    far = replace(
        traits,
        snrs_db=tuple(far_db + (each - traits.snrs_db[0]) for each in traits.snrs_db),
        fading_db=min(traits.fading_db, (far_db - REACH_SNR_DB) / 9),  # No fade alone loses the UE.
        idle_ues=0,
        knobs="tx" if seed % 5 else traits.knobs,
        traffic="steady",
        load=rng.uniform(0.08, 0.6),
        tightness=rng.uniform(0.1, 0.9),
    )
    return Cell(far)


def judge(seed):
    """Return each period's excess over the cap, the UEs dropped, and the share of the oracle's traffic."""
    cell = far_cell(seed)
    cap_w, oracle_bps = cap_and_oracle(cell)
    policy = make_policy(cell.setup, Save())
    run(cell, policy, UNCAPPED_PERIODS)
    policy.goal = Cap(cap_w)
    truth = run(cell, policy, SETTLING_PERIODS + JUDGED_PERIODS)
    share = truth["served_bps"].sum() / oracle_bps[UNCAPPED_PERIODS:].sum()
    return truth["power_w"][SETTLING_PERIODS:] / cap_w - 1, truth["dropped"].sum(), share


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=50800, help="the first cell's seed")
    parser.add_argument("--cells", type=int, default=400)
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        rows = pool.map(judge, range(options.first, options.first + options.cells))
    excess, dropped, share = map(np.array, zip(*rows, strict=True))
    print(f"periods over the cap: {np.mean(excess > 0):.1%}, and by over 3 %: {np.mean(excess > 0.03):.1%}")
    print(f"greatest excess: {excess.max():.1%}, on seed {options.first + excess.max(1).argmax()}")
    print(f"cells over the cap in most periods: {np.sum(np.median(excess, axis=1) > 0)}")
    print(f"UEs dropped: {dropped.sum()}")
    print(f"share of the oracle's traffic: {share.mean():.3f}")


if __name__ == "__main__":
    main()
