from dataclasses import replace

import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import ScriptedPolicy
from ranwatt_sim.episode import Episode, run_episode
from ranwatt_sim.evaluation.clock_score import ClockBaselines, judge_clocks
from ranwatt_sim.evaluation.score import judge
from ranwatt_sim.world.host import SERVER
from ranwatt_sim.world.oracle import optimum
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
    assert best.made_late_percent < 0.5
    lowest = judge_clocks(day, at(day, **{knob: mhz[0] for knob, mhz in day.setup.actions.more.items()}))
    assert lowest.saved_percent > best.saved_percent
    assert lowest.made_late_percent > 0.5


def test_late_slots_slow_the_downloads():
    cell = scenarios.host_day(0, PERIODS, replace(SERVER, deadline_us=1000.0))
    assert judge_clocks(cell, at(cell, cpu_mhz=1200, uncore_mhz=800)).speed_kept_percent < 90


def test_a_hosts_own_late_slots_are_reported_and_not_blamed_on_the_clock():
    cell = scenarios.own_lates(0, PERIODS)
    run = run_episode(cell, ScriptedPolicy(Save(), [cell.setup.uncontrolled.with_levels({"cpu_mhz": 2000})]))
    late = [report.processing for report in run.reports if report.processing.late_slots]
    assert 5 < len(late) < 30
    assert all(processing.peak_share > 1 for processing in late)
    assert judge_clocks(cell, run).made_late_percent == 0
    assert cell.setup.power_excludes_radio


@pytest.mark.parametrize(("name", "calm"), [("first-burst", 200), ("later-tail", 500), ("neighbour", 500)])
def test_a_clock_that_was_safe_at_first_makes_slots_late_afterwards(name, calm):
    cell = scenarios.HOSTED[name](0, 1000, SERVER)
    mhz = 1200 if name == "first-burst" else 1400
    late = [truth.slots.made_late > 0 for truth in at(cell, cpu_mhz=mhz, uncore_mhz=1000).truths]
    assert sum(late[:calm]) <= 1
    assert sum(late[calm:]) >= 8


def test_the_governor_follows_the_load_and_leaves_the_uncore_alone():
    actions = [truth.action for truth in ClockBaselines(scenarios.first_burst(0, 100, SERVER), 100).governor]
    # An empty slot takes 132 · (0.85 · 2600 / 1200 + 0.15) = 263 µs, and 800 + 0.263 · 1400 = 1168 MHz.
    assert {action["cpu_mhz"] for action in actions[:20]} == {1200}
    assert max(action["cpu_mhz"] for action in actions[20:]) >= 1500
    assert {action["uncore_mhz"] for action in actions} == {2400}


def test_the_oracles_keep_to_safe_clocks():
    cell = scenarios.neighbour(0, 100, SERVER)
    safe_percent = judge_clocks(cell, at(cell)).best_constant_saved_percent
    assert judge(cell, at(cell))["oracle_saved_percent"] == pytest.approx(safe_percent, abs=1.5)
    assert min(action["cpu_mhz"] for action in optimum(cell.world, cell.balance).actions) >= 1800
