"""The alerts and the dashboard, against a real Prometheus that scrapes what compose and the units start."""

import contextlib
import json
import math
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode

import pytest
import yaml

from ranwatt_common.messages import Link, Processing, Site
from tests.agent.profiler.counters.support import needs_perf, started, workload  # noqa: F401
from tests.deploy.manifests import COMPOSE, DEPLOY, relocated, unit_command
from tests.ports import free_port
from tests.waiting import eventually
from tests.xapp.servers import http_get
from tests.xapp.toys import SPACE, Stream, report, setup

pytestmark = pytest.mark.timeout(480)  # A test and its fixtures wait up to three times for data.
RULE_TESTS = Path(__file__).with_name("alerts_test.yml")
GROUPS = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"]
RULES = [rule for group in GROUPS for rule in group["rules"]]
DASHBOARD = json.loads((DEPLOY / "grafana/dashboard.json").read_text())
NODE_ID = 'it\'s a "node" \\1'
NODE = """
cell_id = {cell_id}
period_ms = 250
station = {{ kind = "srsenb", console = "console", report = "enb_report.json" }}
meter = {{ kind = "gpm8213", address = "{meter}" }}
amplifier = {{ output_w = 1.0, efficiency = 0.25 }}
sleep = {{ by = "mute" }}
"""


class Stack(contextlib.ExitStack):
    """The deployment's own command lines, moved to free loopback ports and into one folder."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self._processes = folder, []
        self.addresses = {
            name: f"127.0.0.1:{free_port()}" for name in ("grpc", "meter", "xapp", "node", "advisor", "web")
        }

    def start(self, words, **options):
        places = {
            "0.0.0.0:50051": self.addresses["grpc"],
            "xapp:50051": self.addresses["grpc"],
            "0.0.0.0:9464": self.addresses["xapp"],
            "/etc/ranwatt": self.folder,
            "/var/lib/ranwatt": self.folder / "state",
            "/opt/ranwatt/bin": Path(sys.executable).parent,
        }
        self._processes.append(
            self.enter_context(started(*relocated(words, places), cwd=self.folder, **options))
        )
        return self._processes[-1]

    def ask(self, path, **parameters):
        assert [process.args for process in self._processes if process.poll() is not None] == []
        return json.loads(http_get(self.addresses["web"], f"/api/v1/{path}?{urlencode(parameters)}"))["data"]

    def await_data(self, *expressions):
        """Wait until each expression has given a number."""
        empty, deadline_s = sorted(expressions), time.monotonic() + 150
        while True:
            with contextlib.suppress(OSError):  # Prometheus is starting.
                empty = [each for each in empty if not any(map(math.isfinite, self._values(each)))]
            if not empty:
                return
            assert time.monotonic() < deadline_s, ("no data from", empty, self._scrape_errors())
            time.sleep(0.5)

    def _scrape_errors(self):
        return [target["lastError"] for target in self.ask("targets")["activeTargets"]]

    def _values(self, expression):
        try:
            return [float(series["value"][1]) for series in self.ask("query", query=expression)["result"]]
        except HTTPError as error:
            assert error.code == 503, f"{expression}: {error.read()}"
            raise


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    shutil.copytree(DEPLOY / "prometheus", folder, dirs_exist_ok=True)
    shutil.copy(DEPLOY / "compose/cells.toml", folder)
    with Stack(folder) as stack:
        at = stack.addresses
        config = folder / "prometheus.yml"
        # A scrape times out after one interval, and the xApp may wait a second for its cells' savings.
        config.write_text(config.read_text().replace("15s", "3s"))
        (folder / "targets.yml").write_text(
            json.dumps([{"targets": [at["xapp"], at["node"], at["advisor"]]}])
        )
        (folder / "node.toml").write_text(NODE.format(cell_id=json.dumps(NODE_ID), meter=at["meter"]))
        os.mkfifo(folder / "console")

        options = [f"--config.file={config}", "--storage.tsdb.path=data", f"--web.listen-address={at['web']}"]
        stack.start(["prometheus", *options, "--log.level=warn"])
        stack.start(["ranwatt-sim", "ric", "--out", "ric.toml"])
        eventually((folder / "ric.toml").exists)
        stack.start([*COMPOSE["xapp"]["command"].split(), "--ric", "ric.toml"])
        stack.start(COMPOSE["simulator"]["command"].split())
        stack.start(["ranwatt-sim", "run", "--scenario", "own-knob", "--xapp", at["grpc"]])
        stack.start(
            [
                "sh",
                "-c",
                f"exec ranwatt-sim pose srsenb --period-s 0.25 --meter {at['meter']} <>console >enb.log",
            ]
        )
        node_options = f"--xapp {at['grpc']} --metrics {at['node']}"
        node = stack.start(unit_command("ranwatt-node.service", options=node_options))
        stack.callback(node.wait)
        stack.callback(node.terminate)  # Killed, it would leave its watchdog behind.
        stack.await_data("count(rate(ranwatt_reports_total[1m]) > 0) == 7")
        stream = stack.enter_context(contextlib.closing(Stream(at["grpc"])))
        space = replace(SPACE, more={"awake": (0, 1), "cpu_mhz": (1200, 3000)})
        stream.send(
            replace(
                setup(period_ms=600_000, site=Site("roof", "cover")), actions=space, baseline=space.highest
            )
        )
        sent = report(1, space.highest, ues_lost=0, downlink=Link(12, 0, 1e6, 1e6, bler=0.05, delay_ms=20))
        stream.send(replace(sent, processing=Processing(peak_share=0.6, mean_share=0.2, late_slots=0)))
        yield stack


@pytest.fixture(scope="module")
def advisor(stack, workload):  # noqa: F811
    for line in (
        f"profile --runs 5 --events task-clock,page-faults --out profile.csv -- {workload} tick 50",
        "fit profile.csv --out workload.model --between 0",
    ):
        subprocess.run(["ranwatt-agent", *line.split()], cwd=stack.folder, check=True)
    process = stack.start([workload, "tick", "1000000"], env=os.environ | {"RANWATT_MARKS": "marks"})
    eventually((stack.folder / "marks").exists)
    systemctl = stack.folder / "systemctl"
    systemctl.write_text(f"#!/bin/sh\necho {process.pid}\n")
    systemctl.chmod(0o755)
    options = f"--listen 127.0.0.1:0 --metrics {stack.addresses['advisor']} --cell host"
    stack.start(
        unit_command("ranwatt-advisor@.service", options=options),
        env=os.environ | {"PATH": f"{stack.folder}:{os.environ['PATH']}"},
    )
    stack.await_data("rate(ranwatt_workload_samples_total[1m]) > 0")


def interpolate(text):
    """Fill in Grafana's variables. Its own escaping leaves quotes open, so ids go raw between backticks."""
    cell = NODE_ID if "modelled_power" in text else "sim-0"  # The simulator's own cells model no power.
    cell = "own-knob-0" if "knob_level" in text else cell
    cell = "cell" if re.search("delay_seconds|bler_ratio|slot", text) else cell
    site = "roof" if re.search("sleep|awake", text) else "sim-0"
    chosen = {"cell": cell, "site": site, "node": NODE_ID, "host": "host", "counter": "task_clock"}
    text = re.sub(r"\$\{(\w+):raw\}", lambda match: chosen[match[1]], text)
    return text.replace("$__rate_interval", "1m").replace("$__range", "30m")


