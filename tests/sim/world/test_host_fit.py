"""Refits the simulated hosts' coefficients to the measurements that they came from."""

import numpy as np
import pytest

from benchmarks import host_fit
from benchmarks.host_fit import columns
from ranwatt_sim.world import host as model
from ranwatt_sim.world import stacks
from ranwatt_sim.world.air import NR_100MHZ
from ranwatt_sim.world.host import DESKTOP, SERVER


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def test_a_halted_cores_share_is_that_of_the_epyc(shared_data):
    def rise_w(idle):
        """From the lowest clock to the highest, with the busy threads taken out."""
        path = shared_data / "host-power/epyc-freq-idle-cores.csv"
        mhz, threads, watts = columns(path, "mhz threads package_w", kernel="compute", deepest_idle=idle)
        low, high = ((mhz == level) & (threads <= 32) for level in (1500, 2500))
        return np.polyfit(threads[high], watts[high], 1)[1] - np.polyfit(threads[low], watts[low], 1)[1]

    assert rise_w("C1") / rise_w("POLL") == pytest.approx(model.HALTED_SHARE, abs=0.005)


def test_the_desktop_is_fitted_with_all_its_cores_awake(shared_data):
    path = shared_data / "host-power/desktop-freq-power.csv"
    mhz, package_w, cores_w = columns(path, "measured_mhz package_w cores_w")
    terms = DESKTOP.cores * np.column_stack([mhz / 1000, (mhz / 1000) ** 3])
    fitted = (np.mean(package_w - cores_w), *np.linalg.lstsq(terms, cores_w)[0])
    assert fitted == pytest.approx((DESKTOP.floor_w, DESKTOP.w_per_ghz, DESKTOP.w_per_ghz3), rel=0.005)
    assert rms(DESKTOP.floor_w + DESKTOP.cores * DESKTOP.core_w(mhz) - package_w) < 1.5


def test_the_server_and_the_gnb_have_the_fitted_coefficients(shared_data):
    folder = shared_data / "host-power"
    gnb = host_fit.fit_gnb_load(folder) | host_fit.fit_gnb_slots()
    for owner, fitted in ((SERVER, host_fit.fit_server(folder)), (NR_100MHZ.stack, gnb)):
        assert {name: getattr(owner, name) for name in fitted} == pytest.approx(fitted, rel=0.005)


def test_the_server_is_within_2_w_of_the_loads_that_it_was_not_fitted_to(shared_data):
    errors_w = host_fit.sweep_errors_w(shared_data / "host-power")
    assert list(errors_w) == [100, 200, 400, 500, 700, 800, 919]
    assert max(map(abs, errors_w.values())) < 2


def test_each_of_the_servers_clocks_saves_about_what_it_did_in_renc():
    steps_w, idle_w = host_fit.clock_steps()
    assert steps_w / idle_w == pytest.approx([37 / 117, 13 / 117], rel=0.25)


def test_slot_times_are_those_of_a_real_srsenb(shared_data):
    idle, dl, ul = (
        np.loadtxt(shared_data / f"srsenb-captures/timing/subframe-us-{case}.txt")
        for case in ("idle-connected", "dl-sat-hi", "ul-sat-hi")
    )
    assert np.median(idle) == pytest.approx(stacks.EMPTY_SLOT_US, abs=1)
    assert [np.median(dl), np.median(ul)] == pytest.approx(
        stacks.EMPTY_SLOT_US + np.array(stacks.FULL_US), abs=1
    )
    levels = 1 - np.geomspace(0.1, 0.001, 20)
    tail = np.quantile(np.concatenate([dl / np.median(dl), ul / np.median(ul)]), levels)
    odds = levels / (1 - levels)
    shape = 1 / np.linalg.lstsq(np.log(odds)[:, None], np.log(tail))[0][0]
    assert shape == pytest.approx(model.TAIL_SHAPE, abs=0.1)
    assert odds ** (1 / model.TAIL_SHAPE) == pytest.approx(tail, rel=0.05)
