"""Sleep by load, on simulated sites whose carriers take 100 Mbit/s each. The first covers the others."""

from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Site
from ranwatt_sim.datasets.load import Load
from ranwatt_sim.sites.episode import run_site
from ranwatt_sim.sites.equipment import CarrierSpec, Equipment
from ranwatt_sim.sites.station import SimulatedSite
from ranwatt_xapp.policy import Cap, Save, make_site_policy


def scenario(each_mbps, period_s=1, carriers=2, wake_s=2, **options):
    bps = 1e6 * carriers * np.outer(each_mbps, [1, 0.05])
    equipment = Equipment((CarrierSpec(wake_s=wake_s),) * carriers)
    return equipment.under(Load.of(bps, 1000 * period_s), **options)


def episode(site, goal=None):
    return run_site(site, make_site_policy(site.setups, goal or Save()))


class Driver:
    """Steps a site by hand, so that a test can change or drop Reports, and give orders."""

    def __init__(self, site, goal=None, setups=None):
        self.site, self.policy = SimulatedSite(site), make_site_policy(setups or site.setups, goal or Save())
        self.history = []

    def run(self, periods, orders=None, change=dict):
        for _ in range(periods):
            for cell_id, decision in self.policy.decide(orders).items():
                assert decision.fallback.awake
                self.site.apply(cell_id, decision.action)
            self.history.append(change(self.site.measure()))
            self.policy.observe(self.history[-1])
        return self.policy.decide(orders)


def test_a_carrier_sleeps_while_its_load_is_under_a_tenth_of_the_spare_capacity():
    # (100 − 2·L) / (100 − L) ≥ 0.9 up to L = 9.09 Mbit/s.
    for mbps, asleep in ((8.0, True), (10.5, False)):
        assert episode(scenario([mbps] * 12, period_s=600)).column("asleep")[-1].tolist() == [False, asleep]


def test_a_lower_share_lets_more_carriers_sleep():
    # At 12 Mbit/s each, one sleeper of three carriers keeps 0.91 of the speed, and two keep 0.73.
    site = scenario([12.0] * 12, period_s=600, carriers=3)
    counts = [
        episode(site, Save(speed_share=share)).column("asleep")[-1].sum() for share in (0.95, 0.85, 0.7)
    ]
    assert counts == [0, 1, 2]


def test_a_carrier_serves_again_within_seconds_of_a_step_in_load():
    run = episode(scenario([2.0] * 60 + [50.0] * 30))
    serving = run.column("serving_share")[:, 1]
    assert not serving[40:60].any() and serving[72:].all()


def test_a_carrier_wakes_when_users_lose_a_little_too_much_for_long():
    run = episode(scenario([2.0] * 22 + [11.0] * 40, period_s=60))  # Users lose 12.4 %, and may lose 10.
    asleep = run.column("asleep")[:, 1]
    assert asleep[21:32].all() and not asleep[52:].any()


def test_a_carrier_sleeps_at_most_six_times_a_day():
    run = episode(scenario(([1.0] * 5 + [30.0]) * 26, period_s=600))
    assert run.most_sleeps_a_day == 6


def test_bursts_that_keep_catching_a_carrier_asleep_keep_it_awake():
    bursts = np.where(np.arange(700) % 40 == 39, 40.0, 6.0)  # 2.5 % of the time, over five days.
    run = episode(scenario(bursts, period_s=600))
    severe = (run.speed_shares < 0.85).any(axis=1)
    assert run.column("asleep")[:30, 1].any() and severe[250:].mean() <= 0.0125


def test_without_a_speed_share_a_carrier_sleeps_only_while_its_cover_has_room():
    goal = Save(speed_share=0)
    asleep = [episode(scenario([mbps] * 8, 600), goal).column("asleep")[-1, 1] for mbps in (25.0, 45.0)]
    assert asleep == [True, False]


def test_under_a_cap_a_carrier_sleeps_only_if_the_goal_has_a_speed_share():
    site = scenario([2.0] * 8, 600)
    asleep = [episode(site, goal).column("asleep").any() for goal in (Cap(400), Cap(400, speed_share=0.9))]
    assert asleep == [False, True]


def test_the_knobs_lose_only_the_speed_that_sleep_has_left():
    knobs = replace(ActionSpace.full(), dl_mcs=(28,), ul_mcs=(23,), dl_airtime=(1.0,), ul_airtime=(1.0,))
    run = episode(scenario([12.0] * 120, period_s=10, carriers=3, actions=knobs), Save(speed_share=0.85))
    powers_db = [decision.action.tx_power_db for decision in run.decisions[-1].values()]
    assert run.column("asleep")[-1].sum() == 1 and powers_db[0] == 0 and min(powers_db) < 0
    assert run.speed_shares[40:, 0].mean() >= 0.85


@pytest.mark.parametrize(
    ("change", "orders", "reason"),
    [
        (lambda reports: {"site-b": reports["site-b"]}, None, "the load of 'site-a' is unknown"),
        (
            lambda reports: {**reports, "site-a": replace(reports["site-a"], downlink=Link())},
            None,
            "the load of 'site-a' is unknown",
        ),
        (dict, {"site-b": True}, None),
    ],
)
def test_a_carrier_wakes_if_its_cover_goes_or_by_order(change, orders, reason):
    driver = Driver(scenario([2.0] * 60))
    assert not driver.run(30)["site-b"].action.awake
    decision = driver.run(3, orders, change)["site-b"]
    assert decision.action.awake and decision.sleep_reason == reason


