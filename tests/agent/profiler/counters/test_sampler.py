import os
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

from ranwatt_agent.linux.perf import IntervalCounts
from ranwatt_agent.linux.tasks import threads
from ranwatt_agent.profiler.counters.marks import VARIABLE
from ranwatt_agent.profiler.counters.sampler import (
    CountedProcess,
    PerfRunner,
    RunFailedError,
    RunTimedOutError,
    Sampling,
    watch,
)
from ranwatt_common.errors import InputError
from tests.agent.profiler.counters.support import SOFTWARE, needs_perf, running, started
from tests.waiting import eventually

pytestmark = needs_perf
NEVER = threading.Event()


def sample(*command, **timing):
    return PerfRunner().run(list(map(str, command)), Sampling(SOFTWARE, **timing), lambda pid: None, NEVER)


def test_page_faults_are_counted_across_threads_and_children(workload):
    # Six tasks touch 10,000 pages each. Loading the program takes about a hundred more.
    assert sample(workload, "faults", 10_000).counts[:, 0].sum() == pytest.approx(60_000, rel=0.01)


def test_a_running_process_is_counted_with_the_threads_and_children_that_it_already_has(workload):
    with started(workload, "attach", 5000, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        eventually(lambda: len(threads(process.pid)) == 7)
        with watch(process.pid, Sampling(SOFTWARE)) as watched:
            start_ns = watched.restart()
            process.stdin.close()
            run = watched.record(start_ns, Sampling(SOFTWARE), NEVER)
    assert run.counts[:, 0].sum() == pytest.approx(30_000, rel=0.01)


def test_reads_survive_threads_coming_and_going(workload):
    run = sample(workload, "churn", 150, interval_s=0.001)
    assert run.counts[:, 0].sum() >= 150 * 6 * 50
    assert (run.counts >= 0).all()


def test_cycles_at_a_kilohertz_are_exact(workload):
    run = sample(workload, "tick", 200)
    assert (run.cycle_times_s * 1e9).round().tolist() == list(range(1000, 1200))
    assert (np.diff(run.time_s) > 0).all()
    assert 0 < run.cycles_s[0, 0] < run.cycles_s[-1, 1] <= run.time_s[-1]


def test_a_running_process_gives_its_cycles_too(workload, tmp_path):
    with started(workload, "tick", 10**6, env={**os.environ, VARIABLE: "marks"}, cwd=tmp_path) as process:
        eventually(lambda: (tmp_path / "marks").exists() and (tmp_path / "marks").stat().st_size)
        with watch(process.pid, Sampling(SOFTWARE)) as watched:
            sampling = Sampling(SOFTWARE, duration_s=0.1)

            def window():
                run = watched.record(watched.restart(), sampling, NEVER)
                return len(run.cycles_s) > 2 and run

            run = eventually(window)
    assert set(np.diff((run.cycle_times_s * 1e9).round())) == {1}


def test_a_sleeping_workload_counts_true_zeros():
    run = sample("sleep", 60, duration_s=0.3)
    assert run.time_s[-1] >= 0.3
    assert (run.running_ratio == 1).all()
    assert np.isfinite(run.counts).all()


def test_the_workload_is_placed_before_it_starts(tmp_path):
    cpu = max(os.sched_getaffinity(0))
    command = ["sh", "-c", "grep Cpus_allowed_list /proc/self/status > seen"]
    sampling = Sampling(SOFTWARE, folder=tmp_path)
    PerfRunner().run(command, sampling, lambda pid: os.sched_setaffinity(pid, {cpu}), NEVER)
    assert (tmp_path / "seen").read_text().split()[1] == str(cpu)


@pytest.mark.parametrize(("script", "reason"), [("exit 3", "exit status 3"), ("kill -9 $$", "Killed")])
def test_a_failure_is_not_data(script, reason):
    with pytest.raises(RunFailedError, match=reason):
        sample("sh", "-c", script)


def test_a_run_that_hangs_is_ended():
    with pytest.raises(RunTimedOutError, match=r"after 0\.05 s"):
        sample("sleep", 60, timeout_s=0.05)


def test_what_a_run_leaves_behind_is_ended(tmp_path):
    sample("sh", "-c", "sleep 600 & echo $! > pid", folder=tmp_path)
    assert eventually(lambda: not running(int((tmp_path / "pid").read_text())))


def test_marks_on_another_clock_fail_the_run(workload):
    with pytest.raises(RunFailedError, match="ranwatt_now_ns"):
        sample(workload, "wall-clock")


def test_counters_that_never_ran_are_a_failure_not_zeros():
    class Starved:
        def interval(self):
            return IntervalCounts([np.nan, np.nan], 0.0)

        def missing_thread(self):
            return None

    with pytest.raises(RunFailedError, match="never ran"):
        CountedProcess(Starved(), None, lambda _: True).record(0, Sampling(SOFTWARE), NEVER)


def test_arguments_are_not_read_by_a_shell(tmp_path):
    sample("touch", "$(echo a); b", folder=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["$(echo a); b"]


def test_a_missing_program_or_process_is_named():
    with pytest.raises(InputError, match=r"cannot run '\./absent'"):
        sample("./absent")
    unused = int(Path("/proc/sys/kernel/pid_max").read_text())
    with pytest.raises(InputError, match=f"no process {unused}"), watch(unused, Sampling(SOFTWARE)):
        pass


@pytest.mark.parametrize(
    "timing", [{"interval_s": 10}, {"interval_s": np.nan}, {"timeout_s": 0}, {"duration_s": 1e9}]
)
def test_absurd_timing_is_refused(timing):
    with pytest.raises(InputError):
        Sampling(SOFTWARE, **timing)
