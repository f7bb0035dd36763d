"""Cells that sleep and wake under a node in this process, on stacks that the node launches."""

import contextlib
import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest

from ranwatt_agent.node import periods, recovery
from ranwatt_agent.node.actuators.program import run_program
from ranwatt_agent.node.calibration.sleep import SleepCalibration
from ranwatt_agent.node.doctor.node import check_config
from ranwatt_agent.node.equipment import await_stations, open_cells
from ranwatt_agent.node.guarded_cell import GuardedCell
from ranwatt_agent.node.site_config import load_cells
from ranwatt_agent.node.sleep import sleeper
from ranwatt_agent.node.stations import launch
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.sites import site_reading
from tests.agent.node.rigs import PosedGnb
from tests.waiting import eventually

METER = 'meter = { kind = "cpu_time", process = "none", idle_w = 10, core_w = 1 }'
SITE = f'site_id = "lab"\n{METER}'
AMPLIFIER = "amplifier = { output_w = 1, efficiency = 0.25, overhead = 1, idle_w = 2, sleep_w = 0.5 }"
"""It draws 6 W at full power, whatever the load."""


def one_stack(enb):
    return f"""
        {SITE}
        {AMPLIFIER}
        station = {{ {enb.keys} }}
        [[cells]]
        cell_id = "a"
        station = {{ pci = 1 }}
        [[cells]]
        cell_id = "b"
        station = {{ pci = 2, rr_cell_id = 2, nominal_gain_db = -1 }}
        sleep = {{ by = "mute", covered_by = "a" }}
    """


def two_stacks(cover, enb):
    return f"""
        {SITE}
        {AMPLIFIER}
        [[cells]]
        cell_id = "a"
        station = {{ {cover.keys} }}
        [[cells]]
        cell_id = "b"
        station = {{ {enb.keys} }}
        sleep = {{ by = "stop", covered_by = "a" }}
    """


def lone(enb, sleep='by = "stop"'):
    return f'cell_id = "b"\n{METER}\n{AMPLIFIER}\nstation = {{ {enb.keys} }}\nsleep = {{ {sleep} }}'


def site_w(xapp, report):
    same = [
        each for own in xapp.reports_of.values() for each in own if each.end_unix_ms == report.end_unix_ms
    ]
    assert len(same) == len(xapp.reports_of)
    return site_reading(same).power_w


def test_a_muted_cell_s_ue_moves_to_the_cover_and_back_and_is_never_lost(srsenb, site_file, running, xapp):
    enb = srsenb("enb", 2)
    with running(site_file(one_stack(enb))) as (node, _):
        xapp.order("a", tx_power_db=-10)
        awake = xapp.order("b", tx_power_db=-10)
        assert enb.state["gains"] == [-10, -11]
        xapp.levels["b"]["awake"] = 0
        xapp.sees("a", lambda report: report.ue_count == 2)
        asleep = xapp.sees("b", awake=0, tx_power_db=0)
        assert (enb.state["gains"], asleep.ue_count, asleep.downlink.throughput_bps) == ([-10, -120], 0, 0)
        xapp.order("b", awake=1, tx_power_db=-10)
        xapp.sees("b", lambda report: report.ue_count == 1)
        xapp.sees("a", lambda report: report.ue_count == 1)
        assert (site_w(xapp, awake), site_w(xapp, asleep)) == pytest.approx((10 + 2.4 + 2.4, 10 + 2.4 + 0.5))
        assert not any(report.ues_lost for own in xapp.reports_of.values() for report in own)
        assert not any(each.cell.guard.troubles or each.cell.guard.failures for each in node.cells)
        xapp.order("b", awake=0)
    assert enb.state["gains"] == [0, -1]
    assert [(each.can_sleep, each.covered_by) for _, each in sorted(xapp.setup_of.items())] == [
        (False, None),
        (True, "a"),
    ]


