"""Threads, CPUs, cycles and joules of programs that do nothing to help."""

import threading

import numpy as np
import pytest

from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.profiler.counters import energy
from ranwatt_agent.profiler.counters.breakdown import Breakdown
from ranwatt_agent.profiler.counters.cycles import Cycles
from ranwatt_agent.profiler.counters.sampler import PerfRunner, RunFailedError, Sampling, watch
from ranwatt_common.errors import InputError, RanwattError
from tests.agent.profiler.counters.support import SOFTWARE, needs_perf, started


def sample(*command, **options):
    return PerfRunner().run(command, Sampling(SOFTWARE, **options), lambda _: None, threading.Event())


@needs_perf
def test_the_cpus_add_up_to_the_total(workload):
    cpus = tuple(sorted(Machine().affinity(0)))
    total, *each = sample(workload, "faults", "1000", breakdown=Breakdown(cpus=cpus)).counts.sum(axis=0)[::2]
    assert sum(each) == total > 6000


@needs_perf
def test_each_thread_has_its_own_pages(workload):
    sampling = Sampling(SOFTWARE, breakdown=Breakdown(threads=("0", "1", "workload")))
    with started(workload, "attach", "1000", stdin=-1, stdout=-1) as process:
        process.stdout.readline()
        with watch(process.pid, sampling) as watched:
            start_ns = watched.restart()
            print(file=process.stdin, flush=True)
            faults = watched.record(start_ns, sampling, threading.Event()).counts.sum(axis=0)[::2]
    assert faults == pytest.approx([6000, 0, 1000, 4000], abs=150)


@needs_perf
def test_a_thread_that_never_ran_is_not_counted_as_idle():
    with pytest.raises(RunFailedError, match="no thread 'WORKER0'"):
        sample("true", breakdown=Breakdown(threads=("WORKER0",)))


@needs_perf
def test_an_on_cpu_interval_lies_between_each_two_sleeps(workload):
    assert 15 <= len(sample(workload, "tick", "20", cycles=Cycles(spells=True)).cycles_s) <= 30


@needs_perf
def test_a_call_is_a_cycle_and_one_that_never_returns_is_unfinished(workload):
    try:
        run = sample(workload, "churn", "5", cycles=Cycles(function="spread"))
    except RanwattError as error:
        pytest.skip(f"needs uprobes: {error}")
    assert (len(run.cycles_s), run.unfinished_s) == (5, 0)
    run = sample(workload, "slow", "5", cycles=Cycles(function="main"), duration_s=0.3)
    assert not len(run.cycles_s)
    assert 0 < run.unfinished_s < run.time_s[-1]


@pytest.mark.parametrize(
    "options", [{"threads": "A"}, {"spells": True, "until": "f"}, {"function": "f", "pause_s": 1}]
)
def test_half_a_definition_of_cycles_is_refused(options):
    with pytest.raises(InputError, match="spells"):
        Cycles.of(**options)


def test_joules_are_the_rise_of_rapls_counter_and_unknown_without_one(tmp_path, monkeypatch):
    assert np.isnan(energy.Joules(tmp_path).total_j())
    zone, now_s = tmp_path / "intel-rapl:0", [0.0]
    zone.mkdir()
    for name, text in {
        "name": "package-0",
        "energy_uj": "9990000000",
        "max_energy_range_uj": "10000000000",
    }.items():
        (zone / name).write_text(text)
    monkeypatch.setattr(energy, "monotonic", lambda: now_s[0])
    joules = energy.Joules(tmp_path)
    for now_s[0], reading_uj in (
        (15.0, 290_000_000),
        (30.0, 490_000_000),
    ):  # It wraps, and could twice in 20 s.
        (zone / "energy_uj").write_text(str(reading_uj))
        if now_s[0] < 30:
            joules.poll()
    assert joules.total_j() == pytest.approx(500)
