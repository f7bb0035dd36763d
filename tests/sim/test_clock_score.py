import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.baselines import Script
from ranwatt_sim.clock_score import judge_clocks
from ranwatt_sim.episode import Episode, run_episode
from ranwatt_sim.world.host import SERVER
from ranwatt_xapp.policy import Save

PERIODS = 300


def at(scenario, **mhz):
    action = scenario.setup.uncontrolled.with_levels(mhz)
    return Episode(scenario.world, Save(), scenario.play([action] * scenario.periods))


@pytest.mark.parametrize("name", ["desktop-day", "server-day"])
def test_the_best_constant_is_safe_and_lower_clocks_are_not(name):
    day = scenarios.named(name, 0, PERIODS)
    top = judge_clocks(day, at(day))
    assert (top.saved_percent, top.made_late_percent, top.speed_kept_percent) == (0, 0, 100)
    best = judge_clocks(day, at(day, **top.best_constant.more))
    assert best.reached_percent == pytest.approx(100)
    assert 20 < best.saved_percent < 45
    assert best.made_late_percent < 1
    lowest = judge_clocks(day, at(day, **{knob: mhz[0] for knob, mhz in day.setup.actions.more.items()}))
    assert lowest.saved_percent > best.saved_percent
    assert lowest.made_late_percent > 3


def test_late_slots_slow_the_downloads():
    cell = scenarios.neighbour(0, PERIODS, SERVER)
    assert judge_clocks(cell, at(cell, cpu_mhz=1200, uncore_mhz=800)).speed_kept_percent < 80


def test_a_hosts_own_late_slots_are_reported_and_not_blamed_on_the_clock():
    cell = scenarios.own_lates(0, PERIODS)
    run = run_episode(cell, Script(Save(), [cell.setup.uncontrolled.with_levels({"cpu_mhz": 2000})]))
    late = [report.processing for report in run.reports if report.processing.late_slots]
    assert 5 < len(late) < 30
    assert all(processing.peak_share > 1 for processing in late)
    assert judge_clocks(cell, run).made_late_percent == 0
    assert cell.setup.power_excludes_radio


@pytest.mark.parametrize(("name", "calm"), [("first-burst", 60), ("later-tail", 150), ("neighbour", 150)])
def test_a_clock_that_was_safe_at_first_makes_slots_late_afterwards(name, calm):
    cell = scenarios.HOSTED[name](0, PERIODS, SERVER)
    mhz = 1200 if name == "first-burst" else 1600
    late = [truth.slots.made_late > 0 for truth in at(cell, cpu_mhz=mhz, uncore_mhz=1000).truths]
    assert not any(late[:calm])
    assert sum(late[calm:]) >= 2
