"""Regret over E2, as a ratio to the regret over gRPC with the same cell and knob.

Over gRPC the cell is run twice: with its inputs rounded as E2 rounds them, and with exact ones.
"""

import argparse
import threading

import numpy as np

from ranwatt_sim.closed_loop.ric_demo import over_grpc, run_ric_demo
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.prb_day import prb_day
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Balance, Cap, Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--periods", type=int, default=300)
    parser.add_argument("--delta", type=float, default=0.5, help="for bp; 0 leaves it out")
    parser.add_argument("--power-cap-w", type=float, default=13.5, help="for sbp; 0 leaves it out")
    parser.add_argument("--fault", action="append", type=Fault, default=[], help="such as meter-only")
    parser.add_argument("--control", choices=("ccc", "rc"), default="ccc")
    parser.add_argument("--e2", metavar="HOST:PORT", help="use ranwatt's termination and SCTP, and no RIC")
    given, stop = parser.parse_args(), threading.Event()
    for goal in [kind(value) for kind, value in ((Balance, given.delta), (Cap, given.power_cap_w)) if value]:
        print(f"{goal}\nseed  controls        E2  same inputs  exact inputs")
        regrets = []
        for seed in range(given.seeds):
            control = CellConfig(goal, Settings(seed=seed))
            ric = run_ric_demo(
                control, given.periods, seed, stop, given.fault, given.control, given.e2
            ).summary()
            exact = over_grpc(prb_day(seed, given.periods), control, stop).figures
            regrets.append((ric["regret"], ric["grpc"]["regret"], exact["regret"]))
            row = "{:4} {:9} {:9.3f} {:12.3f} {:13.3f}"
            print(row.format(seed, ric["controls"]["acknowledged"], *regrets[-1]), flush=True)
        through_ric, same, exact = np.sum(regrets, axis=0)
        print(f"ratio of the sums {through_ric / same:19.3f} {through_ric / exact:13.3f}\n")


if __name__ == "__main__":
    main()
