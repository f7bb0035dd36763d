from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import binomtest

from ranwatt_agent.profiler.advice.bound import (
    OnTimeBound,
    Requirement,
    clopper_pearson,
    drifts,
    long_run_variance,
)
from ranwatt_agent.profiles.timing import Timing

XZ_MS = np.loadtxt(Path(__file__).with_name("xz-run-times-ms.txt")).ravel()


def bound(times_s, deadline_s=1.0, timed_out=()):
    cycles = np.reshape(times_s, (len(times_s), -1))
    return OnTimeBound(Timing(cycles), Requirement(deadline_s, 0.9), timed_out)


def wandering(rng, runs, memory=0.9):
    return np.exp(0.03 * lfilter([1], [1, -memory], rng.normal(size=runs + 100))[100:])


@pytest.mark.parametrize(("hits", "trials"), [(500, 500), (497, 500), (3, 10), (0, 10)])
def test_independent_trials_give_the_exact_binomial_bound(hits, trials):
    exact = binomtest(hits, trials, alternative="greater").proportion_ci(0.95).low
    assert clopper_pearson(hits / trials, trials, 0.95) == pytest.approx(exact, abs=1e-9)


@pytest.mark.parametrize("correlation", [0.01, 0.5, 0.99])
def test_the_bound_holds_however_a_runs_cycles_are_correlated(correlation):
    rng, weight = np.random.default_rng(0), 1 / correlation - 1
    on_time = rng.random((600, 60, 20)) < rng.beta(0.9 * weight, 0.1 * weight, (600, 60, 1))
    assert np.mean([bound(np.where(each, 0.5, 1.5)).lower_bound(1.0) > 0.9 for each in on_time]) <= 0.06


def test_the_long_run_variance_is_that_of_an_autoregression():
    rng = np.random.default_rng(0)
    estimates = [long_run_variance(np.log(wandering(rng, 2000, 0.8))) for _ in range(50)]
    exact = (0.03 / (1 - 0.8)) ** 2
    assert exact < np.median(estimates) < 1.6 * exact  # It is a maximum, so it errs upwards.


@pytest.mark.parametrize("runs", [60, 300])
@pytest.mark.parametrize("draw", ["lognormal", "standard_cauchy"])
def test_independent_runs_of_any_distribution_seldom_seem_to_drift(runs, draw):
    series = getattr(np.random.default_rng(0), draw)(size=(600, runs))
    assert 0.07 < np.mean([drifts(each) for each in series]) < 0.15


@pytest.mark.parametrize("runs", [30, 60, 120])
def test_the_tightest_claims_on_a_busy_host_are_seldom_broken(runs):
    broken, naive = [], []
    for first in range(0, len(XZ_MS) - runs - 119, 5):
        seen, later = XZ_MS[first : first + runs], XZ_MS[first + runs :][:120]
        broken.append(np.mean(later <= bound(seen).shortest_deadline_s()) < 0.9)
        hits = next(k for k in range(runs + 1) if clopper_pearson(k / runs, runs, 0.95) >= 0.9)
        naive.append(np.mean(later <= np.sort(seen)[hits - 1]) < 0.9)
    assert np.mean(broken) <= 0.05
    assert np.mean(naive) > 0.2


@pytest.mark.parametrize("runs", [30, 60])
@pytest.mark.parametrize("drift", ["trend", "random walk"])
def test_visible_drift_seldom_breaks_the_tightest_claim_within_120_runs(runs, drift):
    rng, shape = np.random.default_rng(5), (200, runs + 120)
    steps = np.full(shape, 0.003) if drift == "trend" else rng.normal(0, 0.01, shape)
    series = np.exp(steps.cumsum(axis=1) + rng.normal(0, 0.01, shape))
    on_time = [np.mean(each[runs:] <= bound(each[:runs]).shortest_deadline_s()) for each in series]
    assert np.mean(np.less(on_time, 0.9)) <= 0.08  # 5 %, and two standard errors of 200 series.


def test_a_host_that_speeds_up_gets_less_allowance_than_one_that_slows_down():
    slowing_s = np.exp(0.002 * np.arange(120))
    assert bound(slowing_s).slowdown() / bound(slowing_s[::-1]).slowdown() == pytest.approx(np.exp(0.24))


def test_the_slope_of_a_few_runs_is_not_extended_far():
    slowing_s = np.exp(0.01 * np.arange(10))
    assert bound(slowing_s).slowdown() / bound(slowing_s[::-1]).slowdown() == pytest.approx(np.exp(0.4))


def test_an_extreme_confidence_level_proves_nothing_and_does_not_overflow():
    timing = Timing(wandering(np.random.default_rng(1), 100)[:, None])
    assert OnTimeBound(timing, Requirement(9.0, 0.5, 1 - 1e-16)).lower_bound(9.0) == 0


def test_a_wide_margin_is_proven_despite_drift_and_a_narrow_one_is_not():
    times_s = wandering(np.random.default_rng(1), 100)
    assert bound(times_s).drifting
    assert bound(times_s).lower_bound(times_s.max()) < 0.9 < bound(times_s).lower_bound(2 * times_s.max())


def test_misses_in_one_cluster_prove_less_than_as_many_spread_out():
    spread, clustered = np.full((2, 400), 0.1)
    spread[10::20], clustered[200:220] = 9, 9
    assert bound(clustered).lower_bound(5) < 0.9 < bound(spread).lower_bound(5)


def test_the_runs_that_are_asked_for_are_the_fewest_that_would_do():
    times_s = np.tile([0.5] * 10 + [1.5] + [0.5] * 9, 3)  # 95 % are on time.
    asked = bound(times_s).runs_to_prove()
    assert clopper_pearson(0.95, asked - 1, 0.95) < 0.9 <= clopper_pearson(0.95, asked, 0.95)
    assert bound(times_s, 0.4).runs_to_prove() is None


def test_on_a_drifting_host_a_narrower_margin_takes_more_runs():
    times_s = wandering(np.random.default_rng(1), 100)
    narrow, wide = (bound(times_s, margin * times_s.max()).runs_to_prove() for margin in (0.97, 1.0))
    assert narrow > wide > 100


def test_a_run_that_timed_out_is_a_miss_in_its_own_place():
    assert bound([0.5] * 3, timed_out=[1, 3]).shares.tolist() == [0, 1, 0, 1, 1]
