import itertools
import json
import re
import socket
import threading
import time

import pytest

from ranwatt_agent.node import periods
from ranwatt_agent.node.doctor.node import check_config
from ranwatt_agent.node.meters.meter import PowerReading
from ranwatt_agent.node.meters.sampled import PolledMeter
from ranwatt_sim.emulators.meter import WallMeter
from tests.agent.node.meters.servers import giving, http_server, vector
from tests.agent.node.rigs import DATA, PERIOD_S, PosedGnb, PosedSrsenb, wall_table, write_config
from tests.ports import free_port

GNB_METER = '[meter]\nkind = "gnb"'


def failures(tmp_path, *tables):
    findings = check_config(write_config(tmp_path, *tables))
    return {one.subject: f"{one.detail}\n{one.remedy}" for one in findings if not one.ok}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(periods, "_GRACE_S", 0.05)


def test_a_working_srsenb_passes_and_is_not_set(tmp_path, closing):
    enb, meter = closing(PosedSrsenb(tmp_path)), closing(WallMeter(lambda: 12.0, "127.0.0.1:0"))
    enb.stage.set = lambda **_: pytest.fail("a setting was sent")
    assert failures(tmp_path, enb.TABLE, wall_table(meter)).keys() <= {"period"}  # A loaded host is late.


def test_an_absent_srsenb_gets_its_lines(tmp_path, impatient):
    found = failures(tmp_path, PosedSrsenb.TABLE, f'[meter]\nkind = "rapl"\nroot = "{tmp_path}"')
    assert f"COMMAND <> {tmp_path}/enb.console" in found["console"]
    assert f"report_json_filename = {tmp_path}/report.json\nmetrics_period_secs = 0.05" in found["metrics"]
    assert "modprobe" in found["meter"]


@pytest.mark.parametrize(
    ("key", "lines"),
    [
        (
            "udp",
            [
                "{enable_json_metrics: true, addr: 127.0.0.1",
                "  enable_json: true\n  addr:",
                "use station.websocket",
            ],
        ),
        (
            "websocket",
            [
                "remote_control: {enabled: true",
                "du_report_period: 50, app_usage_report_period: 5}",
                "use station.udp",
            ],
        ),
    ],
)
def test_a_silent_gnb_gets_the_yaml_for_each_release(tmp_path, impatient, key, lines):
    found = failures(tmp_path, f'[station]\nkind = "gnb"\n{key} = "127.0.0.1:{free_port()}"', GNB_METER)
    assert [line for line in lines if line not in found["metrics"]] == []


def test_a_gnb_without_rlc_metrics_or_rapl_is_told_the_keys(tmp_path, closing):
    gnb = closing(PosedGnb(rapl=False))
    gnb.pose._timers._bearer = lambda *_: {"du": {}}
    found = failures(tmp_path, gnb.table(), GNB_METER)
    assert "enable_rlc: true" in found["arrivals"]
    assert "enable_app_usage: true" in found["meter"]


@pytest.mark.parametrize(("power_period_s", "asked"), [(PERIOD_S, True), (PERIOD_S / 50, False)])
def test_power_that_is_as_slow_as_the_period_is_asked_for_ten_times_as_often(
    tmp_path, closing, power_period_s, asked
):
    found = failures(tmp_path, closing(PosedGnb(power_period_s=power_period_s)).table(), GNB_METER)
    assert ("app_usage_report_period: 5}" in found.get("power period", "")) is asked


def test_a_real_gnb_in_test_mode_is_not_asked_for_rlc_metrics(tmp_path):
    """They were on in this capture, but the test UE has no data bearer."""
    port, stop = free_port(), threading.Event()
    lines = (DATA / "ocudu-one-cell.jsonl").read_text().splitlines()
    message = next(message for message in map(json.loads, lines) if "cells" in message)

    def replay():
        with socket.socket(type=socket.SOCK_DGRAM) as gnb:
            while not stop.wait(PERIOD_S):
                gnb.sendto(json.dumps(message).encode(), ("127.0.0.1", port))

    (thread := threading.Thread(target=replay)).start()
    try:
        found = failures(tmp_path, f'[station]\nkind = "gnb"\nudp = "127.0.0.1:{port}"', GNB_METER)
        assert found.keys() == {"knobs", "meter"}
    finally:
        stop.set()
        thread.join()


def test_an_srsenb_that_is_yet_to_be_launched_fails_nothing(tmp_path):
    meter = (
        '[meter]\nkind = "cpu_time"\nprocess = "absent"\nidle_w = 1\ncore_w = 1\n[amplifier]\noutput_w = 1'
    )
    findings = check_config(write_config(tmp_path, PosedSrsenb.TABLE, 'launch = ["cat"]', meter))
    assert {one.subject: one.ok for one in findings} == {"srsenb": True, "knobs": True, "meter": True}


def meter_finding(tmp_path, table):
    path = tmp_path / "meter.toml"
    path.write_text(f'cell_id = "lab"\nperiod_ms = 20\n[meter]\n{table}')
    [finding] = check_config(path)
    return finding


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"energy_uj": "5"}, "incomplete: without its `name` file"),
        ({"name": "package-0"}, "energy_uj"),
        ({"name": "package-0", "energy_uj": ""}, "energy_uj does not hold a number"),
        ({"name": "package-0", "energy_uj": "5"}, "energy_uj does not move"),
    ],
)
def test_a_rapl_zone_that_cannot_measure_fails_with_the_reason(tmp_path, files, words):
    (tmp_path / "intel-rapl:0").mkdir()
    for name, text in files.items():
        (tmp_path / "intel-rapl:0" / name).write_text(text)
    finding = meter_finding(tmp_path, 'kind = "rapl"\nroot = "."')
    assert (finding.ok, words in finding.detail) == (False, True), finding


def test_an_energy_counter_of_any_name_fails(tmp_path):
    with http_server(giving(itertools.count(700, 50))) as address:
        finding = meter_finding(tmp_path, f'kind = "prometheus"\nurl = "http://{address}"\nquery = "plug"')
    assert (finding.ok, "energy counter" in finding.detail) == (False, True)


def test_a_meter_that_takes_many_periods_to_answer_is_waited_for(tmp_path):
    answer, delays_s = giving(itertools.cycle((120, 121))), itertools.chain([0.3], itertools.repeat(0))

    def answer_late(request):
        time.sleep(next(delays_s))
        return answer(request)

    with http_server(answer_late) as address:
        finding = meter_finding(tmp_path, f'kind = "prometheus"\nurl = "http://{address}"\nquery = "watts"')
    assert (finding.ok, "W, measured" in finding.detail) == (True, True), finding


@pytest.mark.parametrize(
    ("every", "words"),
    [(1, "W, measured$"), (15, "slow .* about every 0.3 s"), (999, "not change for 0.7 s")],
)
def test_a_meter_that_is_slower_than_the_period_is_called_so(tmp_path, monkeypatch, every, words):
    reads = itertools.count()
    monkeypatch.setattr(PolledMeter, "read", lambda _: PowerReading(120 + 0.1 * (next(reads) // every % 2)))
    monkeypatch.setattr("time.sleep", lambda _: None)
    with http_server(lambda _: vector(120)) as address:
        finding = meter_finding(tmp_path, f'kind = "prometheus"\nurl = "http://{address}"\nquery = "watts"')
    assert re.search(words, finding.detail)
