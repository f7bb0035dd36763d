import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ranwatt_common.actions import ActionSpace
from ranwatt_sim.world import oracle
from ranwatt_sim.world.fan import FAN
from ranwatt_sim.world.further import ExtraKnobWorld, SimulatedKnob
from ranwatt_sim.world.platform import NUC
from ranwatt_sim.world.radio import Radio
from ranwatt_xapp.policy import Balance, Cap, Save
from tests.sim import samples

PERIODS = 3


def small_world(seed, coupling_w, shared):
    rng = np.random.default_rng(seed)
    airtimes = (0.05, 0.4, 1.0)
    world = samples.world(
        rng.uniform(-3, 20, (PERIODS, 2)).clip(0),
        rng.uniform((9, 4), (30, 24), (PERIODS, 2)),
        ActionSpace((-16.0, -6.0, 0.0), (4, 15, 28), airtimes, (3, 10, 23), airtimes, shared),
        replace(NUC, coupling_w=coupling_w, pass_w_per_mbps=0.05),
        Radio(min_airtime=rng.choice([0.01, 0.1])),
    )
    return replace(world, conditions=replace(world.conditions, power_scale=rng.uniform(0.95, 1.05, PERIODS)))


def brute_force(world):
    """Return the actions and, by action and period: attached, reward, power, and both throughputs."""
    actions, table = list(world.setup.actions), []
    for action in actions:
        for period, offered in enumerate(map(tuple, world.offered_bps)):
            outcome = world.play(period, action, offered, world.ues)
            reward = sum(
                math.log(1 + served / d) for served, d in zip(outcome.served_bps, offered, strict=True) if d
            )
            table.append(
                (world.reach(period, action) == world.ues, reward, outcome.power_w, *outcome.served_bps)
            )
    attached, *rest = np.reshape(table, (len(actions), PERIODS, 5)).transpose(2, 0, 1)
    return actions, attached.astype(bool), *rest


@settings(max_examples=16)
@given(st.integers(0, 10**6), st.sampled_from([0.0, -1.2, 3.0]), st.booleans(), st.floats(0.02, 0.8))
def test_the_oracle_and_the_best_constant_equal_brute_force(seed, coupling_w, shared, delta):
    world = small_world(seed, coupling_w, shared)
    actions, attached, reward, power_w, dl_bps, ul_bps = brute_force(world)
    cap_w = np.where(attached.all(axis=1), power_w.max(axis=1), np.inf).min() + 3 * delta
    curve = Balance(delta, ((10, 0), (12, 0.5), (13, 4)))

    def enough(total):
        return (total(dl_bps) >= 0.9 * total(dl_bps)[-1]) & (total(ul_bps) >= 0.9 * total(ul_bps)[-1])

    for goal, value, allowed, always in (
        (Balance(delta), reward - delta * power_w, attached, attached.all(axis=1)),
        (curve, reward - curve.penalty(power_w), attached, None),
        (Cap(cap_w), reward, attached & (power_w <= cap_w), (attached & (power_w <= cap_w)).all(axis=1)),
        (
            Save(0.9),
            -power_w,
            attached & enough(np.array),
            attached.all(axis=1) & enough(lambda x: x.sum(axis=1)),
        ),
    ):
        best = oracle.optimum(world, goal)
        at = [actions.index(action) for action in best.actions], range(PERIODS)
        assert allowed[at].all()
        assert value[at] == pytest.approx(np.where(allowed, value, -np.inf).max(axis=0), abs=1e-7)
        assert np.array([best.reward, best.power_w]) == pytest.approx(np.array([reward[at], power_w[at]]))
        if always is not None:
            constant = actions.index(oracle.best_constant(world, goal))
            assert always[constant]
            assert value[constant].sum() == pytest.approx(value[always].sum(axis=1).max(), abs=1e-7)


def muffled(world, antennas):
    """One antenna of two: 2 W less, and 9 dB less at the UEs."""
    off = 2 - antennas
    return replace(
        world,
        platform=replace(world.platform, wall_offset_w=world.platform.wall_offset_w - 2 * off),
        conditions=replace(world.conditions, snr_db=world.conditions.snr_db - 9 * off),
    )


@pytest.mark.parametrize("seed", [0, 3])
def test_the_oracles_search_extra_knobs_too(seed):
    plain = small_world(seed, 0.0, shared=True)
    knobs = (replace(FAN, levels=(20.0, 50.0, 80.0)), SimulatedKnob("antennas", (1.0, 2.0), 2.0, muffled))
    world, goal = ExtraKnobWorld(plain, knobs), Balance(0.1)
    actions, attached, reward, power_w, *_ = brute_force(world)
    value = np.where(attached, reward - 0.1 * power_w, -np.inf)
    best = oracle.optimum(world, goal).actions
    assert value[list(map(actions.index, best)), range(PERIODS)] == pytest.approx(value.max(axis=0))
    assert {action["fan_percent"] for action in best} == {50}
    constant = actions.index(oracle.best_constant(world, goal))
    assert value[constant].sum() == pytest.approx(value.sum(axis=1).max())
    usual = world.play(0, world.setup.uncontrolled, (5e6, 5e6), world.ues)
    assert usual == plain.play(0, plain.setup.uncontrolled, (5e6, 5e6), world.ues)


def test_under_a_cap_out_of_reach_it_draws_the_least():
    world = small_world(1, 3.0, shared=False)
    _, attached, _, power_w, *_ = brute_force(world)
    assert oracle.optimum(world, Cap(1.0)).power_w == pytest.approx(
        np.where(attached, power_w, np.inf).min(axis=0)
    )
