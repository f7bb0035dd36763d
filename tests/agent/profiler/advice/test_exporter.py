import math
import shutil
import subprocess

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest

from ranwatt_agent.linux.perf import IntervalCounts
from ranwatt_agent.profiler.advice.exporter import Exporter
from ranwatt_agent.profiler.counters.sampler import CounterSample


@pytest.fixture
def exporter():
    return Exporter("lab", ["misses"], np.array([[10.0], [20], [30]]), 0.01)


def value(exporter, name, **labels):
    registry = CollectorRegistry()
    registry.register(exporter)
    return registry.get_sample_value(f"ranwatt_workload_{name}", {"cell": "lab", **labels})


def test_a_late_sample_is_rescaled_and_a_missing_one_is_not_a_zero(exporter):
    for count, elapsed_s in [(5, 0.01), (50, 0.02), (math.nan, 0.01), (40, 0.01)]:
        exporter.add(CounterSample(0, IntervalCounts([count], 1), []), elapsed_s)
    for where in ("below", "inside", "above", "missing"):
        assert value(exporter, "samples_total", counter="misses", band=where) == 1
    assert value(exporter, "observed_events", counter="misses", percentile="50") == 25
    assert value(exporter, "events_total", counter="misses") == 95


def test_with_nothing_watched_only_the_prediction_is_shown(exporter):
    assert value(exporter, "up") == 0
    assert value(exporter, "predicted_events", counter="misses", percentile="95") == 30
    assert value(exporter, "observed_events", counter="misses", percentile="50") is None


def test_old_cycles_leave_the_window(exporter):
    exporter.add(CounterSample(10**9, IntervalCounts([1], 1), [(0, 10**9)]), 0.01)
    assert value(exporter, "cycle_seconds", percentile="100") == 1
    exporter.add(CounterSample(20 * 10**9, IntervalCounts([1], 1), [(19 * 10**9, 19 * 10**9 + 10**6)]), 0.01)
    assert value(exporter, "cycle_seconds", percentile="100") == 0.001


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool")
def test_prometheus_finds_no_fault(exporter):
    exporter.add(CounterSample(10**9, IntervalCounts([1], 1), [(0, 10**9)]), 0.01)
    result = subprocess.run(
        ["promtool", "check", "metrics"], input=generate_latest(exporter), capture_output=True
    )
    assert (result.returncode, result.stderr) == (0, b"")
