import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_agent.bridge import Series, sampling_interval, snapshot_times, take_snapshots
from ranwatt_common.errors import InputError


def run(times_ms, counts=None, cycle_ends_ms=()):
    times_s = np.array(times_ms) / 1000
    counts = np.ones(len(times_s)) if counts is None else np.array(counts, dtype=float)
    return Series(times_s, counts[:, None], np.array(cycle_ends_ms) / 1000)


def clouds(runs, times_ms, interval_s=0.01):
    snapshots = take_snapshots(runs, np.array(times_ms) / 1000, interval_s)
    return [cloud.ravel().tolist() for cloud in snapshots.clouds]


def test_rows_that_share_their_times_are_snapshots_as_they_are():
    runs = [run([5, 30, 90], [1, 2, 3]), run([5, 30], [4, 5])]
    assert sampling_interval(runs) is None
    assert snapshot_times(runs, None).tolist() == [0.005, 0.03, 0.09]
    assert clouds(runs, [5, 30, 90], None) == [[1, 4], [2, 5], [3]]


def test_a_drifting_sampler_has_its_nominal_interval():
    assert sampling_interval([run(np.arange(1, 30) * step) for step in (10.1, 10.13, 10.15)]) == 0.01


def test_five_cycles_give_the_papers_26_snapshots():
    ends = np.array([118.1, 233.6, 349.5, 466.0, 577.5])
    runs = [run(np.arange(10, 581, 10), cycle_ends_ms=ends + shift) for shift in (-1, 1)]
    times_s = snapshot_times(runs, 0.01)
    assert len(times_s) == 26
    assert times_s[:3] == pytest.approx([0.01, 0.02362, 0.04724])
    assert times_s[5::5] == pytest.approx(ends / 1000)
    assert snapshot_times(runs, 0.01, between=0)[1:] == pytest.approx(ends / 1000)
    assert snapshot_times(runs, 0.01, count=4) == pytest.approx([0.01, 0.2, 0.39, 0.58])


def test_cycles_quicker_than_the_samples_give_no_repeated_snapshots():
    runs = [run(np.arange(10, 201, 10), cycle_ends_ms=np.arange(1, 201))]
    assert snapshot_times(runs, 0.01) == pytest.approx(np.arange(1, 21) / 100)


def test_a_straggler_does_not_lengthen_the_profile():
    runs = [run(np.arange(10, end + 1, 10)) for end in (50, 50, 60, 60, 900)]
    assert snapshot_times(runs, 0.01)[-1] == 0.06


def test_late_and_partial_samples_become_counts_per_interval():
    steady = run([10, 39, 40, 50, 57], [100, 290, 10, 100, 70])
    assert clouds([steady], [10, 20, 30, 40, 50, 57]) == [[100]] * 6


def test_each_run_gives_its_nearest_sample_and_is_not_averaged():
    assert clouds([run([10, 20, 30], [0, 90, 0])], [14, 16, 24, 26]) == [[0], [90], [90], [0]]


def test_ended_runs_and_missing_counts_are_left_out_not_zero():
    runs = [run([10, 20, 30], [5, np.nan, 7]), run([10, 20], [1, 2])]
    assert clouds(runs, [10, 20, 30, 40]) == [[1, 5], [2], [7]]


def test_a_table_whose_start_was_cut_off_keeps_its_first_count():
    runs = [run([5000, 5010, 5020], [30, 40, 50])]
    assert clouds(runs, snapshot_times(runs, 0.01) * 1000) == [[30], [40], [50]]


@given(st.integers(0, 999), st.integers(1, 6), st.integers(0, 40))
def test_a_steady_rate_is_recovered_whatever_the_jitter(seed, count, cycles):
    rng = np.random.default_rng(seed)
    gaps_ms = [rng.uniform(1, 25, rng.integers(8, 30)) for _ in range(count)]
    runs = [run(gaps.cumsum(), 3.3 * gaps, np.sort(rng.uniform(0, gaps.sum(), cycles))) for gaps in gaps_ms]
    snapshots = take_snapshots(runs, snapshot_times(runs, 0.01), 0.01)
    assert len(snapshots) > 1
    np.testing.assert_allclose(np.concatenate(snapshots.clouds), 33)


def test_runs_that_end_within_a_sample_say_what_to_change():
    with pytest.raises(InputError, match=r"runs of 0\.001 s are too short.*--interval"):
        snapshot_times([Series(np.array([0.001]), np.ones((1, 1)))], 0.01)
