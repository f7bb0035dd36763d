import contextlib
import errno
import itertools
import os
import shutil
import signal
import subprocess
import threading
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from ranwatt_agent.linux.clocks.clock import Clock
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.node import recovery
from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.doctor.host import survey
from ranwatt_agent.node.doctor.node import check_config
from ranwatt_agent.node.equipment import open_equipment
from ranwatt_agent.node.errors import NotRunning, Refused
from ranwatt_agent.node.knobs import Knobs, group
from ranwatt_agent.node.local_stack.process import stack_pid
from ranwatt_agent.node.slack.gnb import GnbLatencies
from ranwatt_agent.node.stack_config.gnb_deadlines import Deadlines
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Processing, Report
from ranwatt_common.undo.journal import cell_journal
from ranwatt_sim.host.cpufreq import POLICIES, Processor, install, simulated_clocks
from tests.agent.linux.clocks.trees import real_host, settings
from tests.agent.node.rigs import DATA, PosedGnb, ScriptedXApp, write_config
from tests.waiting import eventually

METER = '[meter]\nkind = "cpu_time"\nidle_w = 8\ncore_w = 10'
HOST = '[host]\nroot = "host"\ncpus = "1"\nslot_deadline_us = 2000'
CAP = f"{POLICIES}/policy1/scaling_max_freq"


class TimedGnb(PosedGnb):
    """After each scheduler message it says that its slowest slot took ``peak_us``."""

    peak_us, late_slots = 400.0, 0

    def _run(self, pose):
        send = pose._send

        def send_and_time(message):
            for cell in message.get("cells", ()):
                cell["cell_metrics"]["error_indication_count"] = self.late_slots
            send(message)
            if "cells" in message and self.peak_us:
                send({"du_low": {"dl": {"max_latency_us": self.peak_us, "average_latency_us": 100.0}}})

        pose._send = send_and_time
        super()._run(pose)


@pytest.fixture
def host(tmp_path):
    return simulated_clocks(tmp_path / "host")


@pytest.fixture
def gnb(closing):
    return closing(TimedGnb())


@pytest.fixture
def equipment(tmp_path, journal, host, gnb):
    config = load_config(write_config(tmp_path, gnb.table(), METER, HOST))
    with open_equipment(config, journal, threading.Event(), control=True) as opened:
        opened.await_station()
        opened.before_change()
        eventually(lambda: opened.station.measure() and opened.station.knobs.host.allows_lowering)
        yield opened


def slow(knobs):
    return knobs.baseline.with_levels({"cpu_mhz": 1200, "dl_airtime": 0.5, "ul_airtime": 0.5})


def lower(knobs):
    knobs.host.end_period(Report(0))
    knobs.host.note_slots(0.2)
    knobs.apply(slow(knobs))


def next_applied(station):
    return eventually(lambda: (report := station.measure()) and report.applied)


@contextlib.contextmanager
def in_charge(path, journal):
    with (
        contextlib.closing(Connections(load_config(path))) as connections,
        recovery.in_charge(journal, connections) as (knobs, before_change),
    ):
        knobs.drop_refused()
        before_change()
        yield knobs


def test_a_real_gnbs_latencies_go_with_their_own_period():
    decoder = GnbDecoder(latencies=GnbLatencies(lambda: Deadlines(500, 2000, 6000)))
    lines = (DATA / "ocudu-26.04-latencies.jsonl").read_bytes().splitlines(True)
    first, second, _ = (snapshot for line in lines for snapshot in decoder.feed(line))
    assert first.processing == Processing()  # Nothing had yet said that latencies would follow.
    assert (second.processing.peak_share, second.processing.late_slots) == (
        pytest.approx((5218.303 + 612.704) / 2000),
        559,
    )


def test_no_period_is_lost_when_the_latencies_stop():
    lines = (DATA / "ocudu-26.04-latencies.jsonl").read_bytes().splitlines(True)
    assert len(GnbDecoder().feed(b"".join(lines[:5] + lines[6:8]))) == 3


