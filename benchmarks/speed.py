"""What the default goal costs users: each figure beside its target. Exits with 1 on a miss.

Run from the repository's root: python -m benchmarks.speed
"""

import argparse
import sys

import numpy as np

from benchmarks.learning import RELATIONS
from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import Contender
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.evaluation.score import judge
from ranwatt_xapp.policy import Save

EQUIPMENT = {"five knobs": {}, "stock srsenb": scenarios.STOCK}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--cells", nargs="+", default=["near", "far", "busy", "day"])
    parser.add_argument("--periods", type=int, default=600, help="for all but the day")
    parser.add_argument("--model", default=Contender.STRUCTURED)
    options, missed = parser.parse_args(), 0
    for name in options.cells:
        for label, equipment in EQUIPMENT.items():
            draw = scenarios.maker(name, None if name == "day" else options.periods, **equipment)
            runs = [judge(cell, run_trial(cell, Save(), options.model)) for cell in map(draw, options.seeds)]
            figures = {key: np.array([run[key] for run in runs], dtype=float) for key in runs[0]}
            mean = {key: values.mean() for key, values in figures.items()}
            print(
                f"{name}, {label}: {mean['energy_saved_percent']:.2f} % saved, and by the oracle "
                f"{mean['oracle_saved_percent']:.2f} %; delay {mean['delay_ms']:.1f} ms "
                f"for {mean['uncontrolled_delay_ms']:.1f} ms"
            )
            # A ratio of the sums, since one seed's saving can be close to nothing.
            mean["oracle_saving_reached_percent"] = (
                100 * mean["energy_saved_percent"] / mean["oracle_saved_percent"]
            )
            targets = [("speed_kept_percent", "≥", 88), ("slowest_speed_kept_percent", "≥", 80)]
            targets.append(
                ("periods_with_change_percent", "≤", 10)
                if name == "day"
                else ("oracle_saving_reached_percent", "≥", 85)
            )
            for key, relation, target in targets:
                met = RELATIONS[relation](mean[key], target)
                missed += not met
                print(
                    f"  {'met   ' if met else 'MISSED'}  {key}: {mean[key]:.1f} (target {relation} {target}; "
                    f"by seed {figures[key].min():.1f} to {figures[key].max():.1f})",
                    flush=True,
                )
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
