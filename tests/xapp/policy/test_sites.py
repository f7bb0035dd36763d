"""Several cells on one meter and one host: the model of power, the cap and the clocks."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.population.cell import Cell
from benchmarks.population.traits import Host, Traits
from benchmarks.site_cap import Meter, rewards, run_site, site_policy
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Link, Processing, Site
from ranwatt_xapp.policy import Cap, Save, Settings, make_site_policy
from ranwatt_xapp.policy.cap_split import Offer, split_watts

METER = Traits(meter_noise=0.003)


def cells(*traits, periods=150):
    return [Cell(Traits(seed=seed, periods=periods, **each)) for seed, each in enumerate(traits)]


def step(site, policy, change=dict):
    decisions = policy.decide()
    reports, truths = zip(*(cell.step(decisions[cell.setup.cell_id].action) for cell in site), strict=True)
    power_w = sum(truth["power_w"] for truth in truths)
    policy.observe(
        change({k.setup.cell_id: replace(r, power_w=power_w) for k, r in zip(site, reports, strict=True)})
    )
    return list(decisions.values()), truths


@pytest.mark.parametrize("seed", range(20))
def test_the_split_of_watts_is_as_good_as_brute_force(seed):
    rng = np.random.default_rng(seed)
    offers = [Offer(rng.integers(-20, 20, 6).astype(float), rng.normal(size=6)) for _ in range(4)]
    room_w = float(rng.integers(-40, 30))
    choices = np.array(list(itertools.product(*(zip(*offer, strict=True) for offer in offers)))).sum(axis=1)
    added_w = split_watts(offers, room_w, 1.0)
    if (fits := choices[:, 0] <= room_w).any():
        gain = sum(k.gain[k.added_w == watts].max() for k, watts in zip(offers, added_w, strict=True))
        assert added_w.sum() <= room_w and gain == pytest.approx(choices[fits, 1].max())
    else:
        assert added_w.sum() == choices[:, 0].min()


@pytest.fixture(scope="module")
def capped():
    """Two busy cells, of which the second needs ten times the watts for the same traffic."""
    busy = {"knobs": "shared", "load": 0.7, "link_w": (0.5, 0.5)}
    site = cells({**busy, "amplifier_w": 4.0}, {**busy, "amplifier_w": 40.0}, periods=200)
    policy = site_policy(site, Cap(45.0))
    return site, policy, *run_site(site, policy, Meter(METER), 150)


def test_a_cap_goes_to_the_cell_that_serves_most_with_it(capped):
    site, _, power_w, served = capped
    cheap, dear = (
        own[0, 100:].sum() / cell.offered_bps[100:150, 0].sum()
        for cell, own in zip(site, served, strict=True)
    )
    assert cheap > 0.97 and 0.25 < dear < 0.6
    assert power_w.max() <= 45.0 and power_w[100:].mean() > 41.0


def test_all_the_cells_can_fall_back_together_within_the_cap(capped):
    site, policy, *_ = capped
    fallbacks = [dict(decision.fallback.items()) for decision in policy.decide().values()]
    full_w = sum(
        cell.carry(149, levels, (1e12, 0.0))[3] for cell, levels in zip(site, fallbacks, strict=True)
    )
    assert 38.0 < full_w <= 45.0


def test_a_cell_that_falls_silent_keeps_its_watts_of_the_cap(capped):
    site, policy, *_ = capped
    held, powers_w = policy.decide()["cell-1"].fallback, []
    for _ in range(25):
        report, truth = site[0].step(policy.decide()["cell-0"].action)
        powers_w.append(truth["power_w"] + site[1].step(held)[1]["power_w"])
        policy.observe({"cell-0": replace(report, power_w=powers_w[-1])})
    assert max(powers_w) <= 45.0 and rewards(site[0], truth["served_bps"])[174] > 1.3


def test_one_meter_teaches_each_cell_its_own_tx_power():
    site = cells({"snrs_db": (40.0,), "amplifier_w": 30.0}, {"snrs_db": (12.0,), "amplifier_w": 10.0})
    policy = site_policy(site, Save())
    (near, far), truths = [step(site, policy) for _ in range(80)][-1]
    assert near.action.tx_power_db <= -10 and far.action.tx_power_db >= -1
    assert near.power_w.mean == pytest.approx(sum(truth["power_w"] for truth in truths), rel=0.02)


def test_the_clocks_answer_to_the_cell_with_the_slowest_slots():
    def settled_mhz(*full_shares):
        hosts = [{"knobs": "none", "host": Host(full=(share, 0.1)), "load": 0.6} for share in full_shares]
        site = cells(*hosts)
        policy = site_policy(site, Save())
        periods = [step(site, policy) for _ in range(70)]
        assert not any(truth["made_late"] for _, truths in periods for truth in truths)
        (level,) = {decision.action["cpu_mhz"] for decision in periods[-1][0]}
        return level

    assert settled_mhz(0.1, 0.1) + 500 <= settled_mhz(0.1, 0.4) < 3000


@pytest.mark.parametrize("silent", [False, True])
def test_the_clocks_rise_when_any_cells_slot_times_are_unknown(silent):
    def untimed(reports):
        other = {} if silent else {"cell-1": replace(reports["cell-1"], processing=Processing())}
        return {"cell-0": reports["cell-0"], **other}

    site = cells(*[{"knobs": "none", "host": Host()}] * 2)
    policy = site_policy(site, Save())
    assert [step(site, policy) for _ in range(20)][-1][0][0].action["cpu_mhz"] < 2000
    step(site, policy, untimed)
    assert policy.decide()["cell-0"].action["cpu_mhz"] == 3000


def test_a_policy_for_one_cell_refuses_a_site_of_several():
    with pytest.raises(InputError, match="'published' controls one cell, and this site has 2"):
        make_site_policy([cell.setup for cell in cells({}, {})], Cap(30), Settings(model="published"))


def test_a_cap_that_the_other_cells_can_meet_costs_no_cell_its_far_ue():
    far, near = {"snrs_db": (2.0, 30.0), "amplifier_w": 80.0}, {"snrs_db": (40.0,), "amplifier_w": 60.0}
    site = cells(far, near)
    policy = site_policy(site, Save(speed_share=1.0))
    usual_w = sum(truth["power_w"] for truth in [step(site, policy) for _ in range(30)][-1][1])
    policy.goal = Cap(0.85 * usual_w)
    periods = [step(site, policy)[1] for _ in range(25)]
    assert min(truths[0]["tx_power_db"] for truths in periods) >= -4
    assert sum(truth["power_w"] for truth in periods[-1]) <= 0.85 * usual_w


def test_a_slow_meter_still_teaches_a_site_in_which_one_cell_keeps_changing():
    site = cells({}, {}, {})
    policy, meter = site_policy(site, Save()), Meter(replace(METER, meter_periods=5))
    for period in range(60):
        actions = [cell.setup.uncontrolled for cell in site]
        actions[0] = actions[0].with_levels({"tx_power_db": -6 * (period % 3 == 0)})
        reports, truths = zip(*(k.step(action) for k, action in zip(site, actions, strict=True)), strict=True)
        reading_w = meter.read(sum(truth["power_w"] for truth in truths))
        policy.observe({f"cell-{at}": replace(each, power_w=reading_w) for at, each in enumerate(reports)})
    policy.decide()
    assert policy.site.power.gp.inliers >= 10


def test_a_silent_cell_keeps_its_watts_of_the_cap_through_a_lull_in_its_traffic():
    site = cells(*[{"knobs": "shared", "load": 0.7, "link_w": (0.5, 0.5), "amplifier_w": 30.0}] * 2)
    policy = site_policy(site, Cap(50.0))
    run_site(site, policy, Meter(METER), 60)
    held, powers_w = dict(policy.decide()["cell-1"].fallback.items()), []
    for offered_bps in [0.0] * 40 + [1e12] * 3:
        report, truth = site[0].step(policy.decide()["cell-0"].action)
        powers_w.append(truth["power_w"] + site[1].carry(59, held, (offered_bps, 0.0))[3])
        policy.observe({"cell-0": replace(report, power_w=powers_w[-1])})
    assert powers_w[39] + 2 < max(powers_w) <= 50.0


def test_a_cell_that_falls_asleep_while_the_baseline_is_read_does_not_hold_the_clocks_up():
    site = cells(*[{"knobs": "none", "amplifier_w": 0, "host": Host(), "load": 0.1}] * 2)
    first, second = (replace(cell.setup, site=Site("site")) for cell in site)
    first = replace(first, actions=replace(first.actions, more={**first.actions.more, "awake": (0, 1)}))
    policy, rng = make_site_policy([first, second], Save()), np.random.default_rng(0)
    asleep = {"downlink": Link(), "uplink": Link(), "ue_count": 0, "processing": Processing()}
    awake = True
    for _ in range(120):
        decisions = policy.decide({first.cell_id: awake})
        awake = awake and "the baseline runs" not in decisions[first.cell_id].reason
        reports = {k.setup.cell_id: k.step(decisions[k.setup.cell_id].action)[0] for k in site}
        if not awake:
            sleeping = decisions[first.cell_id].action.with_levels({"awake": 0})
            reports[first.cell_id] = replace(reports[first.cell_id], applied=sleeping, **asleep)
        power_w = sum(k.power_w for k in reports.values() if k.applied.awake) * rng.normal(1, 0.02)
        policy.observe({cell_id: replace(each, power_w=power_w) for cell_id, each in reports.items()})
    assert not awake
    assert decisions[second.cell_id].action["cpu_mhz"] < 2000
