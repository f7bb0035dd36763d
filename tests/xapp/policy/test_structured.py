from dataclasses import replace

import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.episode import run_episode
from ranwatt_sim.suite import suite_cell
from ranwatt_xapp.policy import Mode, Save, make_policy
from tests.xapp.policy.test_real_cells import SEED, play, served_share, uncontrolled


@pytest.mark.parametrize("kind", ["slow", "nr-300w", "shared-airtime", "bare"])
def test_from_cold_it_beats_no_control_and_keeps_the_cap(kind):
    scenario = suite_cell(kind, SEED, 150)
    assert (
        play(scenario, scenario.balance).regret.sum()
        < 0.25 * uncontrolled(scenario, scenario.balance).regret.sum()
    )
    shares = []
    for each in (scenario, suite_cell(kind, SEED + 1, 150)):
        capped = play(each, each.cap)
        assert capped.column("power_w").max() < 1.03 * each.cap.power_cap_w
        shares.append(capped.utility[-50:].sum() / capped.best_utility[-50:].sum())
    assert np.mean(shares) > 0.7


@pytest.mark.parametrize("seed", [1, 2])
def test_the_first_steps_up_in_tx_power_hold_the_cap_on_a_costly_amplifier(seed):
    scenario = suite_cell("costly-amplifier", seed)
    cell, policy, powers_w = scenario.cell(), make_policy(scenario.setup, scenario.cap), []
    for _ in range(14):
        cell.apply(policy.decide().action)
        policy.observe(cell.measure())
        powers_w.append(cell.truth.power_w)
    assert 0.8 < max(powers_w) / scenario.cap.power_cap_w <= 1


def test_save_serves_the_share_that_it_is_given_for_less_power():
    scenario = scenarios.steady(SEED, 150)
    usual, most, some = (
        uncontrolled(scenario, Save()),
        play(scenario, Save(speed_share=0)),
        play(scenario, Save(0.8, 0)),
    )
    assert served_share(scenario, most) > 0.995
    assert served_share(scenario, some) == pytest.approx(0.83, abs=0.05)
    means_w = [episode.column("power_w").mean() for episode in (usual, most, some)]
    assert means_w[0] > means_w[1] + 0.5 > means_w[2] + 1


def test_the_explanations_are_calibrated():
    scenario = suite_cell("fast", SEED)
    episode = play(scenario, scenario.balance)
    decisions = episode.decisions[50:]
    assert episode.decisions[0].mode is Mode.FALLBACK
    modes = {decision.mode for decision in episode.decisions[1:] if "far UEs" not in decision.reason}
    assert modes == {Mode.EXPLORE, Mode.EXPLOIT}
    truths = {
        "power_w": episode.column("power_w")[50:],
        "dl_throughput_bps": episode.column("served_bps")[50:, 0],
    }
    for name, truth in truths.items():
        mean, std = np.array([(getattr(d, name).mean, getattr(d, name).std) for d in decisions]).T
        assert np.median(np.abs(mean / truth - 1)) < 0.04
        assert np.mean(np.abs(mean - truth) < 3 * std) > 0.85


def test_a_new_goal_keeps_what_was_learned():
    scenario = scenarios.steady(SEED, 100)
    policy = make_policy(scenario.setup, scenario.balance)
    run_episode(scenario, policy)
    policy.goal = scenario.cap
    warm, cold = run_episode(scenario, policy), play(scenario, scenario.cap)
    assert warm.regret[:10].sum() < 0.7 * cold.regret[:10].sum()
    assert warm.column("power_w").max() < 1.03 * scenario.cap.power_cap_w


@pytest.mark.parametrize("scale", [0.6, 1.0, 1.4])
def test_a_similar_cells_reports_speed_learning_and_never_break_the_cap(scale):
    warm_regret = cold_regret = 0
    for seed in range(SEED, SEED + 4):
        scenario, other = scenarios.steady(seed, 60), scenarios.steady(seed + 1, 200)
        borrowed = play(other, other.balance).reports
        policy = make_policy(scenario.setup, scenario.cap)
        policy.recall([replace(report, power_w=scale * report.power_w) for report in borrowed], similar=True)
        warm = run_episode(scenario, policy)
        assert warm.column("power_w").max() < 1.03 * scenario.cap.power_cap_w
        warm_regret += warm.regret.sum()
        cold_regret += play(scenario, scenario.cap).regret.sum()
    assert scale != 1 or warm_regret < 0.9 * cold_regret
