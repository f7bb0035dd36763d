"""The real ``ranwatt-agent node`` process, against the simulator posing as each stack."""

import json
import os
import re
import signal
import subprocess
from dataclasses import replace

import grpc
import pytest

from ranwatt_common import transport
from ranwatt_proto import telemetry_pb2, telemetry_pb2_grpc
from ranwatt_sim.emulators.meter import WallMeter
from ranwatt_sim.emulators.srsenb import TEST_IMSI
from tests.agent.node.rigs import (
    AGENT,
    BASELINE,
    DATA,
    Agent,
    PosedGnb,
    PosedSrsenb,
    ScriptedXApp,
    wall_table,
    write_config,
)
from tests.ports import free_port
from tests.waiting import eventually

QUIET = replace(BASELINE, tx_power_db=-6.0)
NARROW = replace(BASELINE, dl_airtime=0.5, ul_airtime=0.5)
GNB_METER = '[meter]\nkind = "gnb"'


def controlled(action):
    return lambda report: report.applied == action and report.power_w


def test_the_real_xapp_controls_both_poses(tmp_path, closing, start_node):
    from ranwatt_xapp.app import XApp
    from ranwatt_xapp.config import CellConfig, XAppConfig
    from ranwatt_xapp.policy import Balance

    state = tmp_path / "state"
    xapp = closing(
        XApp(XAppConfig(state=state, listen="127.0.0.1:0", metrics=None, defaults=CellConfig(Balance(100.0))))
    )
    enb, gnb = closing(PosedSrsenb(tmp_path)), closing(PosedGnb(dl_mbps=30))
    meter = closing(WallMeter(lambda: enb.stage.wall_w, "127.0.0.1:0"))
    configs = (
        (enb, write_config(tmp_path, enb.TABLE, wall_table(meter), cell_id="enb")),
        (gnb, write_config(tmp_path, gnb.table(), GNB_METER, cell_id="gnb")),
    )
    for pose, config in configs:
        node = start_node(config, xapp)
        eventually(lambda pose=pose: pose.stage.action != BASELINE, 120)
        assert node.end() == 0, node.output
        assert pose.stage.action == BASELINE
        assert TEST_IMSI not in node.output
    assert TEST_IMSI.encode() in (tmp_path / "report.json").read_bytes()
    assert not any(TEST_IMSI.encode() in file.read_bytes() for file in state.rglob("*") if file.is_file())


def test_killing_each_part_in_turn_never_strands_the_cell(tmp_path, closing, start_node, journal):
    xapp = closing(ScriptedXApp(QUIET, valid_for_ms=1000))
    enb = closing(PosedSrsenb(tmp_path))
    meter = closing(WallMeter(lambda: enb.stage.wall_w, "127.0.0.1:0"))
    config = write_config(tmp_path, enb.TABLE, wall_table(meter))
    node = start_node(config, xapp)
    report = xapp.next_report(controlled(QUIET))
    assert (report.ue_count, enb.stage.action) == (3, QUIET)
    assert 5e6 < report.downlink.throughput_bps < 7e6

    xapp.close()
    eventually(lambda: enb.stage.action == BASELINE and node.metric("action_source", source="fallback"))
    assert node.metric("xapp_up") == 0
    xapp.start()
    eventually(lambda: enb.stage.action == QUIET)

    meter.close()
    xapp.next_report(lambda report: report.power_w is None)
    eventually(lambda: node.metric("meter_up") == 0 and node.metric("power_watts") is None)
    closing(WallMeter(lambda: enb.stage.wall_w, meter.address))
    xapp.next_report(controlled(QUIET))

    enb.close()
    eventually(lambda: node.metric("station_up") == 0)
    enb = closing(PosedSrsenb(tmp_path))
    assert xapp.next_report(lambda _: True).applied != QUIET
    xapp.next_report(controlled(QUIET))
    assert enb.stage.action == QUIET
    exposition = node.exposition()
    assert TEST_IMSI not in exposition
    promtool = subprocess.run(
        ["promtool", "check", "metrics"], input=exposition, capture_output=True, text=True
    )
    assert (promtool.returncode, promtool.stderr) == (0, "")

    node.process.kill()
    eventually(lambda: enb.stage.action == BASELINE and not list(journal.rglob("*.json")))
    node = start_node(config, xapp)
    eventually(lambda: enb.stage.action == QUIET)
    assert (node.end(), enb.stage.action) == (0, BASELINE)


def test_a_gnb_is_set_again_after_its_restart_and_serves_telemetry(tmp_path, closing, start_node):
    xapp, gnb = closing(ScriptedXApp(NARROW)), closing(PosedGnb())
    node = start_node(write_config(tmp_path, gnb.table(), GNB_METER), xapp, "--listen", "127.0.0.1:0")
    report = xapp.next_report(controlled(NARROW))
    assert 3 < report.power_w < 5
    assert xapp.setups[0].actions.shared_airtime
    assert xapp.setups[0].power_excludes_radio
    with transport.open_channel(node.said("are served on ")) as channel:
        request = telemetry_pb2.TelemetryRequest(cell_id="lab")
        latest = telemetry_pb2_grpc.TelemetryStub(channel).Latest
        assert latest(request).report.ue_count == 3
        gnb.close()
        eventually(lambda: latest.future(request).code() is grpc.StatusCode.UNAVAILABLE)

    gnb = closing(PosedGnb(gnb.address))
    eventually(lambda: gnb.stage.action == NARROW)
    assert (node.end(), gnb.stage.action) == (0, BASELINE)


