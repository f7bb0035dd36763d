import pytest

from ranwatt_agent.node import live
from ranwatt_agent.node.checks import check_config
from ranwatt_sim.poses.meter import WallMeter
from tests.agent.node.rigs import PosedGnb, PosedSrsenb, free_port, wall_table, write_config

GNB_METER = '[meter]\nkind = "gnb"'


def failures(tmp_path, *tables):
    findings = check_config(write_config(tmp_path, *tables))
    return {one.subject: f"{one.detail}\n{one.remedy}" for one in findings if not one.ok}


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(live, "_GRACE_S", 0.05)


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
                "{enable_json: true, addr:",
                "use station.websocket",
            ],
        ),
        ("websocket", ["remote_control: {enabled: true", "du_report_period: 50", "use station.udp"]),
    ],
)
def test_a_silent_gnb_gets_the_yaml_for_each_release(tmp_path, impatient, key, lines):
    found = failures(tmp_path, f'[station]\nkind = "gnb"\n{key} = "127.0.0.1:{free_port()}"', GNB_METER)
    assert [line for line in lines if line not in found["metrics"]] == []


def test_a_gnb_without_rlc_metrics_or_rapl_is_told_the_keys(tmp_path, closing):
    gnb = closing(PosedGnb(rapl=False))
    metrics = gnb.pose._metrics
    gnb.pose._metrics = lambda ues: (message for message in metrics(ues) if "rlc_metrics" not in message)
    found = failures(tmp_path, gnb.table(), GNB_METER)
    assert "enable_rlc: true" in found["arrivals"]
    assert "enable_app_usage: true" in found["meter"]
