"""The two commands as processes, and the demo."""

import signal
import subprocess
import threading

import pytest
from typer.testing import CliRunner

from ranwatt_common.errors import InputError
from ranwatt_sim.closed_loop.ric_demo import run_ric_demo
from ranwatt_sim.commands.ric import app
from ranwatt_sim.ric.osc import EmulatedRic
from ranwatt_sim.ric.prb_day import prb_day
from ranwatt_xapp.config import CellConfig
from ranwatt_xapp.e2.osc.config import load_ric
from ranwatt_xapp.e2.osc.rest import request
from tests.xapp.servers import Served, scrape
from tests.xapp.toys import eventually

NODE = "gnbd_001_001_00019b_0"


def test_the_demo_closes_the_loop_as_well_as_over_grpc():
    demo = run_ric_demo(CellConfig(prb_day(0, 60).balance), 60, 0, threading.Event())
    ric = demo.summary()
    assert ric["controls"]["acknowledged"] == sum(ric["controls"].values()) > 0
    assert ric["regret"] == pytest.approx(ric["grpc"]["regret"], rel=0.1)
    assert ric["regret"] < 0.2 * ric["uncontrolled_regret"]
    assert "Through the emulated RIC" in str(demo.table())


def test_under_the_default_goal_the_demo_saves_the_hosts_watts_as_over_grpc():
    demo = run_ric_demo(CellConfig(), 150, 0, threading.Event())
    ric, host = demo.summary(), demo.hosts["server"]["ranwatt"]
    assert ric["energy_saved_percent"] == pytest.approx(ric["grpc"]["energy_saved_percent"], rel=0.1)
    assert ric["energy_saved_percent"] > 10
    assert ric["speed_kept_percent"] > 99 and host["made_late_percent"] == 0
    assert all("These watts are modelled" in output for output in (demo.text(), demo.html()))


def test_after_a_kill_the_next_start_restores_the_baseline(tmp_path):
    settings = tmp_path / "ric.toml"
    options = "--ric", settings, "--state", tmp_path, "--delta", 5
    acknowledged = "ranwatt_ric_controls_total", NODE, "acknowledged"
    emulator = subprocess.Popen(["ranwatt-sim", "ric", "--out", settings, "--period-ms", "200"])
    try:
        eventually(settings.exists, timeout_s=150)
        with Served(*options) as first:
            first.wait()
            eventually(lambda: scrape(first.metrics_address)[acknowledged])
        # Without power the second run only observes, so all that it sends is each UE's baseline.
        assert request(load_ric(settings).e2mgr, "POST", "/imitation/faults/no-power").status == 204
        with Served(*options) as second:
            second.wait()
            eventually(lambda: f"{NODE} is back at its baseline" in second.log)
            assert scrape(second.metrics_address)[acknowledged] == 3
            second.process.send_signal(signal.SIGTERM)
            assert second.process.wait(60) == 0
        assert not list(tmp_path.glob("ric-journal/cells/*.json"))
    finally:
        emulator.terminate()
    assert emulator.wait(60) == 0


@pytest.mark.parametrize("command", ["ric", "e2-node"])
def test_a_users_own_settings_are_not_overwritten(tmp_path, command):
    (tmp_path / "ric.toml").write_text("period_ms = 500\n")
    assert "left alone" in str(
        CliRunner().invoke(app, [command, "--out", str(tmp_path / "ric.toml")]).exception
    )
    assert (tmp_path / "ric.toml").read_text() == "period_ms = 500\n"


def test_the_emulator_listens_on_loopback_only():
    with pytest.raises(InputError, match="keeps to loopback"):
        EmulatedRic([], http="0.0.0.0:0")