def test_a_cap_that_is_acknowledged_and_ignored_is_flagged_and_not_credited(tmp_path, closing, start_node):
    xapp, gnb = closing(ScriptedXApp(BASELINE)), closing(PosedGnb(dl_mbps=60))
    node = start_node(write_config(tmp_path, gnb.table(sd=2), GNB_METER), xapp)
    for _ in range(3):
        xapp.next_report(lambda report: report.downlink.backlog_bits > 2.8e6)
    xapp.action = NARROW
    eventually(lambda: node.metric("setting_without_effect", knob="dl_airtime"))
    assert xapp.next_report(lambda report: report.applied).applied == BASELINE
    assert "dl_airtime is acknowledged but has no effect" in node.output


def test_observing_shows_the_choice_and_sets_nothing(tmp_path, closing, start_node, journal):
    xapp, gnb = closing(ScriptedXApp(NARROW)), closing(PosedGnb())
    gnb.stage.set = lambda **_: pytest.fail("a setting was sent")
    node = start_node(write_config(tmp_path, gnb.table(), GNB_METER), xapp, "--observe")
    node.said("would set dl_airtime=0.5 ul_airtime=0.5 (xapp)")
    assert node.end() == 0
    assert {report.applied for report in xapp.reports} == {BASELINE}
    assert not journal.exists()


def test_a_launched_srsenb_outlives_the_node_with_its_console_and_is_revived(tmp_path, closing, start_node):
    xapp, meter = closing(ScriptedXApp(QUIET)), closing(WallMeter(lambda: 12.0, "127.0.0.1:0"))
    launch = 'launch = ["ranwatt-sim", "pose", "srsenb"]'
    config = write_config(tmp_path, PosedSrsenb.TABLE, launch, wall_table(meter))
    nodes = [start_node(config, xapp)]

    def pids():
        return [
            int(pid) for node in nodes for pid in re.findall(r"started srsenb as process (\d+)", node.output)
        ]

    try:
        xapp.next_report(controlled(QUIET))
        nodes[0].process.stdin.write(b" \n t ; \n")  # Each of these lines would crash srsenb as typed.
        nodes[0].process.stdin.flush()
        assert "tx_power_db=-6.0" in nodes[0].said("in force: ")
        assert "Flushed" not in nodes[0].output
        assert nodes[0].end() == 0
        (tmp_path / "enb.console").write_text("t\n")
        eventually(lambda: "in force: Action(tx_power_db=0.0" in (tmp_path / "enb.out").read_text())

        nodes.append(start_node(config, xapp))
        nodes[1].said("srsenb is already running")
        os.kill(pids()[0], signal.SIGKILL)
        nodes[1].said("==== eNodeB started")
        xapp.next_report(controlled(QUIET))
        nodes[1].process.stdin.write(b"q\n")
        nodes[1].process.stdin.flush()
        assert nodes[1].process.wait(60) == 0, nodes[1].output
        eventually(lambda: "sector_stop" in (tmp_path / "report.json").read_text())
    except BaseException:
        for node in nodes:
            node.end()
        subprocess.run(["sh", "-c", 'kill "$@"', "sh", *map(str, pids()[-1:])])
        raise


def test_telemetry_serves_a_meter_alone(tmp_path, closing):
    meter = closing(WallMeter(lambda: 17.5, "127.0.0.1:0"))
    config = write_config(tmp_path, wall_table(meter))
    agent = closing(Agent(tmp_path, "telemetry", "--config", config, "--listen", "127.0.0.1:0"))
    with transport.open_channel(agent.said("are served on ")) as channel:
        stub = telemetry_pb2_grpc.TelemetryStub(channel)
        sample = next(
            one for one in stub.Watch(telemetry_pb2.TelemetryRequest()) if one.report.HasField("power_w")
        )
        assert (sample.cell_id, sample.report.power_w, sample.power_excludes_radio) == ("lab", 17.5, False)
        assert sample.report.duration_ms >= 50
        assert not sample.report.downlink.HasField("throughput_bps")
        with pytest.raises(grpc.RpcError, match="serves only lab"):
            stub.Latest(telemetry_pb2.TelemetryRequest(cell_id="other"))
    assert agent.end() == 0


@pytest.mark.parametrize(("option", "flag"), [("--metrics", b"--expose-metrics"), ("--listen", b"--tls")])
def test_no_port_is_opened_to_other_hosts_unasked(tmp_path, option, flag):
    config = write_config(tmp_path, PosedSrsenb.TABLE, '[meter]\nkind = "rapl"')
    done = subprocess.run(
        [AGENT, "node", "--config", config, option, f"0.0.0.0:{free_port()}"], capture_output=True
    )
    assert done.returncode == 1
    assert b"other hosts: give " + flag in done.stderr


def test_inspect_prints_protobuf_json():
    done = subprocess.run(
        [AGENT, "inspect", DATA / "srsenb-ul_high_snr.json"], capture_output=True, text=True
    )
    reports = [json.loads(line) for line in done.stdout.splitlines()]
    assert (len(reports), done.stderr) == (17, "")
    assert reports[7]["uplink"]["throughputBps"] == 22542856
    assert "powerW" not in reports[7]
