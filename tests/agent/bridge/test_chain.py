import doctest
from functools import reduce
from itertools import pairwise

import numpy as np
import ot
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ranwatt_agent.bridge
from ranwatt_agent.bridge import Settings, Snapshots, fit
from ranwatt_common.errors import InputError

EPSILON = 0.4


def solved(sizes):
    rng = np.random.default_rng(1)
    clouds = [rng.random((size, 2)) + k / 4 for k, size in enumerate(sizes)]
    exact = Settings(published=True, scales=[1, 1], epsilon=EPSILON, tolerance=1e-12)
    kernels = [np.exp(-ot.dist(x, y) / EPSILON) for x, y in pairwise(clouds)]
    return fit(Snapshots(np.arange(len(sizes), dtype=float), clouds), exact), kernels


def test_the_chain_of_plans_is_the_optimum_of_the_full_tensor_problem():
    sizes = (3, 4, 2, 3)
    bridge, kernels = solved(sizes)
    tensor = np.einsum("ab,bc,cd->abcd", *kernels)
    for _ in range(1000):
        for axis, size in enumerate(sizes):
            tensor /= size * tensor.sum(axis=tuple({0, 1, 2, 3} - {axis}), keepdims=True)
    chain = np.einsum("ab,bc,cd->abcd", *map(bridge.plan, range(3))) * sizes[1] * sizes[2]
    np.testing.assert_allclose(chain, tensor, atol=1e-10)


def test_it_agrees_with_the_published_recursion():
    sizes = (12, 9, 15, 12, 10, 11)
    bridge, kernels = solved(sizes)
    u = [np.ones(size) for size in sizes]

    def before(k):
        return reduce(lambda message, j: (message * u[j]) @ kernels[j], range(k), np.ones(sizes[0]))

    def after(k):
        return reduce(
            lambda message, j: kernels[j - 1] @ (u[j] * message), range(5, k, -1), np.ones(sizes[5])
        )

    for _ in range(300):
        for k, size in enumerate(sizes):
            u[k] = 1 / size / (before(k) * after(k))
    for k, kernel in enumerate(kernels):
        expected = (before(k) * u[k])[:, None] * kernel * u[k + 1] * after(k + 1)
        np.testing.assert_allclose(bridge.plan(k), expected, atol=1e-10)


def test_the_published_prediction_puts_the_plans_mass_on_straight_lines():
    bridge, _ = solved((3, 4))
    x, y = bridge.snapshots.clouds
    points = bridge.predict(0.25).points
    for (i, j), mass in np.ndenumerate(bridge.plan(0)):
        here = np.isclose(points, 0.75 * x[i] + 0.25 * y[j]).all(axis=1)
        assert here.mean() == pytest.approx(mass, abs=3e-4)


def test_the_published_scales_are_the_papers_for_counts_like_its_own():
    cloud = np.array([[3.4e7, 1.1e5, 3e4], [1.5e7, 5e4, 1.4e4]])
    bridge = fit(Snapshots(np.arange(2.0), [cloud, cloud]), Settings(published=True))
    np.testing.assert_allclose(bridge.scales, [1e-8, 1e-6, 1e-5])
    assert bridge.couplings[0].epsilon == 0.1


def test_a_counters_unit_does_not_change_the_prediction():
    clouds, times_s, unit = np.random.default_rng(0).random((4, 30, 2)), np.arange(4.0), [2**30, 2**-10]
    plain, scaled = (fit(Snapshots(times_s, list(c))).predict(1.4) for c in (clouds, clouds * unit))
    np.testing.assert_allclose(scaled.points, plain.points * unit)


def test_counters_that_move_together_still_do_between_snapshots():
    load = np.random.default_rng(0).normal(100, 5, (4, 80, 1)) + np.arange(4)[:, None, None] * 10
    prediction = fit(Snapshots(np.arange(4.0), list(load * [1, -1] + [0, 500]))).predict(1.5)
    assert np.corrcoef(prediction.points.T)[0, 1] < -0.99


@settings(max_examples=25)
@given(st.integers(0, 999), st.lists(st.integers(1, 12), min_size=2, max_size=5), st.floats(0, 1))
def test_counts_stay_whole_and_within_what_was_measured(seed, sizes, position):
    rng = np.random.default_rng(seed)
    clouds = [
        rng.poisson([0.2, 10 ** rng.uniform(0, 6), 0, 0], (n, 4)) + np.array([0, 0, 0, 7.0]) for n in sizes
    ]
    bridge = fit(Snapshots(np.linspace(0, 1, len(sizes)), clouds))
    points = bridge.predict(position).points
    assert (points >= 0).all() and (points % 1 == 0).all()
    assert (points <= np.concatenate(clouds).max(axis=0)).all()
    assert (points[:, 2:] == [0, 7]).all()
    np.testing.assert_array_equal(bridge.predict(1).points, clouds[-1])


@pytest.mark.parametrize("time_s", [-0.1, 1.001, np.nan])
def test_a_time_outside_is_refused_with_the_span(time_s):
    with pytest.raises(InputError, match="covers 0 to 1 s"):
        solved((3, 3))[0].predict(time_s)


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ((3,), {}, "at least two snapshots"),
        ((10_001, 2), {}, "limit of 10,000"),
        ((3, 3), {"scales": [1, 2]}, "need 1 scales"),
        ((3, 3), {"epsilon": 0}, "epsilon must be a positive number"),
        ((3, 3), {"tolerance": np.nan}, "tolerance must be a positive number"),
    ],
)
def test_what_cannot_be_solved_is_refused(sizes, options, message):
    with pytest.raises(InputError, match=message):
        fit(Snapshots(np.arange(len(sizes)), [np.ones((n, 1)) for n in sizes]), Settings(**options))


def test_the_packages_example_runs():
    assert doctest.testmod(ranwatt_agent.bridge) == (0, 4)
