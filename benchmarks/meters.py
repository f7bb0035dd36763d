"""The cap under meters that are frozen, slow or coarse, and the saving while UEs go idle.

Each cell runs through the node, its guard and the xApp, over gRPC. Exits with 1 if a target is missed.
"""

import argparse
import logging
import os
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import numpy as np

from benchmarks.learning import seed_range
from ranwatt_sim import scenarios
from ranwatt_sim.closed_loop.driver import Driver
from ranwatt_sim.episode import Episode
from ranwatt_sim.evaluation import score
from ranwatt_sim.station.faults import FaultModel
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.policy import Cap, Save

PERIODS = 1500
CAP = Cap(12.0)
FAULTS_UNDER_CAP = {
    "a fresh meter": FaultModel(),
    "frozen from period 100": FaultModel(meter_frozen_from=100),
    "refreshed every 15": FaultModel(meter_refresh_periods=15),
    "whole watts": FaultModel(meter_step_w=1.0),
    "whole watts, every 15": FaultModel(meter_step_w=1.0, meter_refresh_periods=15),
    "whole watts, frozen": FaultModel(meter_step_w=1.0, meter_frozen_from=100),
    "a UE leaves every 20": FaultModel(idle_every_periods=20),
    "UE leaves, refresh 15": FaultModel(idle_every_periods=20, meter_refresh_periods=15),
}
IDLING = {
    "one UE in three": FaultModel(idle_every_periods=16),
    "every UE": FaultModel(idle_every_periods=16, idle_ues=3),
}


def run(scenario, goal):
    truths = []
    with tempfile.TemporaryDirectory() as state:
        config = XAppConfig(Path(state), listen="127.0.0.1:0", metrics=None, defaults=CellConfig(goal))
        with XApp(config) as xapp:
            Driver(xapp.address, threading.Event(), scenario.periods).drive(scenario, truths.append)
    return Episode(scenario.world, goal, truths)


def caps(days):
    print(f"{'Under a 12 W cap':26}{'% over':>8}{'worst %':>9}{'reward':>8}")
    for name, faults in FAULTS_UNDER_CAP.items():
        episodes = [run(replace(day, faults=faults), CAP) for day in days]
        excess = np.array([episode.column("power_w") / CAP.power_cap_w - 1 for episode in episodes])
        reward = np.mean([each.utility[-300:].sum() / each.best_utility[-300:].sum() for each in episodes])
        over, worst = 100 * np.mean(excess > 0), 100 * max(excess.max(), 0)
        print(f"{name:26}{over:8.2f}{worst:9.1f}{reward:8.3f}", flush=True)
        yield (
            over <= 1 and worst <= 5 and (reward >= 0.85 or faults != FAULTS_UNDER_CAP["refreshed every 15"])
        )


def savings(days):
    def saved_share(faults):
        cells = [replace(day, faults=faults) for day in days]
        runs = [run(cell, Save()) for cell in cells]
        baseline = map(score.uncontrolled, cells, runs)
        used_w, baseline_w = (sum(each.column("power_w").sum() for each in side) for side in (runs, baseline))
        return 1 - used_w / baseline_w

    steady = saved_share(FaultModel())
    print(f"save, with steady UEs: {100 * steady:.2f} %")
    for name, faults in IDLING.items():
        share = saved_share(faults)
        print(f"{name} idle for 5 s in 16: {100 * share:.2f} %, or {share / steady:.2f} of that", flush=True)
        yield share >= 0.9 * steady


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=seed_range, default=range(3), metavar="FIRST-LAST")
    logging.disable(logging.WARNING)
    days = [scenarios.inelastic_day(seed, PERIODS) for seed in parser.parse_args().seeds]
    raise SystemExit(not all([*caps(days), *savings(days)]))


if __name__ == "__main__":
    main()
