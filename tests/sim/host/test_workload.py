import numpy as np
import pytest

from ranwatt_sim.host.workload import Resources, Workload


def test_the_stated_truth_is_what_the_runs_show():
    workload, resources, rng = Workload(1.0), Resources(8, 800), np.random.default_rng(0)
    runs = [workload.simulate(resources, 0.01, rng) for _ in range(400)]
    times_s = np.concatenate([np.diff(cycles_s).ravel() for _, _, cycles_s in runs])
    for deadline_s in np.quantile(times_s, [0.1, 0.5, 0.9]):
        assert workload.chance_on_time(resources, deadline_s) == pytest.approx(
            (times_s <= deadline_s).mean(), abs=0.04
        )
    assert np.mean([counts[:, 2].sum() for _, counts, _ in runs]) == pytest.approx(
        5 * workload.misses(resources), rel=0.02
    )


def test_less_cache_means_more_misses_and_less_bandwidth_means_more_time():
    workload = Workload.of(["controller"])
    assert workload.misses(Resources(2, 800)) > 2 * workload.misses(Resources(16, 800))
    assert workload.median_cycle_s(Resources(2, 200)) > 2 * workload.median_cycle_s(Resources(2, 2000))
