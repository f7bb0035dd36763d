"""Refits the simulated hosts' coefficients to the measurements that they came from."""

import csv

import numpy as np
import pytest
from scipy.optimize import curve_fit

from ranwatt_sim.world import host as model
from ranwatt_sim.world.host import DESKTOP, SERVER


def columns(path, names, **where):
    with path.open() as file:
        rows = [row for row in csv.DictReader(file) if where.items() <= row.items()]
    return np.array([[float(row[name]) for name in names.split()] for row in rows]).T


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


def test_the_server_has_the_xeons_curve_and_the_gnb_sockets_levels(shared_data):
    def package_w(at, floor_w, uncore_cores, linear, cubic):
        ghz, busy = at
        awake = busy + model.HALTED_SHARE * (16 - busy)
        return floor_w + (2 * uncore_cores + awake) * (linear * ghz + cubic * ghz**3)

    path = shared_data / "host-power/xeon-dvfs-equal-work.csv"
    mhz, busy, watts = columns(path, "set_mhz busy_cpus package_w", workload="memcached", governor="fixed")
    fitted = curve_fit(package_w, (mhz / 1000, busy), watts, (30, 4, 1, 0.1))[0]
    assert fitted[1:] == pytest.approx((SERVER.uncore_cores, SERVER.w_per_ghz, SERVER.w_per_ghz3), rel=0.005)
    assert rms(package_w((mhz / 1000, busy), *fitted) - watts) < 2

    path = shared_data / "host-power/gnb-socket-power.csv"
    [[empty_w]], [[idle_w]] = (
        columns(path, "package_w", stack="OCUDU", state=state) for state in ("no gNB", "UE idle")
    )
    assert SERVER.package_w(0.0) == pytest.approx(empty_w, abs=0.1)
    assert SERVER.idle_w == pytest.approx(idle_w, abs=0.1)


def test_slot_times_are_those_of_a_real_srsenb(shared_data):
    idle, dl, ul = (
        np.loadtxt(shared_data / f"srsenb-captures/timing/subframe-us-{case}.txt")
        for case in ("idle-connected", "dl-sat-hi", "ul-sat-hi")
    )
    assert np.median(idle) == pytest.approx(model.EMPTY_SLOT_US, abs=1)
    assert [np.median(dl), np.median(ul)] == pytest.approx(
        model.EMPTY_SLOT_US + np.array(model.FULL_US), abs=1
    )
    levels = 1 - np.geomspace(0.1, 0.001, 20)
    tail = np.quantile(np.concatenate([dl / np.median(dl), ul / np.median(ul)]), levels)
    odds = levels / (1 - levels)
    shape = 1 / np.linalg.lstsq(np.log(odds)[:, None], np.log(tail))[0][0]
    assert shape == pytest.approx(model.TAIL_SHAPE, abs=0.1)
    assert odds ** (1 / model.TAIL_SHAPE) == pytest.approx(tail, rel=0.05)
