import pytest

from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_sim import scenarios
from ranwatt_sim.compare import baselines
from ranwatt_sim.compare.baselines import Contender, Exp3
from ranwatt_sim.compare.measures import measure
from ranwatt_sim.compare.trials import run_trial
from ranwatt_sim.suite import only, suite_cell
from ranwatt_xapp.policy import Balance, Save


def test_exp3_settles_on_the_better_arm():
    policy, chosen = Exp3(Setup("cell", only("tx_power_db"), 1000), Balance(0.1), periods=600, seed=0), []
    for period in range(600):
        chosen.append(policy.decide().action.tx_power_db)
        link = Link(arrivals_bps=1e6, throughput_bps=1e6)
        policy.observe(Report(period + 1, downlink=link, uplink=link, power_w=20 + chosen[-1] / 10))
    assert chosen[-200:].count(-10) > 180


def test_the_rule_saves_power_and_serves_the_day():
    cell = scenarios.inelastic_day(100, periods=300)
    figures = measure(cell, run_trial(cell, Save(speed_share=0), Contender.RULE))
    assert figures["traffic_served_percent"] > 95
    assert figures["energy_saved_percent"] > 3


def test_the_oracle_has_no_regret_and_keeps_the_cap():
    cell = suite_cell("shared-airtime", 100, periods=100)
    assert measure(cell, run_trial(cell, cell.balance, Contender.ORACLE))["regret"] == pytest.approx(
        0, abs=1e-9
    )
    figures = measure(cell, run_trial(cell, cell.cap, Contender.ORACLE))
    assert (figures["over_cap_percent"], figures["late_reward_share"]) == pytest.approx((0, 1))


def test_the_cache_replays_the_published_model_and_tells_cells_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(baselines, "PUBLISHED_FIT_PERIODS", 12)
    cell = suite_cell("shared-airtime", 100, periods=12)
    first = run_trial(cell, cell.cap, Contender.PUBLISHED, tmp_path)
    monkeypatch.delattr(baselines, "_published")
    again = run_trial(cell, cell.cap, Contender.PUBLISHED, tmp_path)
    assert again.truths == first.truths
    assert [each.safe_share for each in again.decisions] == [each.safe_share for each in first.decisions]
    with pytest.raises(NameError):
        run_trial(suite_cell("shared-airtime", 100, periods=13), cell.cap, Contender.PUBLISHED, tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_text('{"version": 2}')
    with pytest.raises(InputError, match="another release"):
        run_trial(cell, cell.cap, Contender.PUBLISHED, tmp_path)


@pytest.mark.parametrize("who", [Contender.ORACLE, Contender.CONSTANT])
def test_the_oracles_hold_a_cap_under_any_objective(who):
    cell = suite_cell("shared-airtime", 100, periods=30)
    cap_w = cell.cap.power_cap_w
    for make in (Save, lambda **limits: Balance(0.01, **limits)):
        free, capped = (run_trial(cell, goal, who) for goal in (make(), make(power_cap_w=cap_w)))
        assert capped.column("scored_power_w").max() <= cap_w < free.column("scored_power_w").max()
