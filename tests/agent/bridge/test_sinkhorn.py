import numpy as np
import ot
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ranwatt_agent.bridge import ConvergenceError, couple
from ranwatt_agent.bridge.sinkhorn import centred_cost


def clouds(n, m, counters):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, counters)), 2 + rng.exponential(size=(m, counters))


def assert_marginals(plan):
    assert np.linalg.norm(plan.sum(axis=1) - 1 / plan.shape[0]) < 1e-12
    assert np.linalg.norm(plan.sum(axis=0) - 1 / plan.shape[1]) < 1.001e-6


@pytest.mark.parametrize(
    ("n", "m", "counters", "epsilon"), [(30, 30, 3, 1), (20, 35, 1, 0.1), (25, 9, 8, 0.5)]
)
def test_it_agrees_with_pot(n, m, counters, epsilon):
    x, y = clouds(n, m, counters)
    expected = ot.sinkhorn(ot.unif(n), ot.unif(m), ot.dist(x, y), epsilon, "sinkhorn_log", 9999, 1e-12)
    np.testing.assert_allclose(couple(x, y, epsilon, tolerance=1e-11).plan(x, y), expected, atol=1e-9)


def test_a_tiny_epsilon_gives_exact_transport():
    x, y = clouds(40, 31, 3)
    cost = ot.dist(x, y)
    assert (couple(x, y, 1e-6).plan(x, y) * cost).sum() == pytest.approx(ot.emd2([], [], cost), rel=1e-5)


def test_constant_clouds_give_the_independent_plan():
    x, y = np.full((4, 2), 3e9), np.zeros((5, 2))
    np.testing.assert_allclose(couple(x, y, 1e-20).plan(x, y), 1 / 20)


def test_a_sliver_of_mass_reaches_a_far_outlier():
    x, y = np.eye(500)[:, :1], np.eye(499)[:, :1]
    plan = couple(x, y, 0.02 * centred_cost(x, y)).plan(x, y)
    assert_marginals(plan)
    assert plan[1:, 0].sum() == pytest.approx(1 / 499 - 1 / 500, abs=1e-6)


@given(
    st.integers(0, 999),
    st.tuples(st.integers(1, 60), st.integers(1, 60)),
    st.integers(1, 5),
    st.sampled_from([0.03, 0.3, 1]),
    st.sampled_from([1, 0.02, 1e-4]),
)
def test_it_converges_on_sparse_duplicated_and_heavy_tailed_counts(seed, sizes, counters, density, share):
    rng = np.random.default_rng(seed)
    x, y = ((rng.random((n, counters)) < density) * rng.lognormal(1, 2, (n, counters)).round() for n in sizes)
    assert_marginals(couple(x, y, share * (centred_cost(x, y) or 1)).plan(x, y))


def test_the_first_step_is_measured_in_hilberts_metric():
    x, y = (cloud - cloud.mean(axis=0) for cloud in clouds(6, 7, 2))
    kernel = np.exp(-ot.dist(x, y))
    v = np.ones(len(y))
    ratio = 1 / (kernel.T @ (1 / (kernel @ v))) / v
    hilbert = couple(x, y, 1.0).hilbert
    assert hilbert[0] == pytest.approx(np.log(ratio.max() / ratio.min()))
    assert hilbert[-1] < 1e-4


def test_failing_to_converge_is_an_error():
    with pytest.raises(ConvergenceError, match="did not converge in 3 iterations"):
        couple(*clouds(30, 30, 2), 0.01, max_iterations=3)
