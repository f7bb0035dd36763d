"""What `save` gets from a simulated host's clocks, from a cold start, through the real node and its guard.

Run from the repository's root: python -m benchmarks.clocks
"""

import logging
import threading

import numpy as np
import typer

from ranwatt_sim import scenarios
from ranwatt_sim.closed_loop.demo import fresh_xapp
from ranwatt_sim.closed_loop.driver import Driver
from ranwatt_sim.evaluation.clock_score import ClockBaselines
from ranwatt_sim.world.host import DESKTOP, SERVER
from ranwatt_sim.world.slots import SAFE_LATE_SHARE
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Save, Settings

# Each scenario, and the share of the best safe constant's saving, in per cent, that it must reach.
CASES = {
    "day": (scenarios.host_day, 90),
    "own-lates": (scenarios.own_lates, 90),
    "first-burst": (scenarios.first_burst, None),
    "later-tail": (scenarios.later_tail, None),
    "neighbour": (scenarios.neighbour, None),
}
# Each cell's host, and the further arguments of its scenarios.
CELLS = {"desktop": (DESKTOP, {}), "server": (SERVER, {}), "nr-100mhz": (SERVER, scenarios.GNB_100MHZ)}
AIM_SAVED_PERCENT = 20


def run_ranwatt(scenario):
    """Return the ground truth of each period under a fresh xApp with the default goal."""
    truths = []
    with fresh_xapp(CellConfig(Save(), Settings(seed=scenario.seed))) as xapp:
        Driver(xapp.address, threading.Event(), scenario.periods).drive(scenario, truths.append)
    return truths


def score(scenario):
    return ClockBaselines(scenario, scenario.periods).judge(run_ranwatt(scenario))


def main(
    seeds: int = 5,
    first_seed: int = typer.Option(500, help="Take seeds that the policy was not developed on."),
    periods: int = scenarios.DAY_PERIODS,
    only: str = typer.Option("", help="Run only the cases whose cell and name contain this."),
):
    """Print means over the seeds. The exit status is 1 if a target is missed."""
    logging.disable(logging.WARNING)
    print(f"Targets: 90 % of the constant's saving on a day, {SAFE_LATE_SHARE:.1%} of periods made late,")
    print(
        f"and {Save().speed_share:.0%} of the speed. The aim is {AIM_SAVED_PERCENT} % saved. All in per cent:"
    )
    print(f"{'':22}{'saved':>7}{'constant':>10}{'reached':>9}{'late':>7}{'speed':>7}  missed")
    failed = False
    for cell, (host, more) in CELLS.items():
        for name, (make, least_reached) in CASES.items():
            if only not in (case := f"{cell} {name}"):
                continue
            scores = [score(make(first_seed + k, periods, host, **more)) for k in range(seeds)]
            saved, constant, reached, late, speed = (
                np.mean([getattr(each, f"{figure}_percent") for each in scores])
                for figure in ("saved", "best_constant_saved", "reached", "made_late", "speed_kept")
            )
            met = {
                "saving": least_reached is None or reached >= least_reached,
                "late": late <= 100 * SAFE_LATE_SHARE,
                "speed": speed >= 100 * Save().speed_share,
            }
            missed = ", ".join(target for target in met if not met[target])
            failed |= bool(missed)
            print(
                f"{case:22}{saved:7.1f}{constant:10.1f}{reached:9.1f}{late:7.3f}{speed:7.1f}  {missed}",
                flush=True,
            )
    raise typer.Exit(int(failed))


if __name__ == "__main__":
    typer.run(main)
