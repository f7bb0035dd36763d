import os
import signal
import subprocess
import threading
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.commands.profiler import collect
from ranwatt_agent.profiler.counters.marks import VARIABLE
from ranwatt_agent.profiles import read_profile
from ranwatt_sim.host.server import simulated_host
from tests.agent.profiler.counters.support import kernel_state, needs_perf, running, started, workload  # noqa: F401
from tests.waiting import eventually


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RANWATT_JOURNAL_DIR", str(tmp_path / "journal"))
    monkeypatch.setattr(collect, "stop_on_signals", threading.Event)


def profile(*arguments):
    return CliRunner().invoke(
        app, ["profile", "--events", "task-clock,page-faults", "--out", "p.csv", *arguments]
    )


@needs_perf
def test_failed_runs_are_left_out_of_the_table_and_listed_beside_it(tmp_path):
    result = profile("--runs", "3", "--", "sh", "-c", "echo >> count; test $(wc -l < count) != 2")
    assert "2 runs" in result.stdout
    assert (tmp_path / "p.csv").read_text().startswith("time_s,run,task_clock,page_faults\n")
    written = read_profile(tmp_path / "p.csv")
    assert [run.name for run in written.runs] == ["1", "3"]
    assert written.metadata["failed_runs"] == [
        {"context": "", "run": 2, "reason": "exit status 1", "timed_out": False}
    ]
    assert {"cpu", "events", "governor", "smt", "interval_s"} <= written.metadata.keys()
    assert not (tmp_path / "journal").exists()


@needs_perf
def test_an_earlier_profile_survives_a_command_that_fails(tmp_path):
    (tmp_path / "p.csv").write_text("earlier")
    assert "no run succeeded" in str(profile("--", "false").exception)
    assert (tmp_path / "p.csv").read_text() == "earlier"


@needs_perf
def test_a_running_process_is_profiled_in_windows_and_left_as_it_was(tmp_path):
    cpus = os.sched_getaffinity(0)
    with started("sleep", 600) as process:
        result = profile(
            "--pid", str(process.pid), "--runs", "2", "--duration", "0.05", "--cpus", str(min(cpus))
        )
        assert result.exit_code == 0, result.exception
        assert (process.poll(), os.sched_getaffinity(process.pid)) == (None, cpus)
    assert [run.context for run in read_profile(tmp_path / "p.csv").runs] == [f"cpus={min(cpus)}"] * 2


@needs_perf
def test_a_campaign_whose_process_ends_says_how_to_resume_and_resumes(tmp_path):
    (tmp_path / "c.toml").write_text('runs = 3\nwarmup = 0\nduration_s = 0.02\nevents = "task-clock"')

    def campaign(process):
        return CliRunner().invoke(app, ["campaign", "c.toml", "--out", "p.csv", "--pid", str(process.pid)])

    @contextmanager
    def killing_after_a_run(label):
        yield lambda done, total: done and (first.kill(), first.wait())

    with started("sleep", 600) as first, pytest.MonkeyPatch.context() as patch:
        patch.setattr(collect, "progress_bar", killing_after_a_run)
        assert "with 1 runs saved. Start it again, and give its new --pid" in str(campaign(first).exception)
    with started("sleep", 600) as second:
        assert "3 runs" in campaign(second).stdout


@needs_perf
def test_a_cycle_that_outlasts_a_window_is_not_lost(workload, tmp_path):  # noqa: F811
    with started(workload, "slow", 60, env={**os.environ, VARIABLE: "marks"}) as process:
        eventually(lambda: (tmp_path / "marks").exists() and (tmp_path / "marks").stat().st_size)

        def cycle_times_s():
            profile("--pid", str(process.pid), "--runs", "10", "--duration", "0.03")
            return [time_s for run in read_profile(tmp_path / "p.csv").runs for time_s in run.cycle_times_s]

        assert min(eventually(cycle_times_s, 20)) >= 0.06


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "either a command"),
        (["--cache-ways", "2", "--", "true"], "pin the workload"),
        (["--interval", "10", "--", "true"], "from 1 ms to 1 s"),
        (["--out", "absent/p.csv", "--", "true"], "no folder absent"),
        (["--runs", "2000000", "--", "true"], "1,000,000"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(arguments, message):
    assert message in str(profile(*arguments).exception)


def test_a_dry_run_writes_nothing(tmp_path):
    root = simulated_host(tmp_path / "host").machine.root
    before = kernel_state(root)
    result = profile("--dry-run", "--root", str(root), "--cpus", "2", "--mba-percent", "25", "--", "true")
    assert "echo 'MB:0=30;2=100'" in result.stdout
    assert (kernel_state(root), (tmp_path / "p.csv").exists()) == (before, False)


def test_a_campaign_does_not_overwrite_a_file_that_is_not_its_own(tmp_path):
    (tmp_path / "c.toml").write_text('command = "true"\nruns = 1\nevents = "task-clock"')
    (tmp_path / "p.csv").write_text("precious")
    assert "exists" in str(CliRunner().invoke(app, ["campaign", "c.toml", "--out", "p.csv"]).exception)


@needs_perf
def test_a_campaign_killed_outright_ends_its_corunner_and_resumes(tmp_path):
    (tmp_path / "c.toml").write_text("""
        command = ["sh", "-c", "echo >> count; test $(wc -l < count) != 3 || { touch stuck; sleep 600; }"]
        runs = 4
        warmup = 0
        events = "task-clock"
        corunners = [{ command = "sh -c 'echo $$ > corunner; exec sleep 600'" }]
    """)
    command = ["ranwatt-agent", "campaign", "c.toml", "--out", "p.csv"]
    with started(*command) as agent:
        eventually(lambda: (tmp_path / "stuck").exists() and (tmp_path / "corunner").exists())
        corunner = int(eventually((tmp_path / "corunner").read_text))
        agent.send_signal(signal.SIGKILL)
    eventually(lambda: not running(corunner))
    assert (
        "resuming after 2 runs" in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    )
    assert len(read_profile(tmp_path / "p.csv").runs) == 4
    assert len((tmp_path / "count").read_text()) == 5
