"""Workloads whose truth between the snapshots is known."""

import numpy as np
import pytest

from ranwatt_agent.bridge import Snapshots, fit

TIMES_S = np.linspace(0, 1, 13)
HALFWAY_S = (TIMES_S[1:] + TIMES_S[:-1]) / 2


def smooth(rng, time_s, shape):
    return 1000 + 300 * np.sin(6 * time_s + np.arange(shape[1])) + 50 * rng.standard_normal(shape)


def sparse(rng, time_s, shape):
    return (rng.random(shape) < 0.1) * rng.poisson(40, shape) + 5000.0 * (time_s == 0)


def phases(rng, time_s, shape):
    busy = rng.random((shape[0], 1)) < 0.5 + 0.45 * np.sin(7 * time_s)
    return np.where(busy, 1000, 200) + 20 * rng.standard_normal(shape)


def fitted(workload, runs, counters):
    rng = np.random.default_rng(0)
    return fit(Snapshots(TIMES_S, [workload(rng, t, (runs, counters)) for t in TIMES_S]))


@pytest.mark.parametrize(
    ("workload", "runs", "counters", "least"),
    [(smooth, 200, 1, 0.87), (smooth, 100, 12, 0.87), (smooth, 8, 3, 0.78), (phases, 200, 3, 0.87)],
)
def test_the_band_holds_about_nine_tenths_of_new_values(workload, runs, counters, least):
    bridge, rng = fitted(workload, runs, counters), np.random.default_rng(1)
    inside = []
    for time_s in HALFWAY_S[::2]:
        low, high = bridge.predict(time_s).quantiles([0.05, 0.95])
        values = workload(rng, time_s, (500, counters))
        inside.append((low <= values) & (values <= high))
    assert least < np.mean(inside) < 0.95


def test_a_mostly_zero_counter_stays_so_even_after_a_burst():
    bridge = fitted(sparse, 200, 2)
    for time_s in HALFWAY_S[1:5]:
        assert 0.85 < (bridge.predict(time_s).points == 0).mean() < 0.95


def test_the_mean_bends_towards_a_peak_between_snapshots():
    bridge = fitted(smooth, 500, 1)
    time_s = HALFWAY_S[3]
    line = np.mean(bridge.snapshots.clouds[3:5])
    assert line + 2 < bridge.predict(time_s).mean[0] < 1000 + 300 * np.sin(6 * time_s) + 5


def test_runs_that_switch_phase_are_seldom_put_in_between():
    assert fitted(smooth, 200, 3).calibration.jump == 0
    points = fitted(phases, 200, 3).predict(HALFWAY_S[5]).points
    assert ((points > 300) & (points < 900)).mean() < 0.1


def test_one_odd_snapshot_does_not_make_runs_jump():
    def late_start(rng, time_s, shape):
        return rng.normal(100 if time_s else 0, 3, shape)

    assert fitted(late_start, 100, 2).calibration.jump == 0
