"""The real ``ranwatt-agent node`` process, killed while a cell sleeps."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ranwatt_agent.node import recovery
from ranwatt_agent.node.sleep import methods
from ranwatt_common.undo.journal import cell_journal
from tests.agent.node.rigs import DATA
from tests.agent.node.sites.test_sleep import SITE, lone
from tests.waiting import eventually


def test_after_kill_9_the_watchdog_wakes_every_cell_and_the_next_node_finds_them(
    srsenb, site_file, xapp, start_node, journal
):
    both, enb = srsenb("both", 2), srsenb("enb")
    path = site_file(f"""
        {SITE}
        [[cells]]
        cell_id = "a"
        station = {{ {both.keys}, pci = 1 }}
        [[cells]]
        cell_id = "muted"
        station = {{ {both.keys}, pci = 2, rr_cell_id = 2 }}
        sleep = {{ by = "mute", covered_by = "a" }}
        [[cells]]
        cell_id = "stopped"
        station = {{ {enb.keys} }}
        sleep = {{ by = "stop", covered_by = "a" }}
    """)
    enb.flag("slow").touch()  # It is still shutting down as the node dies, and so looks as if it ran.
    node = start_node(path, xapp, "--verbose")
    xapp.order("muted", awake=0)
    xapp.order("stopped", awake=0)
    old_pid = eventually(lambda: "quit_under_ues" in enb.state and enb.state["pid"])
    assert [node.metric("awake", cell=cell) for cell in ("a", "muted", "stopped")] == [None, 0, 0]
    assert (
        node.exposition().count("# TYPE ranwatt_node_station_up")
        == node.metric("station_up", cell="stopped")
        == 1
    )
    node.process.kill()
    eventually(lambda: both.state["gains"] == [0, 0])
    enb.flag("slow").unlink()
    eventually(lambda: "restored the baseline of cell muted and the baseline of cell stopped" in node.output)
    pid = enb.state["pid"]
    assert (enb.running, pid == old_pid, recovery.describe_stale_cells(journal)) == (True, False, [])
    ignored = Path(f"/proc/{pid}/status").read_text().partition("SigIgn:")[2].split()[0]
    assert not int(ignored, 16) & 1 << signal.SIGTERM - 1
    assert "stopped" in node.output and ": asleep | " in node.output


def test_a_node_takes_over_a_stack_that_was_left_stopped_with_no_watchdog(
    srsenb, site_file, running, xapp, journal
):
    enb = srsenb("enb")
    with running(path := site_file(lone(enb))) as (_, stations):
        xapp.order("b", awake=0)
        eventually(lambda: stations["b"].knobs.sleeper.switched_off)
        left = cell_journal(journal, "b").read()
    os.kill(enb.state["pid"], signal.SIGKILL)
    eventually(lambda: not enb.running)
    cell_journal(journal, "b").write(left)
    xapp.levels.clear()
    with running(path):
        xapp.sees("b", awake=1)
        assert "awake" not in cell_journal(journal, "b").read()


def test_the_off_program_of_a_dead_node_cannot_act_after_the_wake(tmp_path, journal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stored = json.loads((DATA / "journal-v5.json").read_text())["records"]["awake"]
    first_hangs = "if mkdir once; then echo $$ > pid; sleep 60; fi; echo off >> socket"
    stored["recipe"]["sleep"]["off"] = ["sh", "-c", first_hangs]
    cell_journal(journal, "lab-2").hold().close()
    cell_journal(journal, "lab-2").write({"awake": stored})
    with recovery._connect(stored) as connections, ThreadPoolExecutor() as thread:
        orphan = thread.submit(methods.sleep_method(connections).sleep)
        eventually((tmp_path / "pid").exists)
        recovery.restore(journal)
        assert "status -9" in str(orphan.exception(10))
    assert (tmp_path / "socket").read_text().split() == ["off", "on"]


def test_no_cell_s_wake_waits_for_another_s(tmp_path, journal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(methods, "SWITCH_S", 5)
    for cell_id, other in ("ab", "ba"):
        stored = json.loads((DATA / "journal-v5.json").read_text())["records"]["awake"]
        on = f"touch {cell_id}; until test -e {other}; do sleep 0.02; done; echo on >> socket"
        stored["recipe"]["sleep"]["on"] = ["sh", "-c", on]
        cell_journal(journal, cell_id).hold().close()
        cell_journal(journal, cell_id).write({"awake": stored | {"finished": True}})
    assert len(recovery.restore(journal)) == 2
    assert (tmp_path / "socket").read_text().split() == ["on", "on"]


def test_a_stored_journal_of_a_sleeping_cell_is_restored(tmp_path, journal, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = cell_journal(journal, "lab-2").path
    path.parent.mkdir(parents=True)
    path.write_bytes((DATA / "journal-v5.json").read_bytes())
    assert json.loads(path.read_text())["records"]["awake"]["finished"] is False
    assert recovery.restore(journal) == ["cell lab-2 is back at its baseline"]
    assert (tmp_path / "socket").read_text().split() == ["off", "on"]
