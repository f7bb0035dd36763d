import contextlib
import json
import math
import re
import subprocess
from dataclasses import replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote

import pytest

from ranwatt_common.messages import Link
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.policy import Cap
from tests.ports import free_port
from tests.waiting import eventually
from tests.xapp.servers import http_get, scrape
from tests.xapp.toys import report, setup

ODD_ID = 'a"} 1 \\n{é'


@pytest.fixture
def xapp(open_xapp):
    return open_xapp(CellConfig(goal=Cap(14)), metrics="127.0.0.1:0")


def test_the_values_of_a_period(xapp, policies):
    cell = xapp.fleet.attach(setup())
    policies[0].decision = replace(policies[0].decision, cap_unreachable=True)
    downlink, uplink = Link(12.0, 0.5, 8e6, 6e6, backlog_bits=80), Link(None, None, 0.0, 0.0)
    cell.answer(report(1, downlink=downlink, uplink=uplink, power_w=15.0))
    samples = scrape(xapp.metrics_address)
    expected = {
        ("cqi_mean", "dl"): 12,
        ("cqi_mean", "ul"): None,
        ("arrivals_bps", "ul"): 0,
        ("served_ratio", "dl"): 0.75,
        ("served_ratio", "ul"): None,
        ("backlog_bytes", "dl"): 10,
        ("tx_power_db",): -3,
        ("airtime_cap_ratio", "ul"): 0.6,
        ("power_watts",): 15,
        ("power_cap_watts",): 14,
        ("reward",): math.log1p(0.75),
        ("predicted_power_std_watts",): 0.25,
        ("predicted_throughput_bps", "dl"): 5.5e6,
        ("decision_mode", "exploit"): 1,
        ("decision_mode", "explore"): 0,
        ("policy", "sbp"): 1,
        ("safe_set_ratio",): 0.5,
        ("cap_unreachable",): 1,
        ("periods_over_cap_total",): 1,
        ("rejected_reports_total",): 0,
        ("ignored_settings_total", "dl_mcs"): 0,
        ("decision_seconds_count",): 1,
    }
    assert {key: samples.get((f"ranwatt_{key[0]}", "cell", *key[1:])) for key in expected} == expected


def test_what_is_unknown_or_stale_has_no_sample(xapp):
    cell = xapp.fleet.attach(setup())
    cell.answer(report(1))
    cell.answer(report(2, power_w=math.inf))
    assert ("ranwatt_power_watts", "cell") not in scrape(xapp.metrics_address)
    cell.close()
    samples = scrape(xapp.metrics_address)
    assert ("ranwatt_tx_power_db", "cell") not in samples
    assert samples["ranwatt_attached", "cell"] == 0
    assert samples["ranwatt_rejected_values_total", "cell", "power_w"] == 1
    assert samples["ranwatt_last_report_timestamp_seconds", "cell"] > 0


def test_a_real_prometheus_scrapes_it_and_promtool_is_clean(xapp, tmp_path):
    xapp.fleet.attach(setup(ODD_ID)).answer(report(1, power_w=12.5, modelled_power_w=2.0))
    text = http_get(xapp.metrics_address, "/metrics")
    check = subprocess.run(["promtool", "check", "metrics"], input=text, text=True, capture_output=True)
    assert (check.returncode, check.stdout + check.stderr) == (0, "")

    job = {"job_name": "xapp", "static_configs": [{"targets": [xapp.metrics_address]}]}
    (tmp_path / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    address = f"127.0.0.1:{free_port()}"

    def query():
        with contextlib.suppress(OSError):
            return json.loads(http_get(address, f"/api/v1/query?query={quote('ranwatt_power_watts')}"))[
                "data"
            ]["result"]

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *options], cwd=tmp_path) as prometheus:
        try:
            [series] = eventually(query)
        finally:
            prometheus.kill()
    assert (series["metric"]["cell"], series["value"][1]) == (ODD_ID, "12.5")


def test_the_docs_list_every_metric_with_its_type(xapp):
    text = http_get(xapp.metrics_address, "/metrics")
    page = (Path(__file__).parents[2] / "docs/reference/metrics.md").read_text()
    names = re.findall(r"^\| `(ranwatt_(?!node_)\w+)`", page, re.MULTILINE)
    documented = {name: "counter" if name.endswith("_total") else "gauge" for name in names}
    documented["ranwatt_decision_seconds"] = "histogram"
    assert documented == dict(re.findall(r"^# TYPE (ranwatt_\w+) (\w+)", text, re.MULTILINE))


def test_probes(xapp):
    assert http_get(xapp.metrics_address, "/healthz") == http_get(xapp.metrics_address, "/readyz") == "ok\n"
    xapp.readiness_checks.append(lambda: "the RIC is silent")
    with pytest.raises(HTTPError, match="503") as caught:
        http_get(xapp.metrics_address, "/readyz")
    assert caught.value.read() == b"the RIC is silent\n"
    assert http_get(xapp.metrics_address, "/healthz") == "ok\n"