def check_all_give_data(stack, *, of_host):
    """Every query of the dashboard, and every selector in the rules, must find a number."""
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]).groups()
            queries.append(
                f"count by ({label}) ({series}) unless on ({label}) vector(1)"
            )  # It has the label.
    for rule in RULES:
        queries += re.findall(r"\b(?:[\w:]*ranwatt_[\w:]+|up\b)(?:\{.*?\})?", rule["expr"])
    chosen = {interpolate(query) for query in queries if ("ranwatt_workload_" in query) == of_host}
    assert chosen
    stack.await_data(*chosen)


def test_queries_about_cells_and_nodes_give_data(stack):
    check_all_give_data(stack, of_host=False)


@needs_perf
def test_queries_about_host_profiles_give_data(stack, advisor):
    check_all_give_data(stack, of_host=True)


def test_prometheus_evaluates_every_rule(stack):
    def evaluated():
        rules = [rule for group in stack.ask("rules")["groups"] for rule in group["rules"]]
        return all(rule["health"] != "unknown" for rule in rules) and rules

    assert [rule["health"] for rule in eventually(evaluated)] == ["ok"] * len(RULES)


def test_the_composed_xapp_passes_its_health_check(stack):
    _, *words = COMPOSE["xapp"]["healthcheck"]["test"]
    assert subprocess.run(relocated(words, {"127.0.0.1:9464": stack.addresses["xapp"]})).returncode == 0


def test_the_dashboard_is_what_its_script_builds():
    assert json.loads(subprocess.check_output([sys.executable, DEPLOY / "grafana/dashboard.py"])) == DASHBOARD


def test_alerts_fire_when_they_should():
    result = subprocess.run(["promtool", "test", "rules", RULE_TESTS], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_alert_is_tested_and_documented():
    alerts = {rule["alert"] for rule in RULES if "alert" in rule}
    cases = [
        case for test in yaml.safe_load(RULE_TESTS.read_text())["tests"] for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if "exp_alerts" in case} == alerts
    page = (DEPLOY.parent / "docs/reference/metrics.md").read_text()
    assert set(re.findall(r"^\| `(Ranwatt\w+)`", page, re.MULTILINE)) == alerts