def test_the_cap_comes_before_the_clock_going_down_and_after_it_going_up(equipment, gnb, monkeypatch):
    knobs, seen, set_clock = equipment.station.knobs, [], Clock.set

    def note(clock, level):
        seen.append((level, gnb.stage.action.dl_airtime))
        set_clock(clock, level)

    monkeypatch.setattr(Clock, "set", note)
    knobs.apply(slow(knobs))
    knobs.apply(knobs.baseline)
    assert seen == [(1200, 0.5), (3000, 0.5)]


def test_after_a_crash_too_the_clocks_rise_before_the_caps_are_lifted(equipment, journal):
    assert list(cell_journal(journal, "lab").read()) == [recovery.KIND, "cpu_mhz", "uncore_mhz"]


def test_a_cap_that_failed_keeps_the_clock_up(equipment, host, monkeypatch):
    def refuse(level):
        raise Refused("no")

    knobs = equipment.station.knobs
    monkeypatch.setattr(knobs.actuators[0], "set", refuse)
    with pytest.raises(RanwattError, match="dl_airtime: no"):
        knobs.apply(slow(knobs))
    assert host.read(CAP) == "3000000"


def test_short_slack_raises_the_clock_at_once_and_until_the_period_ends(equipment, host):
    knobs = equipment.station.knobs
    knobs.apply(slow(knobs))
    knobs.host.note_slots(0.9)
    assert host.read(CAP) == "1200000"
    knobs.host.note_slots(0.97)
    knobs.host.note_slots(0.2)
    knobs.apply(slow(knobs))
    assert host.read(CAP) == "3000000"
    assert knobs.host.end_period(Report(0, knobs.in_force)).applied == slow(knobs)
    knobs.apply(slow(knobs))
    assert host.read(CAP) == "1200000"


def test_after_a_late_slot_the_clock_stays_up_until_slots_are_on_time_again(equipment, host):
    knobs = equipment.station.knobs
    knobs.apply(slow(knobs))
    knobs.host.note_slots(0.55, late_slots=1)
    knobs.host.end_period(Report(0))
    knobs.apply(slow(knobs))
    assert host.read(CAP) == "3000000"
    knobs.host.note_slots(0.55, late_slots=0)
    knobs.apply(slow(knobs))
    assert host.read(CAP) == "1200000"


@pytest.mark.parametrize(("peak_us", "late_slots"), [(None, 0), (1990.0, 0), (400.0, 1)])
def test_the_gnbs_own_figures_trigger_the_deadline_guard(equipment, host, gnb, peak_us, late_slots):
    station = equipment.station
    station.apply(slow(station.knobs))
    assert host.read(CAP) == "1200000"
    gnb.peak_us, gnb.late_slots = peak_us, late_slots
    eventually(lambda: station.measure() and station.knobs.host.raises)
    assert host.read(CAP) == "3000000"


def test_with_no_view_of_slack_the_clock_is_not_lowered(equipment, host, gnb):
    station, gnb.peak_us = equipment.station, None
    eventually(lambda: (report := station.measure()) and report.processing.peak_share is None)
    station.apply(slow(station.knobs))
    assert (host.read(CAP), station.knobs.in_force["cpu_mhz"]) == ("3000000", 3000)


def test_no_clock_is_lowered_while_the_gnbs_deadline_is_unknown(tmp_path, journal, host, gnb):
    path = write_config(
        tmp_path, gnb.table(), METER, HOST.replace("slot_deadline_us = 2000", 'process = "no-such-gnb"')
    )
    with open_equipment(load_config(path), journal, threading.Event(), control=True) as opened:
        opened.await_station()
        for _ in range(3):
            report = eventually(opened.station.measure)
            opened.station.apply(slow(opened.station.knobs))
        assert (report.processing, host.read(CAP)) == (Processing(late_slots=0), "3000000")
    [slack] = (each for each in check_config(path) if each.subject == "slack")
    assert (slack.ok, "host.gnb_config" in slack.detail) == (False, True)


def test_the_node_stands_down_for_another_program_also_after_a_crash(equipment, host, journal):
    station = equipment.station
    station.apply(slow(station.knobs))
    install(host.root, {CAP: 2000000})
    eventually(station.measure)
    station.apply(slow(station.knobs).with_levels({"cpu_mhz": 900}))
    recovery._own_undo()["cpu_mhz"](cell_journal(journal, "lab").read()["cpu_mhz"])
    assert station.knobs.given_up == ["cpu_mhz"]
    assert [host.read(CAP), host.read(CAP.replace("1", "5"))] == ["2000000", "3000000"]


