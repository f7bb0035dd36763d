"""Regret through the imitation RIC, as a ratio to the regret over gRPC with the same cell and knob.

python benchmarks/ric_regret.py [--seeds 5] [--periods 1440] [--fault no-ccc]
"""

import argparse
import threading

from ranwatt_sim.ric.cells import prb_day
from ranwatt_sim.ric.demo import run_ric_demo
from ranwatt_sim.ric.faults import Fault
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Balance, Save, Settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--periods", type=int, default=1440)
    parser.add_argument("--policy", action="append", choices=["save", "bp", "sbp"])
    parser.add_argument("--delta", type=float, help="for bp, in place of each cell's own")
    parser.add_argument("--fault", action="append", type=Fault, default=[])
    given = parser.parse_args()
    for policy in given.policy or ["save", "bp", "sbp"]:
        ric_sum = grpc_sum = 0.0
        for seed in range(given.seeds):
            day = prb_day(seed, given.periods)
            balance = Balance(given.delta) if given.delta else day.balance
            goal = {"save": Save(), "bp": balance, "sbp": day.cap}[policy]
            control = CellConfig(goal, Settings(seed=seed))
            ric = run_ric_demo(control, given.periods, seed, threading.Event(), given.fault).summary()
            ric_sum, grpc_sum = ric_sum + ric["regret"], grpc_sum + ric["grpc"]["regret"]
            print(goal, f"seed {seed}:", ric, flush=True)
        ratio = f"{ric_sum / grpc_sum:.3f}" if grpc_sum else "undefined"
        print(f"{policy}: regret {ric_sum:.2f} through the RIC, {grpc_sum:.2f} over gRPC; ratio {ratio}\n")


if __name__ == "__main__":
    main()