def test_a_stack_is_emptied_stopped_and_launched_again_while_the_other_reports(
    srsenb, site_file, running, xapp
):
    cover, enb = srsenb("cover"), srsenb("enb")
    with running(site_file(two_stacks(cover, enb))) as (node, stations):
        xapp.order("b", tx_power_db=-3)
        first_pid = enb.state["pid"]
        enb.flag("slow").touch()
        xapp.levels["b"]["awake"] = 0
        assert (
            eventually(lambda: enb.state.get("quit_under_ues") is not None)
            and not enb.state["quit_under_ues"]
        )
        for _ in range(5):  # The stack neither reports nor reads its console.
            xapp.sees("a")
        enb.flag("slow").unlink()
        eventually(lambda: not enb.running)
        asleep = xapp.sees("b", awake=0)
        xapp.sees("a")
        assert site_w(xapp, asleep) == pytest.approx(10 + 6 + 0.5)
        xapp.order("b", awake=1, tx_power_db=-3)
        assert (enb.state["gains"], enb.state["pid"] == first_pid) == ([-3], False)
        assert not any(each.cell.guard.troubles for each in node.cells)
        assert stations["b"].knobs.sleeper.wake_failures == 0
    ends_ms = [[report.end_unix_ms for report in xapp.reports_of[cell_id]] for cell_id in "ab"]
    assert ends_ms[0][: min(map(len, ends_ms))] == ends_ms[1][: min(map(len, ends_ms))]


def test_a_lone_stopped_cell_reports_its_power_and_retries_a_failed_wake(
    srsenb, site_file, running, xapp, journal
):
    enb = srsenb("enb")
    with running(site_file(lone(enb))) as (_, stations):
        xapp.order("b", awake=0)
        eventually(lambda: not enb.running)
        assert xapp.sees("b", lambda report: 25 < report.duration_ms < 100, awake=0).power_w == 10.5
        enb.flag("broken").touch()
        xapp.levels["b"]["awake"], state = 1, stations["b"].knobs.sleeper
        eventually(lambda: state.wake_failures >= 2)
        assert "ended as it started" in state.wake_problem and not xapp.reports_of["b"][-1].applied.awake
        enb.flag("broken").unlink()
        xapp.sees("b", lambda report: report.ue_count == 1, awake=1)
        assert state.wake_problem is None
        xapp.order("b", awake=0)
        eventually(lambda: not enb.running)
    assert (enb.running, recovery.describe_stale_cells(journal)) == (True, [])
    assert xapp.setup_of["b"].site.site_id == "b"


def test_a_stack_that_hangs_as_it_starts_is_killed_and_launched_again(
    srsenb, site_file, running, xapp, monkeypatch
):
    monkeypatch.setattr(sleeper, "GRACE_S", 0.3)
    monkeypatch.setattr(launch, "QUIT_S", 0.3)
    enb = srsenb("enb")
    with running(site_file(lone(enb, 'by = "stop", wake_ms = 0'))) as (_, stations):
        xapp.order("b", awake=0)
        eventually(lambda: stations["b"].knobs.sleeper.switched_off)
        enb.flag("hung").touch()
        xapp.levels["b"]["awake"] = 1
        eventually(lambda: enb.running and "quit_under_ues" not in enb.state)
        hung_pid = enb.state["pid"]
        enb.flag("hung").unlink()
        xapp.sees("b", awake=1)
        assert enb.state["pid"] != hung_pid and stations["b"].knobs.sleeper.wake_failures


def test_a_node_that_cannot_wake_its_cell_on_exit_says_so_and_restore_does_it(
    srsenb, site_file, running, xapp, journal
):
    enb = srsenb("enb")
    with pytest.raises(RanwattError, match="cell b may be asleep"), running(site_file(lone(enb))):
        xapp.order("b", awake=0)
        eventually(lambda: not enb.running)
        enb.flag("broken").touch()
    assert recovery.describe_stale_cells(journal) == ["cell b may be asleep"]
    enb.flag("broken").unlink()
    assert (recovery.restore(journal), enb.running) == (["cell b is back at its baseline"], True)