def test_a_node_that_stalls_as_it_reads_the_clocks_does_not_blame_another_program(equipment, host, journal):
    knobs = equipment.station.knobs
    knobs.apply(slow(knobs))
    recovery._own_undo()["cpu_mhz"](cell_journal(journal, "lab").read()["cpu_mhz"])
    knobs.host.read_back()
    assert knobs.given_up == ["cpu_mhz"]
    knobs.heartbeat.watchdog_acted = itertools.chain([True], itertools.repeat(False)).__next__
    knobs.read_back()
    lower(knobs)
    assert (knobs.given_up, host.read(CAP)) == ([], "1200000")


def test_the_limit_that_another_program_set_is_reported(equipment, host):
    station = equipment.station
    station.apply(slow(station.knobs))
    for khz in (1000000, 2000000):
        install(host.root, {CAP: khz, CAP.replace("1", "5"): khz})
        assert next_applied(station)["cpu_mhz"] == khz / 1000


@pytest.mark.parametrize("clocks", ["", 'clocks = ["cpu_mhz"]'])
@pytest.mark.parametrize("uncore_mhz", [800, 1500])
def test_a_clock_that_two_cells_share_stays_up(equipment, host, tmp_path, journal, gnb, clocks, uncore_mhz):
    first = equipment.station
    first.apply(slow(first.knobs).with_levels({"uncore_mhz": uncore_mhz}))
    assert host.uncore_mhz() == uncore_mhz
    path = write_config(tmp_path, gnb.table(), METER, HOST.replace('"1"', '"2"'), clocks, cell_id="other")
    with in_charge(path, journal) as second:
        assert (list(second.baseline.more), len(second.space["cpu_mhz"])) == (["cpu_mhz"], 23)
        assert next_applied(first).more == {"cpu_mhz": 1200, "uncore_mhz": 2400}
        assert (host.uncore_mhz(), first.knobs.given_up) == (2400, ["uncore_mhz"])


def process(pid, name, cpus, parent=1):
    return {
        f"proc/{pid}/stat": f"{pid} ({name}) S {parent} 0",
        f"proc/{pid}/task/{pid}/status": f"Name:\t{name}\nCpus_allowed_list:\t{cpus}",
    }


@pytest.mark.parametrize(
    ("other", "given_up"),
    [
        (process(8, "srsenb", "2-3"), ["uncore_mhz"]),
        (process(8, "gnb", "0-7"), ["cpu_mhz", "uncore_mhz"]),
        (process(8, "nr-softmodem", "5"), ["cpu_mhz", "uncore_mhz"]),  # On the other thread of our core.
        (process(8, "iperf3", "1"), []),
        (process(8, "gnb", "1", parent=7), []),  # Process 7 is only the script that started it.
    ],
)
def test_a_stack_without_a_node_keeps_the_clocks_that_it_shares_up(
    equipment, host, monkeypatch, other, given_up
):
    monkeypatch.setattr("ranwatt_agent.node.local_stack.cpus.RESCAN_S", 0)
    station = equipment.station
    station.apply(slow(station.knobs).with_levels({"uncore_mhz": 1000}))
    install(host.root, process(7, "gnb", "1") | other)
    station.knobs.read_back()
    assert station.knobs.given_up == given_up
    assert (host.read(CAP), host.uncore_mhz()) == (
        "3000000" if "cpu_mhz" in given_up else "1200000",
        2400 if given_up else 1000,
    )


@pytest.mark.skipif(not {0, 1} <= os.sched_getaffinity(0), reason="needs CPUs 0 and 1")
def test_the_cap_follows_a_stack_that_restarts_on_another_core(tmp_path, journal, host, gnb):
    (program := tmp_path / f"moves-{os.getpid()}").symlink_to("/bin/sleep")
    path = write_config(
        tmp_path, gnb.table(), METER, HOST.replace('cpus = "1"', f'process = "{program.name}"')
    )
    caps, knobs = [], None
    with contextlib.ExitStack() as stack:
        for cpu in (0, 1):
            running = stack.enter_context(subprocess.Popen([program, "60"]))
            stack.callback(running.kill)
            os.sched_setaffinity(running.pid, {cpu})
            knobs = knobs or stack.enter_context(in_charge(path, journal))
            knobs.invalidate()
            knobs.read_back()
            lower(knobs)
            caps.append([host.read(CAP.replace("1", policy)) for policy in "01"])
            running.kill()
            running.wait()
    assert caps == [["1200000", "3000000"], ["3000000", "1200000"]]


