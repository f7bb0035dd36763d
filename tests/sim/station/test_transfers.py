from dataclasses import replace

import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import Contender, ScriptedPolicy
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.episode import run_episode
from ranwatt_sim.evaluation.score import judge
from ranwatt_sim.evaluation.speeds import TransferSpeeds
from ranwatt_sim.world.fan import FAN
from ranwatt_xapp.policy import Save


def at(cell, *powers_db):
    actions = [replace(cell.setup.uncontrolled, tx_power_db=power_db) for power_db in powers_db]
    return run_episode(cell, ScriptedPolicy(Save(), actions))


def test_every_policy_meets_the_same_files_and_less_power_slows_each():
    cell = scenarios.far(100, 100)
    runs = at(cell, 0), at(cell, -3)
    assert (runs[0].column("offered_bps") == runs[1].column("offered_bps")).all()
    usual, slow = ({k: v for t in run.truths for k, v in t.users[0].speeds_bps.items()} for run in runs)
    assert len(slow) > 50
    assert all(slow[file] < usual[file] for file in slow)
    figures = judge(cell, runs[1])
    assert figures["speed_kept_percent"] < 80 < 97 < figures["traffic_served_percent"]
    assert figures["delay_ms"] > figures["uncontrolled_delay_ms"]


def test_files_cost_the_power_that_streams_of_the_same_load_do():
    cell = scenarios.busy(100, 300)
    files, streams = at(cell, -2), at(replace(cell, elastic=False), -2)
    for name, within in (("served_bps", 0.1), ("airtime_used", 0.1), ("power_w", 0.015)):
        assert files.column(name).mean(axis=0) == pytest.approx(streams.column(name).mean(axis=0), rel=within)


def test_a_stock_node_sees_no_overload():
    run = at(scenarios.busy(100, 60, **scenarios.STOCK), -17)
    links = [report.downlink for report in run.reports]
    arrivals_bps, carried_bps = np.mean([(link.arrivals_bps, link.throughput_bps) for link in links], axis=0)
    assert arrivals_bps == pytest.approx(carried_bps, rel=0.05)
    assert carried_bps < 0.7 * run.column("offered_bps")[:, 0].mean()
    assert all(link.arrivals_admitted_only and link.airtime_used is None for link in links)
    assert links[-1].cqi_worst < links[-1].cqi_mean and links[-1].mcs_used > 0


def test_near_has_more_snr_than_its_cqi_shows():
    cell = scenarios.near(100, 40)
    assert np.median([report.downlink.cqi_worst for report in at(cell, 0).reports]) > 14.9
    assert judge(cell, at(cell, -6))["speed_kept_percent"] > 99.5


def test_the_best_constant_is_that_of_brute_force_and_the_oracle_beats_it():
    cell = scenarios.day(100, 120, **scenarios.STOCK)
    usual = TransferSpeeds.of(at(cell, 0).truths, 0)
    wanted = TransferSpeeds(0, 0.9 * usual.mean_bps, 0.8 * usual.slowest_bps)
    lowest_db = min(db for db in range(-12, 1) if TransferSpeeds.of(at(cell, db).truths, 0).reaches(wanted))
    constant, best = (run_trial(cell, Save(), who) for who in (Contender.CONSTANT, Contender.ORACLE))
    assert constant.truths[0].action.tx_power_db == lowest_db < 0
    assert TransferSpeeds.of(best.truths, 0).reaches(wanted)
    assert best.column("power_w").sum() < constant.column("power_w").sum()
    assert judge(cell, best)["oracle_saving_reached_percent"] == pytest.approx(100, abs=2)


def test_the_oracle_turns_an_extra_knob():
    cell = scenarios.near(100, 20, actions=scenarios.STOCK_SRSENB, further=(FAN,))
    assert {truth.action["fan_percent"] for truth in run_trial(cell, Save(), Contender.ORACLE).truths} == {50}


def test_changes_are_counted_once_settled():
    cell = scenarios.near(100, 120)
    run = at(cell, *[0, -1] * 50, *[-2] * 10, -3)
    assert judge(cell, run)["periods_with_change_percent"] == 10