@pytest.mark.parametrize("gone", ["xapp", "answers", "cover"])
def test_a_cell_wakes_when_what_it_relies_on_goes(srsenb, site_file, running, xapp, gone, monkeypatch):
    monkeypatch.setattr(periods, "_GRACE_S", 0.5)
    cover, enb = srsenb("cover"), srsenb("enb")
    xapp.valid_for_ms = 1000 if gone == "answers" else 3_600_000
    with running(site_file(two_stacks(cover, enb))) as (_, stations):
        xapp.order("b", awake=0)
        eventually(lambda: not enb.running)
        if gone == "cover":
            cover.flag("broken").touch()
            os.kill(cover.state["pid"], signal.SIGKILL)
            assert xapp.sees("b", lambda report: report.power_w, awake=1).ruled_by == "fallback"
        else:
            xapp.close() if gone == "xapp" else xapp.answering.clear()
        eventually(lambda: stations["b"].knobs.serving and enb.running)
        xapp.answering.set()


def test_a_muted_cell_is_muted_again_after_its_stack_restarts(srsenb, site_file, running, xapp):
    enb = srsenb("enb", 2)
    with running(site_file(one_stack(enb))):
        xapp.order("b", awake=0)
        eventually(lambda: enb.state["gains"][1] == -120)
        os.kill(pid := enb.state["pid"], signal.SIGKILL)
        eventually(lambda: (state := enb.state)["pid"] != pid and state["gains"][1] == -120)


def program(name):
    return json.dumps(["sh", "-c", f"test ! -e {name}.fails && echo {name} >> socket"])


def test_a_user_s_programs_switch_the_radio_and_a_sleep_that_fails_is_undone(
    tmp_path, srsenb, site_file, running, xapp
):
    enb = srsenb("enb")
    sleep = f'by = "program", off = {program("off")}, on = {program("on")}, wake_ms = 3_000_000'
    with running(site_file(lone(enb, sleep))) as (_, stations):
        xapp.order("b", awake=0)
        eventually(lambda: stations["b"].knobs.sleeper.switched_off)
        xapp.order("b", awake=1)  # A UE is heard long before wake_ms has passed.
        eventually(lambda: (tmp_path / "socket").read_text().split() == ["off", "on"])
        (tmp_path / "off.fails").touch()
        xapp.levels["b"]["awake"] = 0
        eventually(lambda: stations["b"].knobs.sleeper.sleep_failures)
        for _ in range(3):
            xapp.sees("b", awake=1)
    assert (tmp_path / "socket").read_text().split() == ["off", "on", "on"]


def test_without_a_ue_a_radio_counts_as_starting_for_its_wake_time(srsenb, site_file, running, xapp):
    enb = srsenb("enb")
    off = json.dumps(["sh", "-c", "echo cell_gain 1 -120 > enb.console"])
    with running(site_file(lone(enb, f'by = "program", off = {off}, on = ["true"], wake_ms = 500'))) as (
        _,
        stations,
    ):
        xapp.order("b", awake=0)
        eventually(lambda: stations["b"].knobs.sleeper.switched_off)
        ordered_s = time.monotonic()
        xapp.order("b", awake=1)
        assert time.monotonic() - ordered_s > 0.5


def test_a_launched_stack_that_ended_with_its_radio_is_started_again(srsenb, site_file, running, xapp):
    enb, off = srsenb("enb"), json.dumps(["sh", "-c", "echo q > enb.console"])
    with running(site_file(lone(enb, f'by = "program", off = {off}, on = ["true"], wake_ms = 0'))):
        xapp.order("b", awake=0)
        eventually(lambda: not enb.running)
    assert enb.running


def test_a_stack_that_crashes_with_its_radio_is_left_alone_until_the_wake(
    srsenb, site_file, running, xapp, caplog
):
    enb = srsenb("enb")
    with running(site_file(lone(enb, 'by = "program", off = ["true"], on = ["true"], wake_ms = 0'))):
        xapp.order("b", awake=0)
        os.kill(enb.state["pid"], signal.SIGKILL)
        for _ in range(12):
            xapp.sees("b", awake=0)
        assert not enb.running
        xapp.order("b", awake=1)
    assert "unexpectedly" not in caplog.text