@pytest.mark.parametrize("returns", ["under the node", "between nodes", "before restore"])
def test_a_node_starts_while_a_capped_cpu_is_offline_and_restores_it_later(
    tmp_path, journal, host, gnb, returns
):
    path, sibling = write_config(tmp_path, gnb.table(), METER, HOST), host.root / POLICIES / "policy5"
    before = settings(host)
    with pytest.raises(RanwattError, match="policy5"), in_charge(path, journal) as knobs:
        lower(knobs)
        sibling.rename(tmp_path / "offline")
    with in_charge(path, journal) as knobs:
        lower(knobs)
        knobs.read_back()
        assert knobs.in_force["cpu_mhz"] == 1200
        if returns == "under the node":
            (tmp_path / "offline").rename(sibling)
            knobs.read_back()
            assert (sibling / "scaling_max_freq").read_text() == "3000000"
    if returns != "under the node":
        with pytest.raises(RanwattError, match=r"policy5.* until its CPUs are back online"):
            recovery.restore(journal)
        (tmp_path / "offline").rename(sibling)
    if returns == "between nodes":
        with in_charge(path, journal):
            pass
    assert bool(recovery.restore(journal)) == (returns == "before restore")
    assert (settings(host), recovery.describe_stale_cells(journal)) == (before, [])


def test_a_stored_journal_with_clocks_is_restored(tmp_path, journal, host, monkeypatch):
    monkeypatch.chdir(tmp_path)
    limits_khz = {"0": 2000000, "1": 1200000, "5": 1500000}
    install(host.root, {CAP.replace("1", policy): khz for policy, khz in limits_khz.items()})
    (path := cell_journal(journal, "lab").path).parent.mkdir(parents=True)
    shutil.copy(DATA / "journal-v3.json", path)
    assert recovery.restore(journal) == ["cell lab is back at its baseline"]
    assert [host.read(CAP.replace("1", policy)) for policy in "015"] == ["2000000", "3000000", "3000000"]


def test_a_stuck_node_s_cell_is_restored_and_then_controlled_again(tmp_path, journal, host, gnb, monkeypatch):
    monkeypatch.setattr("ranwatt_common.undo.watchdog.SILENCE_S", 1.0)
    monkeypatch.setattr(recovery, "STUCK_S", 0.5)
    with in_charge(write_config(tmp_path, gnb.table(), METER, HOST), journal) as knobs:
        lower(knobs)
        eventually(lambda: (host.read(CAP), gnb.stage.action.dl_airtime) == ("3000000", 1))
        knobs.read_back()
        assert (knobs.levels["cpu_mhz"], knobs.levels["dl_airtime"], knobs.given_up) == (3000, None, [])
        lower(knobs)
        assert (host.read(CAP), gnb.stage.action.dl_airtime) == ("1200000", 0.5)


@pytest.mark.parametrize(
    ("table", "complaint"),
    [("levels = [1250]", "no level 1250, but 800, 900"), ("baseline = 2000", "as it was found")],
)
def test_levels_that_the_host_lacks_are_refused(tmp_path, host, gnb, table, complaint):
    config = load_config(write_config(tmp_path, gnb.table(), METER, HOST, f"[knobs.cpu_mhz]\n{table}"))
    with pytest.raises(InputError, match=complaint):
        Knobs(Connections(config))


def test_a_wide_range_is_thinned_from_the_top(tmp_path, gnb):
    simulated_clocks(tmp_path / "host", Processor(min_mhz=400, max_mhz=4700))
    levels = Knobs(Connections(load_config(write_config(tmp_path, gnb.table(), METER, HOST)))).space[
        "cpu_mhz"
    ]
    assert (len(levels), levels[:3], levels[-1]) == (32, (400, 500, 600), 4700)


