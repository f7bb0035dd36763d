from dataclasses import replace

import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import Contender
from ranwatt_sim.compare.measures import MeanOverSeeds, measure, periods_to_settle
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.evaluation.score import Totals, summary
from ranwatt_xapp.policy import Save


def test_an_interval_is_students():
    assert format(MeanOverSeeds.of([1, 2, 3, 4, 5]), ".3f") == "3.000 ± 1.963"  # 2.776 × √(2.5 / 5)
    assert format(MeanOverSeeds.of([2]), ".1f") == "2.0"


@pytest.mark.parametrize(("text", "periods"), [("1" * 12, 0), ("0010" + "1" * 10 + "0", 4), ("1110" * 5, 20)])
def test_settling_takes_ten_in_a_row(text, periods):
    assert periods_to_settle(np.array([letter == "1" for letter in text])) == periods


def test_a_summary_by_hand():
    figures = summary(Totals(10, 82, 3, 990, 5), Totals(10, 80, 20, 1000), Save())
    assert figures == {
        "periods": 10,
        "energy_saved_percent": 15,
        "host_saved_percent": -2,
        "amplifier_saved_percent": 17,
        "traffic_served_percent": 99,
        "oracle_saved_percent": 20,
        "oracle_saving_reached_percent": 75,
        "periods_with_ue_lost": 0,
        "periods_with_change_percent": None,
    }
    assert summary(Totals(), Totals(), Save())["traffic_served_percent"] is None


def test_the_share_of_the_oracles_saving_does_not_depend_on_the_periods_length():
    def share(period_ms):
        day = scenarios.inelastic_day(0, 12)
        world = replace(day.world, setup=replace(day.world.setup, period_ms=period_ms))
        day = replace(day, world=world, faults=replace(day.faults, no_queue=True))
        return measure(day, run_trial(day, Save(speed_share=0), Contender.RULE))[
            "oracle_saving_reached_percent"
        ]

    assert 0 < share(1000) < 100
    assert share(100) == pytest.approx(share(1000))
