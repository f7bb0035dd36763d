"""Meters that lag and UEs that leave, from a simulated cell through the node and its guard to the xApp."""

import threading
from dataclasses import replace

import numpy as np
import pytest

from ranwatt_sim import scenarios
from ranwatt_sim.closed_loop.driver import Driver
from ranwatt_sim.episode import Episode
from ranwatt_sim.evaluation import score
from ranwatt_sim.station.faults import FaultModel
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, goal_values
from ranwatt_xapp.policy import Cap, Save
from tests.xapp.toys import stored

SEED = 200


@pytest.fixture
def run(config, closing, tmp_path_factory):
    def run(scenario, goal, each_period=lambda fleet, period: None, **settings):
        state, truths = tmp_path_factory.mktemp("state"), []
        xapp = closing(XApp(replace(config, state=state, defaults=CellConfig(goal, **settings))))

        def note(truth):
            truths.append(truth)
            each_period(xapp.fleet, len(truths))

        Driver(xapp.address, threading.Event(), scenario.periods).drive(scenario, note)
        return Episode(scenario.world, goal, truths), xapp

    return run


def busy(faults, periods=400):
    return replace(scenarios.steady(SEED, periods), faults=faults)


def test_a_frozen_meter_keeps_the_cap_and_is_named(run, caplog):
    def lower_the_cap(fleet, period):  # So that the power moves, and the reading should have followed.
        if period == 100:
            fleet.store.set_overrides(f"steady-{SEED}", goal=goal_values(Cap(11.5)))

    episode, xapp = run(
        busy(FaultModel(meter_frozen_from=20, meter_step_w=0.1), 200), Cap(12.0), lower_the_cap
    )
    assert episode.column("power_w").max() <= 12
    assert episode.column("power_w")[105:].max() <= 11.5
    [(cell, _)] = xapp.fleet.cells()
    assert "the meter is stale" in cell.meter_warning and "the meter is stale" in caplog.text
    assert cell.accepted.power_w is None


@pytest.mark.parametrize("step_w", [0.0, 0.1, 1.0])
def test_the_loop_slows_to_a_slow_meter_and_still_learns(run, step_w):
    episode, xapp = run(busy(FaultModel(meter_refresh_periods=15, meter_step_w=step_w), 400), Cap(12.0))
    assert episode.column("power_w").max() <= 12
    assert episode.utility[-100:].mean() > 5 * episode.utility[0]
    rows = stored(xapp.fleet, f"steady-{SEED}")
    assert not any(row["cap_unreachable"] for row in rows)
    assert sum(row["rejected"] == "power_w" for row in rows[-150:]) >= 140


def test_a_meter_of_whole_watts_serves_nearly_as_well_as_a_fine_one(run):
    fine, coarse = (run(busy(FaultModel(meter_step_w=step_w), 300), Cap(12.0))[0] for step_w in (0.0, 1.0))
    assert np.mean(coarse.column("power_w") > 12) <= 0.01
    assert coarse.utility[-100:].sum() > 0.8 * fine.utility[-100:].sum()


def test_a_ue_that_leaves_does_not_break_the_cap(run):
    episode, _ = run(busy(FaultModel(idle_every_periods=20), 200), Cap(12.0))
    assert episode.column("power_w").max() <= 12


def test_a_lost_ue_is_rescued_within_the_cap(run):
    scenario = busy(FaultModel(), 120)
    scenario.world.conditions.snr_db[60:, 0] -= 19
    episode, _ = run(scenario, Cap(12.0))
    assert episode.column("ues_lost")[60] and not episode.column("ues_lost")[75:].any()
    assert episode.column("power_w").max() <= 1.02 * 12


@pytest.mark.parametrize(
    "faults", [FaultModel(), FaultModel(reports_ues_lost=True)], ids=["inferred", "told"]
)
def test_ues_that_go_idle_keep_the_saving(run, faults):
    def saved_w(idle_every_periods):
        scenario = scenarios.inelastic_day(SEED, 200, scenarios.STOCK_SRSENB)
        scenario = replace(
            scenario, faults=replace(faults, idle_every_periods=idle_every_periods, idle_ues=3)
        )
        episode, _ = run(scenario, Save(speed_share=0))
        saved_w = score.uncontrolled(scenario, episode).column("power_w") - episode.column("power_w")
        return saved_w, episode.column("offered_bps").any(axis=1)

    (steady_w, _), (idling_w, awake) = saved_w(0), saved_w(16)
    assert steady_w.mean() > 0.5 and 0.6 < awake.mean() < 0.8
    assert idling_w[awake].sum() > 0.9 * steady_w[awake].sum()  # At equal traffic.
    assert idling_w[~awake].mean() > 0


@pytest.mark.parametrize("cap_w", [12.0, 30.0])
def test_a_cell_that_is_paused_under_a_cap_keeps_one_action(run, cap_w):
    def pause(fleet, period):
        if period == 100:
            fleet.store.set_overrides(f"steady-{SEED}", paused=True)

    episode, _ = run(busy(FaultModel(), 300), Cap(cap_w), pause)
    actions = [truth.action for truth in episode.truths[103:]]
    assert sum(map(lambda a, b: a != b, actions, actions[1:])) <= 3
    assert episode.column("power_w").max() <= cap_w
    assert cap_w < 30 or actions[-1] == episode.world.setup.uncontrolled


def test_uncontrolled_blocks_are_not_taken_for_a_knob_that_is_ignored(run):
    _, xapp = run(scenarios.inelastic_day(SEED, 120, scenarios.STOCK_SRSENB), Save(), uncontrolled_share=0.5)
    rows = stored(xapp.fleet, f"inelastic-day-{SEED}")
    assert sum(row["regime"] == "uncontrolled" for row in rows) == 60
    assert not any("not at the level" in row["reason"] for row in rows)
