"""Launching srsenb, and keeping its files small and private."""

import contextlib
import os
import subprocess
import threading

import pytest

from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.doctor.node import check_config
from ranwatt_agent.node.equipment import open_equipment
from ranwatt_agent.node.stations.console import Console
from ranwatt_agent.node.stations.saved import read_reports
from ranwatt_agent.node.stations.srsenb.feed import SrsenbFeed
from ranwatt_agent.node.stations.srsenb.report_keeper import check_report
from ranwatt_common.errors import RanwattError
from tests.agent.node.rigs import AGENT, DATA, PosedSrsenb, write_config
from tests.waiting import eventually

METER = '[meter]\nkind = "cpu_time"\nidle_w = 1\ncore_w = 1'


@pytest.fixture
def shell(tmp_path, journal):
    """Let a node launch a shell as its srsenb, and exit. Yield a function that types a line to the shell."""

    def type_line(line):
        (tmp_path / "enb.console").write_text(f"{line}\n")

    for name in ("report.json", "enb.out"):  # As an earlier release left them.
        (tmp_path / name).touch()
        (tmp_path / name).chmod(0o644)
    config = load_config(write_config(tmp_path, PosedSrsenb.TABLE, 'launch = ["sh", "-s", "--"]', METER))
    with open_equipment(config, journal, threading.Event(), control=False):
        pass
    yield type_line
    type_line("exit")


def test_what_it_writes_is_private(tmp_path, shell):
    shell("echo IMSI > report.json; : > enb.pcap")
    eventually((tmp_path / "enb.pcap").exists)
    names = ("report.json", "enb.out", "enb.console", "enb.pcap")
    assert {name: (tmp_path / name).stat().st_mode & 0o777 for name in names} == dict.fromkeys(names, 0o600)


def test_its_report_stays_bounded_without_a_node_and_can_still_be_read(tmp_path, shell):
    report, capture = tmp_path / "report.json", DATA / "srsenb-idle.json"
    shell(f"exec 3> report.json; cat '{capture}' >&3; yes '' | head -c 30000000 >&3; cat '{capture}' >&3")
    eventually(lambda: report.stat().st_size == 30_000_000 + 2 * capture.stat().st_size)
    eventually(lambda: 512 * report.stat().st_blocks < 9 << 20, 20)
    ends_ms = [one.end_unix_ms for one in read_reports(capture)]
    assert [one.end_unix_ms for one in read_reports(report)][-len(ends_ms) :] == ends_ms


def test_launch_leaves_srsenb_reporting(tmp_path):
    config = write_config(tmp_path, PosedSrsenb.TABLE, 'launch = ["ranwatt-sim", "pose", "srsenb"]', METER)
    try:
        done = subprocess.run(
            [AGENT, "launch", "--config", config], stdin=subprocess.DEVNULL, capture_output=True
        )
        assert done.returncode == 0, done.stderr
        periods = len(list(read_reports(tmp_path / "report.json")))
        eventually(lambda: len(list(read_reports(tmp_path / "report.json"))) > periods)
    finally:
        with contextlib.suppress(OSError):
            console = os.open(tmp_path / "enb.console", os.O_WRONLY | os.O_NONBLOCK)
            os.write(console, b"q\n")
            os.close(console)


def test_launch_shows_why_srsenb_would_not_start(tmp_path):
    config = write_config(
        tmp_path, PosedSrsenb.TABLE, 'launch = ["sh", "-c", "echo no radio; exit 1"]', METER
    )
    done = subprocess.run(
        [AGENT, "launch", "--config", config], stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (1, "no radio\n")
    assert "srsenb ended before its first report" in done.stderr


def test_an_srsenb_that_the_node_did_not_start_gets_a_small_private_report_also_after_a_restart(
    tmp_path, journal
):
    report, fifo = tmp_path / "report.json", tmp_path / "enb.console"
    os.mkfifo(fifo)
    script = "umask 022; rm -f report.json; yes '' | head -c 30000000 > report.json; echo; read _"
    config = load_config(write_config(tmp_path, PosedSrsenb.TABLE, METER))
    with open_equipment(config, journal, threading.Event(), control=False):
        for _ in range(2):
            with fifo.open("r+b", buffering=0) as console:
                enb = subprocess.Popen(
                    ["sh", "-c", script], stdin=console, stdout=subprocess.PIPE, cwd=tmp_path
                )
            with enb:
                try:
                    enb.stdout.readline()
                    eventually(lambda: 512 * report.stat().st_blocks < 9 << 20, 20)
                    assert (report.stat().st_size, report.stat().st_mode & 0o777) == (30_000_000, 0o600)
                finally:
                    enb.kill()


@pytest.mark.parametrize(
    ("mode", "writable", "words"),
    [(0o644, False, "every user can read"), (0o640, False, "grows without bound"), (0o660, True, None)],
)
def test_doctor_fails_a_report_that_another_user_keeps_from_the_node(
    tmp_path, closing, monkeypatch, mode, writable, words
):
    closing(PosedSrsenb(tmp_path))
    eventually((tmp_path / "report.json").exists)
    (tmp_path / "report.json").chmod(mode)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    monkeypatch.setattr(os, "access", lambda *_: writable)
    findings = check_config(write_config(tmp_path, PosedSrsenb.TABLE, METER))
    [finding] = [one for one in findings if one.subject == "report"]
    assert finding.ok if words is None else not finding.ok and words in finding.detail
    assert finding.ok or "chmod 660" in finding.remedy
    assert (tmp_path / "report.json").stat().st_mode & 0o777 == mode


def test_doctor_fails_a_report_whose_srsenb_does_not_read_the_console(tmp_path):
    (tmp_path / "report.json").touch()
    finding = check_report(load_config(write_config(tmp_path, PosedSrsenb.TABLE, METER)).station)
    assert not finding.ok and "only while srsenb reads" in finding.detail


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize(("folder_mode", "console_uid"), [(0o1777, 0), (0o1777, 4242), (0o755, 0)])
def test_a_report_that_any_user_could_have_planted_is_not_read(tmp_path, closing, folder_mode, console_uid):
    report, fifo = tmp_path / "report.json", tmp_path / "enb.console"
    os.mkfifo(fifo)
    feed = SrsenbFeed(report, closing(Console(fifo)), None, 0.05, lambda: None)
    report.write_bytes((DATA / "srsenb-idle.json").read_bytes())
    os.chown(report, 4242, 0)
    os.chown(fifo, console_uid, 0)
    tmp_path.chmod(folder_mode)
    if (folder_mode, console_uid) == (0o1777, 0):
        with pytest.raises(RanwattError, match="belongs to user 4242"):
            feed._read()
    else:
        assert feed._read()