def test_of_two_stacks_ours_is_the_one_that_reads_our_console(tmp_path):
    (program := tmp_path / "two-stacks-test").symlink_to("/bin/sleep")
    station = '[station]\nkind = "srsenb"\nconsole = "console"'
    config = load_config(write_config(tmp_path, station, METER, f'[host]\nprocess = "{program.name}"'))
    with pytest.raises(NotRunning, match="0 processes called two-stacks-test"):
        stack_pid(config)
    with config.station.console.open("w+") as console, contextlib.ExitStack() as stack:
        for stdin in (subprocess.DEVNULL, console):
            ours = stack.enter_context(subprocess.Popen([program, "60"], stdin=stdin))
            stack.callback(ours.kill)
        assert stack_pid(config) == ours.pid


@pytest.mark.parametrize("tree", [None, "gnr0"])
def test_the_host_ends_as_it_began_however_control_ends(tmp_path, request, closing, start_node, tree):
    root = tmp_path / "host"
    host = real_host(request.getfixturevalue("shared_data"), tree, root) if tree else simulated_clocks(root)
    before, gnb = settings(host), closing(TimedGnb())
    config = write_config(tmp_path, gnb.table(), METER, HOST)
    knobs = Knobs(Connections(load_config(config)))
    low = knobs.baseline.with_levels({clock: levels[0] for clock, levels in knobs.space.more.items()})
    xapp = closing(ScriptedXApp(low, knobs.baseline, valid_for_ms=500))

    def lowered():
        xapp.next_report(lambda report: report.applied == low and settings(host) != before)

    node = start_node(config, xapp)
    lowered()
    assert node.metric("slot_peak_ratio") == 0.2
    xapp.close()
    eventually(lambda: settings(host) == before)
    xapp.start()
    lowered()
    gnb.close()
    eventually(lambda: settings(host) == before)
    closing(TimedGnb(gnb.address))
    lowered()
    if not tree:
        node.process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: settings(host) == before)
        finally:
            node.process.send_signal(signal.SIGCONT)
        lowered()
    node.process.kill()
    eventually(lambda: "died; restored" in node.output)
    assert settings(host) == before
    node = start_node(config, xapp)
    lowered()
    assert (node.end(), settings(host)) == (0, before)


@pytest.mark.parametrize(
    ("peak_us", "ok", "words"),
    [(400.0, True, "took 20%"), (2500.0, False, "late already"), (None, False, "enable_du_low")],
)
def test_doctor_says_what_slack_there_is(tmp_path, host, gnb, peak_us, ok, words):
    gnb.peak_us, before = peak_us, settings(host)
    found = {each.subject: each for each in check_config(write_config(tmp_path, gnb.table(), METER, HOST))}
    assert found["slack"].ok == ok
    assert words in found["slack"].detail + found["slack"].remedy
    assert found["cpu_mhz"].detail == "23 levels from 800 to 3000 MHz, for a stack on CPUs 1"
    assert settings(host) == before


IDLE = "sys/devices/system/cpu/cpu2/cpuidle"
STATES = {f"{IDLE}/state0/latency": 0, f"{IDLE}/state0/disable": 0, f"{IDLE}/state1/latency": 2}
QOS = "sys/devices/system/cpu/cpu2/power/pm_qos_resume_latency_us"


@pytest.mark.parametrize(
    ("processor", "files", "words"),
    [
        (Processor(), STATES | {f"{IDLE}/state1/disable": 0, QOS: 0}, None),
        (Processor(), STATES | {f"{IDLE}/state1/disable": 0, QOS: "n/a"}, "CPUs 2 spin"),
        (Processor(), STATES | {f"{IDLE}/state1/disable": 1}, "CPUs 2 spin"),
        (Processor(), {"proc/cmdline": "quiet idle=poll"}, "idle=poll"),
        (Processor(), {"proc/7/comm": "thermald"}, "thermald is running"),
        (Processor(uncore_pinned=True), {}, "pinned at 2400 MHz"),
        (Processor(governor="powersave"), {}, "governor is powersave"),
    ],
)
def test_doctor_says_what_the_host_wastes(tmp_path, processor, files, words):
    install(tmp_path, processor.files() | files)
    notes = [detail for mark, _, detail in survey(simulated_clocks(tmp_path)) if mark == "note"]
    assert [words in note for note in notes] == [True] * bool(words)


