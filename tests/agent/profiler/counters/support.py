"""Helpers for every test of the host's commands."""

import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from ranwatt_agent.linux.events import resolve_events
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.profiler.counters.marks import INCLUDE_DIR
from ranwatt_agent.profiler.counters.sampler import PerfRunner, Sampling
from ranwatt_common.errors import RanwattError

REPOSITORY = Path(__file__).parents[4]
SOFTWARE = resolve_events(["page-faults", "task-clock"], Machine())


def _refusal():
    try:
        PerfRunner().check(["true"], Sampling(SOFTWARE))
    except RanwattError as error:
        return str(error)
    return None


needs_perf = pytest.mark.skipif(_refusal() is not None, reason=f"needs perf_event_open: {_refusal()}")


@pytest.fixture(scope="session")
def workload(tmp_path_factory):
    program = tmp_path_factory.mktemp("workload") / "workload"
    source = Path(__file__).with_name("workload.c")
    subprocess.run(["cc", "-O1", "-pthread", f"-I{INCLUDE_DIR}", "-o", program, source], check=True)
    return str(program)


@contextmanager
def started(*command, **options):
    with subprocess.Popen(list(map(str, command)), text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def kernel_state(root):
    """Everything that an allocation could have changed, but for the kernel's last status message."""
    return {
        str(path.relative_to(root)): path.is_file() and path.read_text()
        for path in (root / "sys").rglob("*")
        if path.name != "last_cmd_status"
    }


def agent_on(root):
    """The agent's command line with real processes and counters, and a simulated kernel under ``root``."""
    script = f"""
from pathlib import Path
from ranwatt_agent.profiler.campaign.host import ProfilingHost
from ranwatt_agent.cli import app
from ranwatt_common.cli import run
from ranwatt_sim.host.hardware import Hardware
from ranwatt_sim.host.kernel import SimulatedKernel
root = Path({str(root)!r})
run(lambda: app(obj=lambda: ProfilingHost(SimulatedKernel(root, Hardware()), root / "journal")))
"""
    return [sys.executable, "-c", script]
