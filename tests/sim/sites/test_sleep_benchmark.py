import numpy as np
import pytest

from benchmarks import sleep
from ranwatt_sim.datasets.load import Load
from ranwatt_sim.sites.equipment import CarrierSpec, Equipment
from ranwatt_xapp.policy import Save

EQUIPMENT = Equipment((CarrierSpec(100, 50, idle_w=100, full_w=100, asleep_w=10, wake_s=0),) * 3, host_w=0)


def load(*mbps):
    """Each carrier's downlink and uplink traffic, in quarters of an hour."""
    return Load.of(3e6 * np.array(mbps), 900_000)


@pytest.mark.parametrize(
    ("quarters", "asleep"),
    [
        # A download gets the free capacity. Two may sleep up to 1/21 of a carrier's load, and one up to 3/23.
        ([(4.7, 0)] * 2, 2),
        ([(4.9, 0)] * 2, 1),
        ([(13, 0)] * 2, 1),
        ([(13.1, 0)] * 2, 0),
        ([(1, 5)] * 2, 1),  # The uplink is a tenth full.
        ([(1, 0), (15, 0)], 0),  # The busy quarter has nearly all the traffic.
        ([(1, 0), (1, 0), (50, 0), (50, 0)], 1),  # Two for one half hour, and none for the other.
    ],
)
def test_the_oracle_matches_cases_worked_by_hand(quarters, asleep):
    assert sleep.oracle_saving(load(*quarters), EQUIPMENT, 0.9) == pytest.approx(asleep * 90 / 300)


def test_the_threshold_acts_on_the_period_before():
    scenario = EQUIPMENT.under(load((3.9, 0), (3.9, 0), (4.1, 0), (3.9, 0)))
    episode = sleep.run(scenario, sleep.Threshold(scenario, EQUIPMENT, Save()))
    assert episode.column("asleep").sum(axis=1).tolist() == [0, 2, 2, 0]
