import itertools

import numpy as np
import pytest

from ranwatt_agent.bridge import Series
from ranwatt_agent.bridge.paths import SamplePath, SamplePaths
from ranwatt_agent.bridge.surface import Surface
from ranwatt_agent.bridge.transport import Durations, RunTransport

GRID = np.array(list(itertools.product((2, 4, 8), (100, 200, 400, 800))), dtype=float)


def two_phases(mibps):
    """1e8 instructions in 0.1 s, and then 1e7, with 1e6 misses, in 80 / mibps seconds."""
    edges_s = [0, 0.1, 0.1 + 80 / mibps]
    time_s = np.append(np.arange(0.01, edges_s[-1] - 1e-6, 0.01), edges_s[-1])
    totals = [np.interp(np.append(0, time_s), edges_s, each) for each in ([0, 1e8, 1.1e8], [0, 0, 1e6])]
    return Series(time_s, np.diff(totals).T)


def test_a_phase_keeps_its_speed_and_its_place_while_another_slows_down():
    transport = RunTransport(
        GRID, [SamplePaths([SamplePath.of(two_phases(mibps), 0.01, [0])], 0.01) for _, mibps in GRID]
    )
    point = np.array([3, 160.0])
    assert transport.lengths.predict(point).quantiles([0.5]) == pytest.approx(0.6, rel=0.01)
    paths = transport.predict(point)
    assert paths.sampled(0.05).mean == pytest.approx([1e7, 0], rel=0.03)
    assert paths.sampled(0.3).mean == pytest.approx([2e5, 2e4], rel=0.03)
    times_s, counts = paths.curve(0.6)
    assert (len(times_s), times_s[-1]) == (60, 0.6)
    assert counts.sum(axis=0) == pytest.approx([1.1e8, 1e6], rel=0.02)


def test_the_interval_holds_new_runs_of_a_scattered_design():
    rng = np.random.default_rng(0)
    points = np.exp(rng.uniform(0, 2, (120, 2)))
    times_s = (1 + 2 / points[:, 0] + 1 / points[:, 1]) * rng.lognormal(0, 0.03, 120)
    durations = Durations(points[:40], times_s[:40, None])
    low, high = np.hstack([durations.predict(point).quantiles([0.05, 0.95]) for point in points[40:]])
    assert 0.8 <= np.mean((low <= times_s[40:]) & (times_s[40:] <= high)) <= 0.98


def test_two_allocations_give_a_wide_interval():
    estimate = Surface(np.array([[1.0], [4.0]]), np.array([[0.0], [1.0]])).estimate(np.array([[2.0]]))
    low, high = estimate.quantiles(np.array([0.05, 0.95]))
    assert low < 0 < estimate.mean < 1 < high


def test_alignment_pairs_each_runs_place_with_every_runs_rate():
    def run(*counts):
        return SamplePath.of(
            Series(np.arange(1.0, len(counts) + 1), np.array(counts, dtype=float)[:, None]), 1, [0]
        )

    paths = SamplePaths([run(8, 2), run(4, 4, 1, 1)], 1)  # In the second interval, at 90 % and at 60 %.
    assert paths.sampled(2).points.ravel().tolist() == [2, 4]
    assert sorted(paths.aligned(2).points.ravel()) == [1, 2, 4, 8]


def test_a_missing_count_is_not_taken_for_no_progress():
    path = SamplePath.of(Series(np.array([1.0, 2, 3]), np.array([[2], [np.nan], [4]])), 1, [0])
    assert path.totals[:, 1].tolist() == [0, 2, 5, 9]
