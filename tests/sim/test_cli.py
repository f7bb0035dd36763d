import json
import re
import socket
import subprocess
import sys
import threading

import pytest
from typer.testing import CliRunner

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.page import PageTable
from ranwatt_sim import scenarios
from ranwatt_sim.cli import app
from ranwatt_sim.closed_loop import driver, site_driver
from ranwatt_sim.closed_loop.demo import fresh_xapp
from ranwatt_sim.report.page import render
from ranwatt_sim.report.site import SiteResult
from ranwatt_xapp.app import XApp
from ranwatt_xapp.config import CellConfig, XAppConfig
from ranwatt_xapp.policy import Balance, Save
from tests.sim import samples


@pytest.fixture
def sim(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ranwatt_sim.commands.runs.stop_on_signals", threading.Event)

    def invoke(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


@pytest.fixture
def silent_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def xapp(tmp_path):
    config = XAppConfig(
        tmp_path / "state", listen="127.0.0.1:0", metrics=None, defaults=CellConfig(Balance(0.25))
    )
    with XApp(config) as xapp:
        yield xapp


def test_the_demo_saves_energy_over_grpc_and_prints_only_json(sim, tmp_path):
    figures = json.loads(sim("demo", "--periods", 120, "--json"))
    assert figures["periods"] == 120
    for each in (figures, figures["stock_knobs"]):
        assert each["energy_saved_percent"] > 0.5
        assert 85 < each["speed_kept_percent"] < 100
        assert each["delay_ms"] > each["uncontrolled_delay_ms"] - 0.05 > 5
    site = figures["site"]
    assert site["hours"] == 24 and site["energy_saved_percent"] > 5 and 90 < site["speed_kept_percent"] < 100
    assert list(figures["hosts"]) == ["server"]
    for ways in figures["hosts"].values():
        assert ways["tuned"]["package_w"] > ways["governor"]["package_w"] > ways["best_constant"]["package_w"]
        assert ways["ranwatt"]["package_w"] < ways["tuned"]["package_w"]
    assert not list(tmp_path.iterdir())


def test_the_demos_report_stands_alone(sim, tmp_path):
    text = sim("demo", "--periods", 10, "--power-cap-w", 12)
    assert "Periods over the cap" in text and "Download speed kept" in text and "served" not in text
    page = (tmp_path / "ranwatt-demo.html").read_text()
    assert re.findall(r'(?:src|href)="(.{10})', page) == ["data:image"] * 2


def test_the_demo_says_that_the_hosts_watts_are_modelled(sim, tmp_path):
    for output in (sim("demo", "--periods", 3), (tmp_path / "ranwatt-demo.html").read_text()):
        assert "Default governor" in output and "These watts are modelled" in output
        assert output.index("of the modelled energy saved") < output.index("All five knobs")


def test_the_demo_can_go_through_the_ric(sim):
    figures = json.loads(sim("demo", "--via", "ric", "--periods", 5, "--delta", 0.5, "--json"))
    assert figures["periods"] == figures["grpc"]["periods"] == 5


def test_run_replays_rows_for_several_cells_and_repeats(sim, xapp, tmp_path):
    rows = samples.write(tmp_path / "rows.csv", samples.uplink_rows())
    options = "run", "--xapp", xapp.address, "--trace", rows, "--periods", 25, "--delta", 0.25, "--json"
    cells = json.loads(sim(*options, "--cells", 2))["cells"]
    assert {name: cell["periods"] for name, cell in cells.items()} == {"trace-0": 25, "trace-1": 25}
    assert json.loads(sim(*options, "--name", "again"))["cells"] == {"again-0": cells["trace-0"]}


def test_run_takes_a_fitted_platform_and_a_subset_of_knobs(sim, xapp, tmp_path):
    sim("fit", samples.write(tmp_path / "rows.csv", samples.uplink_rows()), "--out", "fit.json")
    text = sim("run", "--xapp", xapp.address, "--platform", "fit.json", "--knobs", "UL_MCS", "--periods", 5)
    assert re.search(r"amplifier \(modelled\) +0\.0 %", text)


def test_run_says_what_it_scores_by(sim, xapp):
    text = sim("run", "--xapp", xapp.address, "--scenario", "step", "--periods", 3)
    assert "Scored by the goal save" in text and "oracle's saving at any speed" in text


def test_run_attaches_a_site_whose_carriers_sleep(sim, monkeypatch):
    monkeypatch.setattr(site_driver, "_PERIODS_HELD", 25)
    with fresh_xapp(CellConfig()) as xapp:
        output = sim("run", "--xapp", xapp.address, "--site", "--cells", 2, "--periods", 96, "--json")
    site = json.loads(output)["sites"]["site-0"]
    assert (site["periods"], site["hours"], site["asleep_hours"]["site-0-a"]) == (96, 24, 0)
    assert site["asleep_hours"]["site-0-b"] > 2
    # Traffic costs the same on either carrier, so each hour asleep saves 63 W less 5 W.
    assert site["saved_kwh"] == pytest.approx(0.058 * site["asleep_hours"]["site-0-b"], rel=0.01)


def test_site_replays_a_users_load_on_the_users_carriers(sim, tmp_path):
    rows = [f"{hour}:00,{2 if hour < 6 else 60}" for hour in range(12) if hour != 9]
    (tmp_path / "<b>.csv").write_text("\n".join(["Time,Mbit/s", *rows]))
    options = "site", "<b>.csv", "--carriers", 2, "--idle-w", 100, "--full-w", 100, "--asleep-w", 20
    site = json.loads(sim(*options, "--host-w", 0, "--period-s", 300, "--json"))
    assert (site["hours"], site["gaps_hours"], site["uncontrolled_kwh"]) == (11, 1, pytest.approx(2.2))
    assert 4 < site["asleep_hours"]["site-b"] < 6.2
    assert site["saved_kwh"] == pytest.approx(0.08 * site["asleep_hours"]["site-b"], rel=0.01)
    assert site["upload_speed_kept_percent"] is None

    text = sim(*options, "--period-s", 3600)
    page = (tmp_path / "ranwatt-site.html").read_text()
    assert all("modelled energy saved" in output and "gaps of 1 h" in output for output in (text[:300], page))
    assert "<b>" not in page
    with pytest.raises(InputError, match="the carriers can carry 20; check --dl-mbps"):
        sim(*options, "--dl-mbps", 10)


def test_the_plot_of_a_load_with_a_gap_of_years_is_in_days(sim, tmp_path, monkeypatch):
    monkeypatch.setattr(SiteResult, "html", lambda result: result.plot().axes[-1].get_xlabel())
    (tmp_path / "load.csv").write_text("time,bps\n0,5e6\n3600,5e6\n7200,5e6\n99999999,5e6")
    sim("site", "load.csv", "--period-s", 3600)
    assert (tmp_path / "ranwatt-site.html").read_text().startswith("Days")


def test_a_run_goes_on_past_the_end_of_its_world(xapp):
    figures = driver.Driver(xapp.address, threading.Event(), periods=12).score(
        scenarios.inelastic_day(0, 5), Save()
    )
    assert figures["periods"] == 12


def test_a_run_of_fixed_length_gives_up_on_a_silent_xapp(sim, silent_address, monkeypatch):
    monkeypatch.setattr(driver, "PATIENCE_S", 0.2)
    with pytest.raises(RanwattError, match="no Control from the xApp"):
        sim("run", "--xapp", silent_address, "--periods", 5, "--cells", 2)


def test_compare_gives_intervals_and_a_report(sim, tmp_path):
    options = "--scenario", "few-knobs", "--scenario", "shared-airtime", "--seeds", 2, "--periods", 10
    results = json.loads(
        sim("compare", "--quick", *options, "--without", "published", "--json", "--report", "out.html")
    )
    regret = results["bp"]["regret"]
    assert list(regret) == ["whole suite", "few-knobs", "shared-airtime"]
    suite, *kinds = (row["no-control"]["mean"] for row in regret.values())
    assert suite == pytest.approx(sum(kinds) / 2)
    assert regret["whole suite"]["oracle"]["mean"] == pytest.approx(0, abs=1e-9)
    assert regret["whole suite"]["structured"]["half_width"] > 0
    assert results["save"]["speed_kept_percent"]["day"]["no-control"]["mean"] == 100
    assert set(results["by_speed_share"]) == {"structured", "load-following", "best-constant", "oracle"}
    saved = results["by_speed_share"]["oracle"]["energy_saved_percent"]
    assert saved["0.5"]["mean"] > saved["0.97"]["mean"]
    assert (tmp_path / "out.html").read_text().count("<img") == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --scenario night", "no scenario 'night'; choose from day"),
        ("run --knobs volume", "no knob 'volume'"),
        ("run --platform i9", "neither a file nor one of"),
        ("run --scenario weak --trace rows.csv", "only one of"),
        ("run --scenario weak --knobs ul_mcs", "apply only to day, near"),
        ("run --site --scenario day", "--site has a load and watts of its own"),
        ("run --site --cells 33", "at most 32 cells"),
        ("site load.csv --idle-w 200", "--full-w must lie from 200"),
        ("site load.csv --carriers 3 --dl-mbps 9 --dl-mbps 5", "--dl-mbps is given 2 times, for 3 carriers"),
        ("site load.csv --scale 0", "--scale must"),
        ("demo --speed-share 90", "speed_share must be"),
        ("compare --speed-share -1", "speed_share must be"),
        ("demo --policy bp", "needs delta"),
        ("demo --report nowhere/demo.html", "folder that exists"),
        ("compare --without nobody", "--without takes"),
    ],
)
def test_bad_options_are_refused_before_anything_runs(sim, silent_address, arguments, message):
    with pytest.raises(InputError, match=message):
        sim(*arguments.replace("run ", f"run --xapp {silent_address} ").split())


@pytest.mark.parametrize("option", ["--trace", "--contexts"])
def test_a_report_does_not_overwrite_the_measurements(sim, tmp_path, option):
    rows = samples.write(tmp_path / "rows.csv", samples.uplink_rows())
    before = rows.read_bytes()
    short = "--scenario", "few-knobs", "--seeds", 1, "--periods", 10, "--no-experiments"
    with pytest.raises(InputError, match="would overwrite"):
        sim("compare", *short, "--without", "published", option, rows, "--report", "rows.csv")
    assert rows.read_bytes() == before


def test_text_stays_text_in_a_page():
    assert "<script>" not in render(
        "<script>", "", [PageTable("", "", ["<script>"], [["<script>", "<script>"]])]
    )


def test_help_loads_no_heavy_library():
    program = "import sys, ranwatt_sim.cli; print(*{'numpy', 'torch', 'matplotlib'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""