def test_a_cpu_that_was_offline_when_its_clock_was_given_up_loses_its_cap(equipment, host):
    knobs, sibling = equipment.station.knobs, f"{POLICIES}/policy5"
    knobs.apply(slow(knobs))
    write = Machine.write

    def busy(machine, path, text):
        if path.startswith(sibling):
            raise OSError(errno.EBUSY, "busy")
        write(machine, path, text)

    with patch.object(Machine, "write", busy):
        knobs.apply(knobs.baseline)
        knobs.read_back()
    assert (knobs.given_up, host.read(f"{sibling}/scaling_max_freq")) == (["cpu_mhz"], "1200000")
    knobs.read_back()
    assert [host.read(CAP), host.read(f"{sibling}/scaling_max_freq")] == ["3000000", "3000000"]


@pytest.fixture
def wait(monkeypatch):
    """Return a function that lets seconds pass for the knobs' back-off, and reads the knobs back."""
    clock = SimpleNamespace(now_s=0.0)
    monkeypatch.setattr(group, "time", SimpleNamespace(monotonic=lambda: clock.now_s))

    def wait(knobs, seconds):
        clock.now_s += seconds
        knobs.read_back()
        return knobs.given_up

    return wait


def test_a_clock_that_failed_is_tried_again_after_a_wait_that_doubles(equipment, host, journal, wait):
    knobs, before = equipment.station.knobs, settings(host)
    for wait_s in (60, 120):
        with patch.object(Machine, "write", side_effect=OSError(errno.EIO, "I/O error")):
            lower(knobs)
        assert (wait(knobs, wait_s - 1), wait(knobs, 1)) == (["cpu_mhz"], [])
    lower(knobs)
    assert host.read(CAP) == "1200000"
    recovery._own_undo()["cpu_mhz"](cell_journal(journal, "lab").read()["cpu_mhz"])  # As after a crash.
    assert settings(host) == before


def test_a_shared_clock_is_taken_again_only_once_the_other_stack_has_gone(equipment, host, monkeypatch, wait):
    monkeypatch.setattr("ranwatt_agent.node.local_stack.cpus.RESCAN_S", 0)
    knobs = equipment.station.knobs
    install(host.root, process(8, "srsenb", "2-3"))
    assert (wait(knobs, 0), wait(knobs, 3600)) == (["uncore_mhz"], ["uncore_mhz"])
    shutil.rmtree(host.root / "proc/8")
    assert wait(knobs, 3600) == []
    knobs.apply(knobs.baseline.with_levels({"uncore_mhz": 1000}))
    assert host.uncore_mhz() == 1000


@pytest.mark.parametrize(("khz", "cap_after"), [(2000000, "1200000"), (3000000, "3000000")])
def test_a_clock_is_taken_again_after_another_s_limit_ends_but_not_after_ours_was_lifted(
    equipment, host, wait, khz, cap_after
):
    knobs, caps = equipment.station.knobs, (CAP, CAP.replace("1", "5"))
    lower(knobs)
    install(host.root, dict.fromkeys(caps, khz))
    assert (wait(knobs, 0), wait(knobs, 3600), host.read(CAP)) == (["cpu_mhz"], ["cpu_mhz"], str(khz))
    install(host.root, dict.fromkeys(caps, 3000000))
    wait(knobs, 3600)
    lower(knobs)
    assert host.read(CAP) == cap_after


def test_a_cell_that_is_only_observed_keeps_a_shared_clock_up(equipment, host, tmp_path, journal, gnb):
    first = equipment.station
    first.apply(slow(first.knobs).with_levels({"uncore_mhz": 800}))
    path = write_config(tmp_path, gnb.table(), METER, HOST.replace('"1"', '"2"'), cell_id="other")
    with open_equipment(load_config(path), journal, threading.Event(), control=False) as other:
        eventually(other.station.measure)
        first.knobs.read_back()
        assert (host.uncore_mhz(), host.read(CAP)) == (2400, "1200000")
