"""The clock in closed loop, on a host that shares nothing with the simulator and draws every slot."""

import math
from dataclasses import replace

import numpy as np
import pytest

from ranwatt_common.messages import Link, Processing, Report, Setup
from ranwatt_sim.suite import only
from ranwatt_xapp.policy import RECALL_PERIODS, Save, make_policy
from ranwatt_xapp.policy.models import slot_time
from ranwatt_xapp.policy.models.lateness import LatenessMargin

TOP_MHZ = 4000.0
PEAKS_BPS = 36e6, 23e6


class Host:
    """At the top clock an empty slot takes 5 % of its deadline, and each full link adds 6 %."""

    def __init__(self):
        space = replace(only(), more={"cpu_mhz": tuple(np.arange(900, TOP_MHZ + 1, 100).tolist())})
        self.policy, self.rng = (
            make_policy(Setup("host", space, 1000, prbs=50), Save()),
            np.random.default_rng(0),
        )
        self.sequence = 0

    def run(self, periods, load=0.4, *, neighbour=1.0, empty=0.05, stall=lambda: 0.0, extra_work=lambda: 0.0):
        """Return the clock by period, and whether it made a slot late."""
        rng, clocks, made_late = self.rng, [], []
        for _ in range(periods):
            action = self.policy.decide().action
            mhz, busy = action["cpu_mhz"], rng.random((2, 1000)) < load
            work = neighbour * (empty + 0.06 * busy.sum(0)) * np.exp(rng.laplace(0, 0.07, 1000))
            work[0] += extra_work()
            waits = np.r_[np.zeros(999), stall()]
            times = work * TOP_MHZ / mhz + waits
            links = (
                Link(15.0, 0.0, bps, bps, int(1e6 * (rng.random() < load)), True, mcs_used=mcs)
                for bps, mcs in zip((busy.mean(1) * PEAKS_BPS).tolist(), (28.0, 23.0), strict=True)
            )
            slack = Processing(float(times.max()), float(times.mean()), int((times > 1).sum()))
            self.sequence += 1
            power_w = (10 + (mhz / 1000) ** 2) * rng.normal(1, 0.005)
            self.policy.observe(Report(self.sequence, action, *links, power_w, processing=slack))
            clocks.append(mhz)
            made_late.append(np.any((times > 1) & (work + waits <= 1)))
        return np.array(clocks), np.array(made_late)


@pytest.fixture
def settled():
    host = Host()
    clocks, made_late = host.run(150)
    assert clocks[-1] < TOP_MHZ / 2
    assert not made_late.any()
    return host, clocks[-1]


@pytest.mark.parametrize("stall", [0.6, 1.2, 5.0])
def test_one_stall_does_not_keep_the_clock_up(settled, stall):
    host, mhz = settled
    host.run(1, stall=lambda: stall)
    clocks, _ = host.run(80)
    assert clocks[2:].max() < 1.2 * mhz
    assert clocks[-1] <= mhz


def test_a_host_that_often_stalls_is_still_slowed():
    host = Host()
    clocks, _ = host.run(600, stall=lambda: (host.rng.random() < 0.1) * (0.7 + host.rng.exponential()))
    assert np.median(clocks[300:]) <= TOP_MHZ / 2


@pytest.mark.parametrize("first_stall", [0.0, 3.0])
def test_a_rare_costly_slot_is_not_taken_for_a_stall_for_long(first_stall):
    host = Host()
    host.run(1, stall=lambda: first_stall)
    mhz = host.run(150)[0][-1]
    needed_mhz = 0.5 * TOP_MHZ
    clocks, made_late = host.run(600, extra_work=lambda: 0.4 * (host.rng.random() < 0.05))
    assert 0 < made_late.sum() <= 8  # Of about 30.
    assert mhz < 0.9 * needed_mhz < clocks[-1] < TOP_MHZ


def test_a_neighbour_raises_the_clock_in_one_period_and_only_while_it_lasts(settled):
    host, mhz = settled
    clocks, made_late = host.run(60, neighbour=1.5)
    assert clocks[1:].min() > 1.35 * mhz
    assert clocks[-1] < 1.8 * mhz
    assert not made_late[1:].any()
    assert host.run(80)[0][-1] < 1.2 * mhz


