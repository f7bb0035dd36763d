import math
from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import Action, ActionSpace
from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import ScriptedPolicy
from ranwatt_sim.episode import Episode, run_episode
from ranwatt_sim.station.faults import FaultModel
from ranwatt_sim.station.streams import SimulatedCell
from ranwatt_sim.world.radio import Radio
from ranwatt_xapp.policy import Balance, Save
from tests.sim import samples

TOP = ActionSpace.full().highest
STARVED = replace(TOP, ul_airtime=0.1)  # 2.292 Mbit/s, with a queue of 1.2 Mbit.


def play(world, actions, faults=None):
    cell, reports, truths = SimulatedCell(world, faults), [], []
    for action in actions:
        cell.apply(action)
        reports.append(cell.measure())
        truths.append(cell.truth)
    return reports, truths


def test_a_queue_fills_overflows_and_drains_into_an_idle_period():
    reports, _ = play(samples.world([(0, 3), (0, 3), (0, 0)]), [STARVED] * 3)
    assert [report.uplink.backlog_bits for report in reports] == [708_000, 1_200_000, 0]
    assert (reports[2].uplink.arrivals_bps, reports[2].uplink.throughput_bps) == (0, 1.2e6)


def test_a_starved_link_looks_fully_served_when_only_admitted_arrivals_count():
    reports, truths = play(samples.world([(0, 10)] * 2), [STARVED] * 2, FaultModel(admitted_only=True))
    assert [report.uplink.arrivals_bps for report in reports] == pytest.approx([3.492e6, 2.292e6])
    assert reports[1].uplink.arrivals_admitted_only
    assert truths[1].reward == pytest.approx(math.log(1.2292))


def test_queued_traffic_is_lost_once_and_its_drain_is_neither_paid_nor_charged():
    world = samples.world([(0, 3)] * 2)
    (_, held), (_, plain) = play(world, [STARVED, TOP]), play(world, [TOP, TOP])
    assert held[1].served_bps[1] == pytest.approx(3.708e6)
    assert held[1].power_w > plain[1].power_w
    utility, usual = (Episode(world, Balance(0.1), truths).utility for truths in (held, plain))
    assert utility[0] < usual[0]
    assert utility[1] == usual[1]


def test_a_ue_without_signal_stays_listed_for_nine_seconds_and_takes_a_period_to_return():
    world = samples.world([(1, 1)] * 13, snr_db=(10, 20))
    reports, truths = play(world, [replace(TOP, tx_power_db=-19.0)] * 11 + [TOP] * 2)
    assert [report.ue_count for report in reports] == [1] * 9 + [0, 0, 1, 1]
    assert [report.downlink.cqi_mean is None for report in reports] == [True] * 12 + [False]
    assert (reports[0].downlink.arrivals_bps, truths[0].offered_bps, truths[0].reward) == (0, (1e6, 1e6), 0)


def test_losing_the_weakest_ue_makes_the_cell_look_better():
    world = samples.world([(2, 2)] * 2, snr_db=(25, 25), radio=Radio(ue_offsets_db=(0.0, -20.0)))
    (before, after), truths = play(world, [replace(TOP, tx_power_db=power_db) for power_db in (-9.0, -10.0)])
    assert after.downlink.cqi_mean > before.downlink.cqi_mean
    assert after.downlink.throughput_bps == after.downlink.arrivals_bps == 1e6
    assert [truth.ues_lost for truth in truths] == [0, 1]


def test_too_little_airtime_loses_every_ue():
    _, (truth,) = play(scenarios.fragile(0, 5).world, [replace(TOP, ul_airtime=0.05)])
    assert truth.ues_lost == 3


def test_ignored_knobs_are_declared_and_applied_tells_the_truth():
    scenario = scenarios.ignored_knobs(0, 5)
    assert scenario.setup.actions == ActionSpace.full()
    episode = run_episode(scenario, ScriptedPolicy(Save(), [Action(-3.0, 5, 0.2, 5, 0.2)]))
    assert episode.reports[0].applied == replace(TOP, tx_power_db=-3.0)


def test_faults_corrupt_their_share_of_reports_and_leave_the_truth_alone():
    world = scenarios.steady(0, 1000).world
    clean, truths = play(world, [TOP] * 1000)
    corrupted, same_truths = play(world, [TOP] * 1000, FaultModel(corrupted_share=0.1))
    late, _ = play(world, [TOP] * 1000, FaultModel(late_share=1.0))
    assert same_truths == truths
    assert 70 < sum(a != b for a, b in zip(clean, corrupted, strict=True)) < 130
    assert [report.power_w for report in late] == [None, *(report.power_w for report in clean[:-1])]
    errors_w = [report.power_w - truth.power_w for report, truth in zip(clean, truths, strict=True)]
    assert np.std(errors_w) == pytest.approx(0.29, rel=0.1)


def test_minimal_reports_have_four_fields_a_link():
    (report,), _ = play(samples.world([(1, 1)]), [TOP], FaultModel(minimal_reports=True))
    link = report.downlink
    assert {link.backlog_bits, link.cqi_worst, link.airtime_used, link.mcs_used, report.ue_count} == {None}
    assert (link.cqi_mean, link.cqi_variance, link.arrivals_bps, link.throughput_bps) == (15, 0, 1e6, 1e6)


def test_in_real_time_each_period_waits_until_it_is_due(monkeypatch):
    class Clock:
        now_s = 100.0

        def wait(self, seconds):
            self.now_s += seconds

    clock = Clock()
    monkeypatch.setattr("ranwatt_sim.station.streams.time.monotonic", lambda: clock.now_s)
    cell = SimulatedCell(samples.world([(1, 1)]), pace=clock)
    for _ in range(3):
        cell.measure()
        clock.now_s += 0.25
    assert clock.now_s == 103.25
