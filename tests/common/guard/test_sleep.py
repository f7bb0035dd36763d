from dataclasses import replace

import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_common.guard import Guard, Trouble
from ranwatt_common.guard.compliance import Compliance
from ranwatt_common.guard.departures import Departures
from ranwatt_common.guard.slack import SlotReading
from ranwatt_common.messages import Control, Link, Processing, Report, Setup

SETUP = Setup("cell", replace(ActionSpace.full(), more={"awake": (0, 1), "cpu_mhz": (800, 3000)}), 1000)
BASELINE = SETUP.uncontrolled
SLOW = BASELINE.with_levels({"cpu_mhz": 800})
ASLEEP = SLOW.with_levels({"awake": 0})
BUSY = Report(0, SLOW, Link(15.0, 0.0, 1e6, 1e6, cqi_worst=12.0), ue_count=2, processing=Processing(0.3))


def test_ues_that_a_sleep_sends_away_are_not_lost_and_those_that_return_are_not_silent():
    gone, attaching = Report(0, ue_count=0, ues_lost=2), Report(0, ue_count=1)
    for action, first in ((SLOW, Trouble.UE_LOST), (ASLEEP, None)):
        departures = Departures(SETUP)
        departures.review(BUSY, SLOW)
        assert (departures.review(gone, action), departures.empty) == (first, True)
    assert [departures.review(each, SLOW) for each in (attaching, BUSY, gone)] == [
        None,
        None,
        Trouble.UE_LOST,
    ]


def test_a_sleeping_cell_misses_no_knob_but_one_that_will_not_sleep_does():
    compliance, quiet = Compliance(SETUP.actions), {"tx_power_db": -10}
    assert compliance.missed(ASLEEP, [SLOW.with_levels(quiet)]) == []
    assert compliance.missed(SLOW, [ASLEEP]) == ["awake"]


def test_no_fallback_leaves_a_cell_asleep():
    guard = Guard(SETUP, lambda _: None)
    guard.follow(Control(1, ASLEEP, ASLEEP, 1000), expired=True)
    assert guard.in_force == SLOW


@pytest.mark.parametrize(
    ("ordered", "others", "mhz", "troubles"),
    [
        (ASLEEP, [None], 800, 0),
        (ASLEEP, [SlotReading(0.5)], 800, 0),
        (ASLEEP, [SlotReading(0.5), SlotReading(0.99)], 3000, 1),
        (ASLEEP, [SlotReading()], 3000, 1),
        (ASLEEP, [SlotReading(waking=True)], 3000, 0),
        (SLOW, [], 3000, 0),
    ],
)
def test_a_stopped_cell_s_clocks_answer_to_the_other_cells_and_rise_for_a_wake(
    ordered, others, mhz, troubles
):
    guard = Guard(SETUP, lambda _: None)
    guard.set(ordered)
    guard.review(Report(0, ASLEEP, ue_count=0), others=others)
    guard.set(ordered)
    assert (guard.in_force["cpu_mhz"], guard.troubles.total()) == (mhz, troubles)
