"""Cells that share a host's clocks and meter, under one node and under two."""

import contextlib
import subprocess
import time

import pytest

from ranwatt_common.sites import site_reading
from ranwatt_sim.host.cpufreq import install, simulated_clocks
from tests.agent.node.sites.test_sleep import AMPLIFIER, SITE, LockingGnb
from tests.agent.node.test_host_clocks import CAP, TimedGnb, process
from tests.waiting import eventually

HOST = 'host = { root = "host", cpus = "1", slot_deadline_us = 2000 }'
LOCK = 'sleep = { by = "lock", plmn = "00101", nci = 0x66c000 }'


class Gnb(TimedGnb, LockingGnb):
    @property
    def station(self):
        return f'station = {{ kind = "gnb", websocket = "{self.address}" }}'


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr("ranwatt_agent.node.local_stack.cpus.RESCAN_S", 0.2)
    return simulated_clocks(tmp_path / "host")


@pytest.fixture
def stack_process(tmp_path, host):
    """Return a function that starts a process on CPUs of the simulated host, and gives its name."""
    with contextlib.ExitStack() as stack:

        def start(cpus):
            (program := tmp_path / f"{time.monotonic_ns():x}").symlink_to("/bin/sleep")
            running = stack.enter_context(subprocess.Popen([program, "600"]))
            stack.callback(running.kill)
            install(host.root, process(running.pid, "gnb", cpus))
            return program.name

        yield start


@pytest.mark.parametrize("sleeper", ["a", "b"])
def test_the_clocks_answer_to_both_stacks_but_not_to_one_that_sleeps(
    closing, site_file, running, xapp, host, stack_process, sleeper
):
    gnbs = {"a": closing(Gnb()), "b": closing(Gnb())}
    tables = [
        f'[[cells]]\ncell_id = "{name}"\nhost.process = "{stack_process("1")}"\n{gnb.station}\n{LOCK}'
        for name, gnb in gnbs.items()
    ]
    with running(site_file(SITE, HOST, *tables)) as (node, stations):
        xapp.order("a", cpu_mhz=1200)
        assert "cpu_mhz" not in xapp.setup_of["b"].actions.more
        gnbs["b"].peak_us = 1990.0
        eventually(lambda: stations["a"].knobs.host.raises and host.read(CAP) == "3000000")
        xapp.sees("b", lambda report: report.processing.peak_share > 0.99)
        xapp.sees("a", lambda report: report.ruled_by == "guard", cpu_mhz=3000)
        gnbs["b"].peak_us = 400.0
        xapp.order(sleeper, awake=0)
        xapp.sees(sleeper, lambda report: report.processing.peak_share is None)
        xapp.sees("a", lambda report: report.ruled_by == "xapp", cpu_mhz=1200)
        troubles = node.cell.guard.troubles.copy()
        gnbs[sleeper].states = ["disabled"] * 6  # It takes half a second to unlock.
        xapp.levels[sleeper]["awake"] = 1
        xapp.sees("a", cpu_mhz=3000)
        assert not stations[sleeper].knobs.serving and node.cell.guard.troubles == troubles
        xapp.sees(sleeper, awake=1)
        xapp.sees("a", cpu_mhz=1200)
        assert stations["a"].knobs.given_up == []
    assert host.read(CAP) == "3000000"


@pytest.mark.parametrize("site_id", ["lab", "elsewhere"])
def test_a_clock_falls_under_another_node_s_stack_only_while_that_node_reports_to_the_site(
    closing, site_file, running, xapp, host, stack_process, site_id
):
    def config(name, top, host_keys):
        keys = HOST.replace("}", f', process = "{stack_process("1")}"{host_keys} }}')
        return site_file(f'cell_id = "{name}"', top, keys, closing(Gnb()).station, name=name)

    first, second = config("a", SITE, ""), config("b", f'site_id = "{site_id}"', ", clocks = []")
    with contextlib.ExitStack() as other:
        other.enter_context(running(second))
        xapp.sees("b", lambda report: report.processing.peak_share == 0.2)
        with running(first) as (node, stations):
            assert ("cpu_mhz" in node.cell.setup.actions.more) == (site_id == "lab")
            if site_id == "lab":
                xapp.order("a", cpu_mhz=1200)
                other.close()
                eventually(lambda: "cpu_mhz" in stations["a"].knobs.given_up)
            eventually(lambda: host.read(CAP) == "3000000")


@pytest.mark.parametrize(("late", "early"), ["ab", "ba"])
def test_a_stack_that_is_down_at_the_start_holds_up_no_other_and_joins_later(
    closing, site_file, running, xapp, host, stack_process, monkeypatch, late, early
):
    monkeypatch.setattr("ranwatt_agent.node.equipped_node.START_S", 0.1)
    gnbs = {"a": closing(Gnb()), "b": closing(Gnb())}
    gnbs[late].states = ["disabled"]
    tables = [
        f'[[cells]]\ncell_id = "{name}"\nhost.process = "{stack_process("1")}"\n{gnb.station}'
        for name, gnb in gnbs.items()
    ]
    with running(site_file(SITE, HOST, *tables)):
        xapp.levels["a"]["cpu_mhz"] = 1200
        for _ in range(5):
            xapp.sees(early, lambda report: report.power_w == 10)
        assert list(xapp.setup_of) == [early]
        eventually(lambda: host.read(CAP) == "3000000")  # The file is empty while it is being written.
        gnbs[late].states = ["enabled"]
        xapp.sees("a", lambda report: report.power_w == 10, cpu_mhz=1200)
        assert xapp.sees("b").power_w is None
    assert host.read(CAP) == "3000000"


def test_the_amplifier_of_a_node_without_a_meter_counts_once(srsenb, site_file, running, xapp):
    def config(name, top):
        return site_file(
            f'cell_id = "{name}"', top, AMPLIFIER, f"station = {{ {srsenb(name).keys} }}", name=name
        )

    with running(config("a", SITE)), running(config("b", 'site_id = "lab"')):
        metered, joined = xapp.sees("a", lambda report: report.power_w), xapp.order("b", tx_power_db=-10)
    assert (joined.power_w, xapp.setup_of["b"].meter_id) == (None, None)
    assert site_reading([joined, metered]).power_w == pytest.approx(10 + 6 + 2.4)