def test_the_clock_rises_as_more_slots_are_full():
    host = Host()
    light, _ = host.run(250, 0.03)
    heavy, made_late = host.run(100, 1.0)
    assert light[-30:].mean() < heavy[-30:].mean() < TOP_MHZ / 2
    assert made_late.sum() <= 1


def test_a_quiet_night_leaves_room_for_a_full_slot(settled):
    host, mhz = settled
    night, _ = host.run(2 * RECALL_PERIODS + 100, 0.0)
    morning, made_late = host.run(30)
    assert night[-1] < mhz
    assert not made_late.any()
    assert morning[1:].min() >= 0.85 * mhz


def test_a_quiet_weekend_that_fills_the_window_does_not_forget_the_full_slots(monkeypatch):
    monkeypatch.setattr(slot_time, "RECALL_PERIODS", 100)
    host = Host()
    mhz = host.run(100)[0][-1]
    for _ in range(16):  # Each visit of a neighbour leaves its surprises.
        host.run(8, 0.0, neighbour=1.4)
        host.run(8, 0.0)
    weekend, _ = host.run(40, 0.0)
    assert 0.85 * mhz <= weekend.min() <= weekend[-1] <= 1.3 * mhz


def test_slots_that_are_cheaper_without_ues_do_not_lower_the_clock(settled):
    host, mhz = settled
    host.run(100, 0.0)
    night, _ = host.run(200, 0.0, empty=0.02)
    morning, made_late = host.run(60, 1.0)
    assert night.min() >= 0.85 * mhz
    assert not made_late[1:].any()  # The host has never had this load before.
    assert morning[-1] < 1.3 * mhz


def test_a_neighbour_that_comes_and_goes_in_the_night_is_forgotten(settled):
    host, mhz = settled
    host.run(100, 0.0)
    assert host.run(40, 0.0, neighbour=1.8)[0][-1] > 1.5 * mhz
    assert host.run(150, 0.0)[0][-1] < 1.25 * mhz


@pytest.mark.parametrize("share", [0.0, 1e-300, 1e-6])
def test_a_timer_that_reads_next_to_nothing_is_no_view_of_slack(settled, share):
    host, mhz = settled
    host.run(10, neighbour=share)
    assert "slot times are unknown" in host.policy.decide().reason
    clocks, made_late = host.run(40)
    assert clocks[0] == TOP_MHZ
    assert 0.85 * mhz <= clocks.min() <= clocks[-1] <= 1.2 * mhz
    assert not made_late.any()


def test_the_clock_stays_up_on_a_host_that_is_always_late():
    host = Host()
    assert host.run(40, stall=lambda: 2.0)[0].min() == TOP_MHZ


@pytest.mark.parametrize("index", [0.05, 0.1])
def test_the_tail_is_gumbels_quantile(index):
    errors = np.random.default_rng(0).gumbel(0, index, 1000)
    assert slot_time.tail_quantile(errors) == pytest.approx(-index * math.log(-math.log(0.999)), abs=index)


def test_late_periods_are_excused_only_as_far_as_the_top_clock_has_them_too():
    def margin(top_every, low_every):
        lateness = LatenessMargin()
        for slowing, every in ((2.0, low_every), (1.0, top_every)):
            for period in range(1, 201):
                late = period % every == 0
                lateness.observe(late, 1.5 if late else 0.5, slowing)
        return lateness.margin

    assert margin(top_every=20, low_every=20) == margin(top_every=999, low_every=200) == 0
    assert 0 < margin(top_every=100, low_every=20) < margin(top_every=999, low_every=20)


def test_an_hour_at_a_clock_that_was_stuck_too_low_is_forgotten_within_a_day():
    lateness = LatenessMargin()
    for _ in range(3600):
        lateness.observe(True, 1.2, 3.0)
    assert lateness.margin > math.log(5000 / 400)
    for _ in range(86_400):
        lateness.observe(False, 0.4, 1.0)
    assert lateness.margin == 0


def test_a_long_spell_at_a_low_clock_does_not_make_the_top_seem_cheap():
    host = Host()
    settled_mhz = host.run(1200)[0][-1]
    assert host.run(500, 0.0)[0].max() <= settled_mhz + 200
