"""Users keep their speed, and the cell its saving, where the CQI or the MCS hides part of the rate."""

import numpy as np
import pytest

from benchmarks.population.cell import Cell
from benchmarks.population.judge import ALL, judge_save, run, speed_kept
from benchmarks.population.traits import Traits, draw, draw_nr
from ranwatt_xapp.policy import Save, Settings, make_policy, tx_trial
from ranwatt_xapp.policy.models.channel import KnobGains
from ranwatt_xapp.policy.rules import coverage


def kept_speed(cell, periods):
    """Return the least share of their speed that users keep under the default goal, in the first periods."""
    truth = run(cell, make_policy(cell.setup, Save()), periods)
    capacities_bps = np.array(cell.carry(ALL, cell.baseline)[0])
    capacities_bps[:, :periods] = truth["capacity_bps"].T
    return speed_kept(cell, capacities_bps)


@pytest.mark.parametrize(("seed", "periods"), [(143, 480), (145, 1100)])
def test_the_rate_lost_at_a_lower_whole_cqi_is_not_taken_for_a_change_in_the_cell(seed, periods):
    assert draw(seed, "save").whole_cqi
    assert kept_speed(Cell(draw(seed, "save")), periods) > 0.88


def test_a_cap_on_a_light_uplinks_mcs_allows_for_a_stack_that_picks_a_higher_mcs_than_its_table():
    traits = draw(113, "save")
    assert traits.knobs == "five"
    assert traits.adaptation_cqi > 3
    assert kept_speed(Cell(traits), 250) > 0.88


class ChangedCell(Cell):
    """In each period, the downlink's rate and load are a multiple of the usual ones, at the same CQI."""

    def __init__(self, traits, factors):
        self._factors = factors
        super().__init__(traits)
        self.load_bps[:, 0] *= factors
        self.offered_bps[:, 0] *= factors

    def rates_bps(self, at, levels, heard=None):
        downlink, uplink = super().rates_bps(at, levels, heard)
        return self._factors[at] * downlink, uplink


CHANGES = {
    "a step down": ([149, 150], [1, 0.8]),
    "a step up": ([149, 150], [1, 1.25]),
    "a dip": ([149, 150, 189, 190], [1, 0.8, 0.8, 1]),
    "a ramp": ([150, 250], [1, 1.25]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("snr_db", [26.0, 29.0])
def test_a_real_change_in_the_rate_is_not_taken_for_an_effect_of_tx_power(change, snr_db):
    traits = Traits(seed=1, periods=400, snrs_db=(snr_db, snr_db + 2), fading_db=0.5)
    cell = ChangedCell(traits, np.interp(range(400), *CHANGES[change]))
    truth = run(cell, make_policy(cell.setup, Save()), 400)
    assert speed_kept(cell, truth["capacity_bps"].T) > 0.88
    assert np.median(truth["tx_power_db"][250:]) < 0


def test_a_step_down_that_is_wrongly_predicted_to_be_too_slow_is_tried_and_kept():
    figures = judge_save(draw_nr(17020, "save", periods=400), make_policy)
    assert figures["share"] > 0.6
    assert figures["speed"] > 0.88


def trial_periods(explore_sigmas=None, **changes):
    """Return the periods of a cell's trials. Its first step down is nearly fast enough."""
    traits = Traits(
        **{"periods": 400, "snrs_db": (20.0,), "load": 0.4, "udp": False, "jitter": 0.15} | changes
    )
    cell = Cell(traits)
    policy, periods = make_policy(cell.setup, Save(), Settings(explore_sigmas=explore_sigmas)), []
    for period in range(traits.periods):
        decision = policy.decide()
        periods += [period] * (decision.reason == tx_trial.REASON)
        policy.observe(cell.step(decision.action)[0])
    return periods


def test_trials_of_a_level_that_is_too_slow_last_a_period_and_grow_rare():
    waits = np.diff(trial_periods())
    assert waits.min() >= 25
    assert waits[-1] >= 100


def test_no_level_is_tried_if_no_report_would_show_its_rate():
    assert not trial_periods(absent=frozenset({"airtime_used", "mcs_used"}))


def test_no_level_is_tried_without_exploration():
    assert not trial_periods(explore_sigmas=0)


def test_no_level_is_tried_that_a_rule_forbids(monkeypatch):
    monkeypatch.setattr(coverage, "LEAST_SNR_DB", 25.0)  # The UE then has no margin to give.
    assert not trial_periods()


def test_a_gain_that_was_learned_wrongly_is_put_right_by_the_errors_that_it_causes():
    gains, nominal, lower = KnobGains({"tx_power_db": (-2.0, 0.0)}), {"tx_power_db": 0}, {"tx_power_db": -2}
    for true_db, moves in ((0.0, 3), (2.0, 20)):  # At first, a whole CQI hides the step.
        for _ in range(moves):
            gains.learn(lower, nominal, true_db - (gains.at(nominal) - gains.at(lower)), std_db=0.01)
    assert gains.at(nominal) - gains.at(lower) == pytest.approx(2, abs=0.3)
