"""However the agent ends, the simulated kernel ends as it began."""

import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ranwatt_agent.cli import app
from ranwatt_agent.linux.tasks import threads
from ranwatt_agent.node import recovery
from ranwatt_agent.node.doctor import node as node_doctor
from ranwatt_agent.node.findings import Finding
from ranwatt_agent.profiler.campaign.host import ProfilingHost
from ranwatt_common.errors import RanwattError
from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.kernel import SimulatedKernel
from ranwatt_sim.host.server import simulated_host
from tests.agent.profiler.counters.support import agent_on, kernel_state, needs_perf, running, started
from tests.waiting import eventually


def invoke(host, *arguments):
    return CliRunner().invoke(app, arguments, obj=lambda: host)


@pytest.fixture
def host(tmp_path):
    return ProfilingHost(
        SimulatedKernel(tmp_path, Hardware(cpus=max(os.sched_getaffinity(0)) + 2)), tmp_path / "journal"
    )


@contextmanager
def profiling(host):
    """Yield an agent that is sampling under an allocation, and its descendants."""
    root, before = host.machine.root, kernel_state(host.machine.root)
    options = ["--cpus", min(os.sched_getaffinity(0)), "--cache-ways", 2, "--memguard-mibps", 100]
    options += ["--events", "task-clock", "--out", root / "p.csv"]
    script = f"sleep 600 & touch {root}/begun; wait"
    with started(*agent_on(root), "profile", *options, "--", "sh", "-c", script, process_group=0) as agent:
        eventually((root / "begun").exists)
        assert host.machine.tasks("ranwatt")
        assert 1638 in host.machine.budgets("read_limit")
        family = threads(agent.pid)
        yield agent, family
        eventually(lambda: not any(map(running, family)))
    assert kernel_state(root) == before
    assert invoke(host, "restore").stdout == "nothing to restore\n"


@needs_perf
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_to_the_agents_group_restores_the_host_and_ends_the_workload(host, number):
    with profiling(host) as (agent, _):
        os.killpg(agent.pid, number)
        assert agent.wait() == (-9 if number == signal.SIGKILL else 130)


@needs_perf
def test_restore_leaves_a_living_agent_alone_and_cleans_up_after_a_dead_one(host):
    with profiling(host) as (agent, family):
        held = kernel_state(host.machine.root)
        assert invoke(host, "restore").exit_code == 0
        assert kernel_state(host.machine.root) == held

        # As systemd does: the watchdog goes too.
        (watchdog,) = (
            pid for pid in family if b"ranwatt-watchdog" in Path(f"/proc/{pid}/cmdline").read_bytes()
        )
        os.kill(watchdog, signal.SIGKILL)
        agent.kill()
        agent.wait()
        doctor = invoke(host, "doctor")
        assert (doctor.exit_code, "Run: ranwatt-agent restore" in doctor.stdout) == (1, True)
        assert kernel_state(host.machine.root) == held
        assert invoke(host, "restore").stdout.startswith("restored resctrl group ranwatt")


def test_restore_with_no_arguments_and_nothing_to_do_succeeds_and_creates_nothing(tmp_path):
    variables = {"RANWATT_JOURNAL_DIR": str(tmp_path / "journal"), "RANWATT_HOST_ROOT": str(tmp_path)}
    output = subprocess.check_output(["ranwatt-agent", "restore"], env=os.environ | variables, text=True)
    assert (output, list(tmp_path.iterdir())) == ("nothing to restore\n", [])


def test_a_host_that_cannot_be_restored_does_not_keep_a_cell_throttled(host, monkeypatch):
    host.journal.path.parent.mkdir(parents=True)
    host.journal.path.write_text("{")
    monkeypatch.setattr(recovery, "restore", lambda folder: [f"cell a, from {folder.name}"])
    result = invoke(host, "restore")
    assert (result.stdout, type(result.exception)) == ("cell a, from journal\n", RanwattError)


def test_doctor_says_what_there_is_and_how_to_enable_the_rest(tmp_path):
    result = invoke(simulated_host(tmp_path / "a"), "doctor")
    assert "20 ways of 2 MiB; --cache-ways 1 to 18; 0 of 7 groups in use" in result.stdout
    poor = Hardware(vendor="AuthenticAMD", caches=(), bandwidth="amd", memguard=None)
    result = invoke(simulated_host(tmp_path / "b", poor), "doctor")
    assert result.exit_code == 0
    for advice in ("rdt=l3cat", "--mba-mibps", "insmod", "counts the L2 cache"):
        assert advice in " ".join(result.stdout.split())


def test_doctor_fails_on_a_nodes_finding_and_prints_its_remedy_line_for_line(tmp_path, monkeypatch):
    finding = Finding("metrics", False, "nothing arrives", "metrics:\n  enable_json: true")
    monkeypatch.setattr(node_doctor, "check_config", lambda path: [finding])
    result = invoke(simulated_host(tmp_path), "doctor", "--config", "node.toml")
    assert result.exit_code == 1
    assert [line[26:] for line in result.stdout.splitlines()[-3:]] == [
        "nothing arrives",
        *finding.remedy.split("\n"),
    ]