def test_a_program_may_leave_a_process_running_unless_it_hangs(tmp_path):
    def left_running(script, timeout_s):
        with contextlib.suppress(RanwattError):
            run_program(["sh", "-c", f"sleep 60 & echo $! > pid; {script}"], tmp_path, timeout_s)
        return int((tmp_path / "pid").read_text())

    stray = left_running("wait", 0.3)
    eventually(lambda: not alive(stray), 10)
    stack = left_running("exit", 30)
    assert alive(stack)
    os.kill(stack, signal.SIGKILL)


def alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return "\nState:\tZ" not in Path(f"/proc/{pid}/status").read_text()  # A zombie has ended.
    return False


class LockingGnb(PosedGnb):
    """Has the commands of OCUDU's commit 20adc72e, whose work is done two requests later."""

    CGI = {"plmn": "00101", "nci": 0x66C000}  # noqa: RUF012

    def _run(self, pose):
        answer, send, self.states = pose._answer, pose._send, ["enabled"]

        def answer_or_lock(frame, client):
            request = json.loads(frame)
            if not request["cmd"].startswith("cell_"):
                return answer(frame, client)
            if request["cgi"] != self.CGI:
                return {"cmd": request["cmd"], "error": "CU-CP has no cell matching the provided CGI"}
            if request["cmd"] != "cell_status":
                self.states += [self.states[-1], "disabled" if request["cmd"] == "cell_lock" else "enabled"]
                return {"cmd": request["cmd"]}
            self.states = self.states[1:] or self.states
            admin = "locked" if self.states[-1] == "disabled" else "unlocked"
            return {
                "cmd": "cell_status",
                "result": {"admin_state": admin, "operational_state": self.states[0]},
            }

        pose._answer = answer_or_lock
        pose._send = lambda message: self.states[0] == "enabled" and send(message)
        super()._run(pose)


def locked(gnb, nci="0x66c000"):
    return f'cell_id = "b"\n{METER}\nsleep = {{ by = "lock", plmn = "00101", nci = {nci} }}\n{gnb.table()}'


def test_a_gnb_s_cell_is_locked_and_unlocked(closing, site_file, running, xapp):
    gnb = closing(LockingGnb())
    with running(site_file(locked(gnb))):
        for _ in range(2):
            xapp.order("b", awake=1, dl_airtime=0.5, ul_airtime=0.5)
            xapp.levels["b"]["awake"] = 0
            eventually(lambda: gnb.states == ["disabled"])
            assert (xapp.sees("b", awake=0).power_w, gnb.pose.shares.most) == (10, 100)
    assert gnb.states == ["enabled"]


@pytest.mark.parametrize(
    ("kind", "nci", "words"), [(PosedGnb, 1, "which this gNB lacks"), (LockingGnb, 1, "name no cell")]
)
def test_a_gnb_that_cannot_lock_the_cell_is_refused(closing, site_file, running, kind, nci, words):
    path = site_file(locked(closing(kind()), nci))
    with pytest.raises(InputError, match=words), running(path):
        pass
    assert [
        words in each.detail for each in check_config(path) if not each.ok and each.subject == "sleep"
    ] == [True]


def test_one_cell_of_several_may_not_stop_their_stack(srsenb, site_file, running):
    enb = srsenb("enb", 2)
    enb.keys += ", pci = 1"
    with pytest.raises(InputError, match="would stop all 2 cells of srsenb"), running(site_file(lone(enb))):
        pass


def test_calibration_measures_the_site_s_saving_and_doctor_checks_each_cell(srsenb, site_file, journal):
    enb = srsenb("enb", 2)
    path = site_file(one_stack(enb))
    with open_cells(load_cells(path), journal, threading.Event(), control=True) as opened:
        await_stations(opened)
        cells = [GuardedCell(each.station, each.meter, amplifier=each.config.amplifier) for each in opened]
        calibration = SleepCalibration(cells, cells[1], opened[1].station.knobs.sleeper, 1)
        calibration.run(3)
    assert calibration.describe().startswith(
        "Sleep saves 5.50 ± 0.00 W of 22.00 W, which is partly or wholly"
    )
    findings = {each.subject: each for each in check_config(path)}
    assert {"a: metrics", "b: metrics", "b: sleep", "meter"} <= findings.keys()
    assert [each for each in findings.values() if not each.ok] == []
    assert findings["b: knobs"].detail == "tx_power_db, awake"
