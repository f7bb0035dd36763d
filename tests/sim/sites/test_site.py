from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.errors import InputError
from ranwatt_common.sites import site_reading
from ranwatt_sim.datasets.load import Load
from ranwatt_sim.sites.episode import run_site
from ranwatt_sim.sites.equipment import CarrierSpec, Equipment
from ranwatt_sim.sites.station import SimulatedSite
from ranwatt_xapp.policy import Decision, Mode, Save

CARRIER = CarrierSpec(dl_mbps=100, ul_mbps=50, idle_w=60, full_w=160, asleep_w=5, wake_s=0)


class Scripted:
    """Keeps the cells awake that a script says, with a row for each period."""

    goal = Save()

    def __init__(self, scenario, awake):
        self.setups, self.rows = scenario.setups, iter(awake)

    def observe(self, reports):
        return {}

    def decide(self):
        return {
            setup.cell_id: Decision(
                usual if awake else usual.with_levels({"awake": 0}), usual, Mode.EXPLOIT, "scripted"
            )
            for setup, awake in zip(self.setups, next(self.rows), strict=True)
            for usual in [setup.uncontrolled]
        }


def site(periods, carriers=(CARRIER,) * 3, mbps=(30, 3), period_ms=60_000):
    return Equipment(carriers, host_w=50).under(Load.of(np.tile(mbps, (periods, 1)) * 1e6, period_ms))


def run(awake, **options):
    scenario = site(len(awake), **options)
    return run_site(scenario, Scripted(scenario, awake))


def test_a_sleeping_carriers_traffic_and_ues_are_at_its_cover():
    awake, asleep = run([(1, 1, 1), (1, 0, 1)]).reports
    assert [report.downlink.arrivals_bps for report in awake.values()] == pytest.approx([10e6] * 3)
    assert [report.downlink.arrivals_bps for report in asleep.values()] == pytest.approx([20e6, 0, 10e6])
    assert [report.uplink.arrivals_bps for report in asleep.values()] == pytest.approx([2e6, 0, 1e6])
    assert [report.ue_count for report in asleep.values()] == [6, 0, 3]
    assert [report.applied.awake for report in asleep.values()] == [True, False, True]


def test_power_and_speed_match_a_case_worked_by_hand():
    episode = run([(1, 1, 1), (1, 0, 1), (1, 0, 0)])
    # The host's 50 W, 60 W for each carrier awake, 5 W for each asleep, and 1 W for each Mbit/s.
    assert episode.power_w == pytest.approx([260, 205, 150])
    assert episode.saving == pytest.approx(1 - 615 / 780)
    assert episode.energy_kwh == pytest.approx(615 / 60 / 1000)
    # A download gets the capacity that the load leaves: 90 of 100 Mbit/s, then 80, then 70.
    assert episode.speed_shares[:, 0] == pytest.approx([1, (2 * 80 + 90) / 270, 70 / 90], rel=1e-3)
    assert episode.speed_shares[:, 1] == pytest.approx([1, (2 * 48 + 49) / 147, 47 / 49], rel=1e-3)
    assert episode.speed_kept[0] == pytest.approx(episode.speed_shares[:, 0].mean())


def test_unequal_carriers_share_the_load_by_capacity():
    carriers = (replace(CARRIER, dl_mbps=50), replace(CARRIER, dl_mbps=100))
    episode = run([(1, 1), (1, 0)], carriers=carriers, mbps=(15, 0))
    assert episode.column("served_bps")[..., 0] == pytest.approx(np.array([[5e6, 10e6], [15e6, 0]]))
    assert episode.speed_shares[1] == pytest.approx([(5 * 35 / 45 + 10 * 35 / 90) / 15, 1], rel=1e-3)


def test_a_waking_carrier_draws_its_idle_power_and_serves_only_after_its_wake_time():
    episode = run([(1, 0), (1, 1), (1, 1), (1, 1)], carriers=(replace(CARRIER, wake_s=75),) * 2, mbps=(20, 0))
    assert episode.column("serving_share")[:, 1] == pytest.approx([0, 0, 0.75, 1])
    assert [reports["site-b"].applied.awake for reports in episode.reports] == [False, False, True, True]
    assert episode.power_w == pytest.approx([135, 190, 190, 190])
    assert episode.column("served_bps")[2, :, 0] == pytest.approx([12.5e6, 7.5e6])
    assert episode.speed_shares[:, 0] == pytest.approx([8 / 9, 8 / 9, 0.75 + 0.25 * 8 / 9, 1], rel=1e-3)


def test_users_whose_cover_sleeps_too_are_not_served():
    scenario = site(1, carriers=(CARRIER,) * 2)
    scenario = replace(scenario, cells=(replace(scenario.cells[0], asleep_w=5), scenario.cells[1]))
    episode = run_site(scenario, Scripted(scenario, [(0, 0)]))
    assert not episode.column("served_bps").any()
    assert episode.speed_kept == (0, 0)
    assert episode.power_w == pytest.approx([60])


def test_one_noisy_meter_reads_the_whole_site():
    episode = run([(1, 1, 1)] * 200)
    errors_w = [site_reading(reports.values()).power_w - 260 for reports in episode.reports]
    assert np.mean(errors_w) == pytest.approx(0, abs=0.5)
    assert np.std(errors_w) == pytest.approx(2.3, rel=0.2)
    assert [report.power_w is None for report in episode.reports[0].values()] == [False, True, True]


def test_time_goes_on_when_the_scenario_starts_over():
    running = SimulatedSite(site(2))
    assert [running.measure()["site-c"].end_unix_ms // 60_000 for _ in range(5)] == [1, 2, 3, 4, 5]


def test_sleeps_are_counted_over_any_24_hours():
    hours = np.ones(60)
    hours[[0, 1, 20, 22, 25, 43, 59]] = 0  # The sleeps at 20, 22, 25 and 43 lie within a day.
    assert run([(1, 1, awake) for awake in hours], period_ms=3_600_000).most_sleeps_a_day == 4


def test_a_policy_may_not_put_a_cell_to_sleep_that_cannot():
    with pytest.raises(InputError, match="site-a cannot set"):
        run([(0, 1, 1)])


def test_the_default_carrier_has_a_commercial_stations_fixed_share_at_12_per_cent_load():
    episode = run([(1,)], carriers=(CarrierSpec(),), mbps=(12, 0))
    assert CarrierSpec().idle_w / episode.column("power_w").item() == pytest.approx(0.83, abs=0.02)
