"""Cells that share nothing with the simulator, and lie far from the prior."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_common.messages import Link, Report, Setup
from ranwatt_xapp.policy import Cap, Save, make_policy

PEAKS_BPS = np.array([33e6, 24e6])


@dataclass
class Cell:
    """One UE and no queues, with rates and CQI that are linear in the SNR, and only four fields a link."""

    idle_w: float = 10.0
    cpu_w: float = 2.0
    amplifier_w: float = 3.0
    snr_db: float = 24.0
    admitted_only: bool = False
    meter_freezes_at: float = math.inf

    def run(self, goal, loads):
        """Return the true power by period, and the traffic served as a share of the peak."""
        rng = np.random.default_rng(0)
        policy = make_policy(Setup("far", ActionSpace.full(), 1000, prbs=50), goal)
        powers_w, shares = [], []
        for period, load in enumerate(loads):
            action = policy.decide().action
            snr_db = np.array([self.snr_db + action.tx_power_db, 18]) + rng.normal(0, 0.3, 2)
            mcs = np.minimum([action.dl_mcs, action.ul_mcs], np.clip(snr_db + 5, 0, 28))
            rate = 0.04 + 0.96 * (mcs / 28) ** 1.35
            heard = snr_db[0] > -6
            offered = load * rng.lognormal(0, 0.03, 2)
            served = heard * np.minimum(offered, rate * [action.dl_airtime, action.ul_airtime])
            airtime = served / rate
            radiated = 10 ** (action.tx_power_db / 10) * (0.1 + 0.9 * airtime[0])
            power_w = self.idle_w + self.cpu_w * (airtime + served).mean() / 2 + self.amplifier_w * radiated
            if period < self.meter_freezes_at:
                reading_w = power_w * rng.normal(1, 0.01)
            arrivals = served if self.admitted_only else offered
            links = (
                Link(float(cqi) if heard else None, 0.0, float(d), float(r), None, self.admitted_only)
                for cqi, d, r in zip(
                    np.clip(snr_db / 2 + 3, 0, 15), *(PEAKS_BPS * [arrivals, served]), strict=True
                )
            )
            policy.observe(Report(period + 1, action, *links, reading_w))
            powers_w.append(power_w)
            shares.append(served)
        return np.array(powers_w), np.array(shares)


@pytest.mark.parametrize("quiet_periods", [0, 50])
@pytest.mark.parametrize(
    ("cell", "cap_w"),
    [(Cell(10, 10, 0), 13), (Cell(20, 5, 280), 60), (Cell(100, 30, 200), 160)],
    ids=["cpu", "amplifier", "server"],
)
def test_the_cap_holds_where_work_costs_far_more_than_idling(cell, cap_w, quiet_periods):
    powers_w, shares = cell.run(Cap(cap_w), [0.005] * quiet_periods + [0.8] * 60)
    assert powers_w.max() < 1.03 * cap_w
    assert shares[-20:].mean() > 0.15


def test_a_frozen_meter_does_not_make_work_look_free():
    powers_w, _ = Cell(meter_freezes_at=10).run(Cap(11.5), [0.9] * 100)
    assert powers_w.max() < 11.5


def test_a_ue_that_the_initial_safe_action_cannot_reach_is_found():
    _, shares = Cell(snr_db=10).run(Cap(20), [0.2] * 40)
    assert not shares[0].any()
    assert shares[-10:].mean() > 0.19


def test_a_loose_cap_does_not_starve_a_node_that_counts_only_what_it_admitted():
    _, shares = Cell(admitted_only=True).run(Cap(20), [0.3] * 100)
    assert shares[-50:].mean() > 0.28


def test_save_serves_its_share_of_the_bits_when_they_come_in_bursts():
    loads = np.tile([0.5] * 2 + [0.002] * 8, 40)
    _, shares = Cell().run(Save(), loads)
    assert shares[200:].mean() > 0.985 * loads.mean()


def test_save_follows_a_step_that_no_field_reveals():
    _, shares = Cell(admitted_only=True).run(Save(), [0.05] * 55 + [0.5] * 100)
    assert shares[58:].mean() > 0.495