def test_a_cell_that_covers_another_never_sleeps_by_load_and_its_sleep_wakes_the_other():
    site = scenario([1.0] * 60, carriers=3)
    site = replace(site, cells=(*site.cells[:2], replace(site.cells[2], covered_by="site-b")))
    driver = Driver(site)
    assert [each.action.awake for each in driver.run(30).values()] == [True, True, False]
    assert [each.action.awake for each in driver.run(1, {"site-b": False}).values()] == [True, False, True]


@pytest.mark.parametrize("covered_by", [None, "elsewhere"])
def test_a_cell_without_a_cover_in_the_site_stays_awake(covered_by):
    site = scenario([0.0] * 60)
    setups = [site.setups[0], replace(site.setups[1], site=Site("site", covered_by))]
    assert Driver(site, setups=setups).run(40)["site-b"].action.awake


def test_a_carrier_whose_ues_never_reach_the_cover_wakes_and_stays_awake():
    def nobody_at_the_cover(reports):
        idle = Link(arrivals_bps=0.0, throughput_bps=0.0)
        return {**reports, "site-a": replace(reports["site-a"], ue_count=0, downlink=idle, uplink=idle)}

    driver = Driver(scenario([2.0] * 60, period_s=10))
    decision = driver.run(40, change=nobody_at_the_cover)["site-b"]
    assert sum(not reports["site-b"].applied.awake for reports in driver.history) == 7
    assert decision.sleep_reason == "its UEs did not reach 'site-a' when it last slept"


def test_a_restart_remembers_the_days_sleeps():
    site = scenario(([1.0] * 5 + [30.0]) * 7 + [1.0] * 5, period_s=600)
    driver = Driver(site)
    driver.run(42)
    driver.policy = make_site_policy(site.setups, Save())
    driver.policy.recall(driver.history)
    assert driver.run(5)["site-b"].sleep_reason == "it has slept 6 times in 24 hours"


def test_a_lone_cell_wakes_from_an_ordered_sleep_with_what_it_had_learned():
    knobs = replace(ActionSpace.full(), dl_mcs=(28,), ul_mcs=(23,), dl_airtime=(1.0,), ul_airtime=(1.0,))
    site = scenario([10.0] * 200, carriers=1, actions=knobs)
    site = replace(site, cells=(replace(site.cells[0], asleep_w=0.0),), host_w=3.0)
    driver = Driver(site, Save(speed_share=0.7))
    before = driver.run(45)["site-a"]
    assert not driver.run(60, {"site-a": False})["site-a"].action.awake
    after = driver.run(5)["site-a"]
    assert after.action == before.action and before.action.tx_power_db < 0
    assert after.power_w.mean == pytest.approx(driver.site.truth.power_w, rel=0.03)


def test_a_carrier_whose_reports_omit_the_applied_action_still_wakes_under_load():
    def unsaid(reports):
        return {**reports, "site-b": replace(reports["site-b"], applied=None)}

    driver = Driver(scenario([2.0] * 30 + [25.0] * 5, period_s=60))
    assert not driver.run(29, change=unsaid)["site-b"].action.awake
    assert driver.run(3, change=unsaid)["site-b"].action.awake


def test_a_carrier_that_goes_while_asleep_is_presumed_to_have_woken():
    def gone(reports):
        return {"site-a": reports["site-a"]}

    driver = Driver(scenario([2.0] * 60, period_s=60))
    driver.run(30)
    assert not driver.run(1, change=gone)["site-b"].action.awake
    decision = driver.run(10, {"site-b": True}, gone)["site-a"]
    assert decision.power_w.mean == pytest.approx(driver.site.truth.power_w, rel=0.03)
    assert driver.policy.site.cells[1].awake


def test_pauses_and_uncontrolled_blocks_use_up_none_of_the_days_sleeps():
    def uncontrolled(reports):
        return {cell_id: replace(each, ruled_by="operator") for cell_id, each in reports.items()}

    driver = Driver(scenario([2.0] * 100, period_s=600))
    for _ in range(10):
        assert not driver.run(4)["site-b"].action.awake
        driver.run(3, {"site-b": True}, uncontrolled)


def test_without_peak_rates_a_carrier_sleeps_once_its_cover_has_shown_that_it_has_room():
    def bare(reports):
        return {
            cell_id: replace(each, downlink=replace(each.downlink, airtime_used=None))
            for cell_id, each in reports.items()
        }

    site = scenario([1.5] * 10 + [25.0] * 2 + [1.5] * 10, period_s=600)
    driver = Driver(
        site, setups=[replace(k, prbs=None, dl_peak_bps=None, ul_peak_bps=None) for k in site.setups]
    )
    assert driver.run(9, change=bare)["site-b"].sleep_reason.endswith("as a cell declares no peak rate")
    assert not driver.run(12, change=bare)["site-b"].action.awake


def test_a_cover_that_tcp_fills_wakes_its_carrier_whatever_the_speed_share():
    run = episode(scenario([2.0] * 4 + [47.0] * 6, period_s=600), Save(speed_share=0))  # 94 % of the cover.
    assert run.column("asleep")[3:8, 1].tolist() == [True, True, True, False, False]
