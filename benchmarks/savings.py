"""How often the 95 % interval of `ranwatt-xapp report` holds the true saving, over simulated days.

Run from the repository's root: python -m benchmarks.savings
"""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import typer

from ranwatt_sim import scenarios
from ranwatt_xapp import defaults
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.summary import summarise
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.policy import Settings
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime


def one_day(seed, periods, share, block_periods):
    """Return the saving that the report gives for one day, and the joules truly saved in the same periods.

    The truth comes from a twin of the cell that meets the same load and channel, and is never controlled.
    """
    scenario = scenarios.inelastic_day(seed, periods)
    cell, twin = scenario.cell(), scenario.cell()
    config = CellConfig(settings=Settings(seed=seed), uncontrolled_share=share, block_periods=block_periods)
    saved_w = np.empty(periods)
    with tempfile.TemporaryDirectory() as state:
        with contextlib.closing(Fleet(XAppConfig(state=Path(state), defaults=config))) as fleet:
            attachment = fleet.attach(scenario.setup)
            control = attachment.first_control
            for period in range(periods):
                cell.apply(control.action)
                control = attachment.answer(cell.measure())
                twin.measure()
                saved_w[period] = twin.truth.power_w - cell.truth.power_w
        with contextlib.closing(Database.open(Path(state))) as database:
            history = SiteHistory.load(database, scenario.setup.cell_id)
    [saving] = summarise(Analysis.of(history)).metered.savings
    # Only a last, partial group can be left out.
    covered = np.flatnonzero(history.under(Regime.CONTROLLED))[: saving.periods]
    return saving, float(saved_w[covered] @ history.duration_s[covered])


def main(
    seeds: int = 20,
    periods: int = scenarios.DAY_PERIODS,
    share: float = typer.Option(0.1, help="Of blocks left uncontrolled. With 0, the estimate is judged."),
    block_periods: int = defaults.BLOCK_PERIODS,
):
    held, errors, margins = 0, [], []
    for seed in range(seeds):
        saving, truth_j = one_day(seed, periods, share, block_periods)
        energy = saving.energy_j
        held += energy.low <= truth_j <= energy.high
        errors.append(energy.value / truth_j - 1)
        margins.append((energy.high - energy.value) / truth_j)
        reported = f"{saving.basis} {energy.value:.0f} J [{energy.low:.0f} to {energy.high:.0f}]"
        print(f"seed {seed:2}: true {truth_j:.0f} J, {reported}")
    print(f"the interval held the truth in {held} of {seeds} seeds")
    print(f"error, as a share of the truth: mean {np.mean(errors):+.1%}, worst {np.abs(errors).max():.1%}")
    print(f"mean half-width of the interval: {np.mean(margins):.1%}")


if __name__ == "__main__":
    typer.run(main)
