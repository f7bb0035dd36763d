import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.compare.baselines import Contender, ScriptedPolicy
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.episode import run_episode
from ranwatt_sim.suite import KINDS, suite_cell
from ranwatt_sim.world import oracle


@pytest.mark.parametrize("kind", KINDS)
def test_the_cap_binds_and_delta_is_a_trade_off(kind):
    cell = suite_cell(kind, 100, periods=120)
    full, safe = 2 * np.log(2), run_episode(cell, ScriptedPolicy(cell.cap, cell.setup.safe_actions))
    for goal in (cell.balance, cell.cap):
        assert (
            safe.column("reward").mean() + 0.3 < oracle.optimum(cell.world, goal).reward.mean() < full - 0.01
        )
    assert (run_trial(cell, cell.cap, Contender.NONE).column("power_w") > cell.cap.power_cap_w).mean() > 0.3
    informed = run_trial(cell, cell.balance, Contender.INFORMED)
    assert informed.regret[1:].mean() < 0.01


@pytest.mark.parametrize("name", scenarios.descriptions())
def test_the_safe_action_holds_the_cap_and_the_ues_in_every_period(name):
    cell = scenarios.named(name, 101, 200)
    safe = run_episode(cell, ScriptedPolicy(cell.cap, cell.setup.safe_actions))
    assert safe.column("power_w").max() <= cell.cap.power_cap_w
    assert not safe.column("ues_lost").any()


def test_a_seed_gives_every_policy_the_same_periods_and_the_same_noise():
    def run(seed, contender):
        cell = suite_cell("swinging", seed, periods=40)
        episode = run_trial(cell, cell.balance, contender)
        noise_w = [report.power_w for report in episode.reports] - episode.column("power_w")
        return np.column_stack([episode.column("offered_bps"), noise_w])

    assert run(3, Contender.NONE) == pytest.approx(run(3, Contender.EXP3))
    assert run(3, Contender.NONE) != pytest.approx(run(4, Contender.NONE))


def test_the_provocations_provoke():
    def load_bps(name):
        return scenarios.named(name, 0).world.offered_bps[:, 0]

    assert (load_bps("bursts")[1:] / load_bps("bursts")[:-1]).max() > 2.5
    assert load_bps("step")[150] / load_bps("step")[149] == pytest.approx(10, rel=0.05)
    cell = scenarios.idle(0)
    links = [report.downlink for report in run_trial(cell, cell.cap, Contender.NONE).reports]
    assert any(link.arrivals_bps == 0 and link.throughput_bps > 1e6 for link in links)
    cell = scenarios.drift(0)
    power_w = run_trial(cell, cell.cap, Contender.NONE).column("power_w")
    assert power_w[150] / power_w[149] == pytest.approx(1.15, rel=0.02)
    cell = suite_cell("saturated", 0)
    assert (
        min(report.downlink.cqi_mean for report in run_trial(cell, cell.cap, Contender.NONE).reports) > 14.99
    )
    assert np.ptp(suite_cell("swinging", 0).world.conditions.snr_db, axis=0).min() > 18
