"""The real command, with the real policy."""

import contextlib
import resource
import sys
import time

import grpc
import pytest
from typer.testing import CliRunner

from ranwatt_xapp.cli import app
from ranwatt_xapp.commands import serve as serve_command
from tests.waiting import eventually
from tests.xapp.servers import Served, read_csv, scrape
from tests.xapp.toys import Stream, refusal, report, setup

LESSON_PERIODS = 30
HANGING_XAPP = """
import logging, threading
from ranwatt_xapp.cli import main
from ranwatt_xapp.store.store import Store
Store.history = lambda *_: logging.error("hanging") or threading.Event().wait()
main()
"""


def drive(node, control, sequences):
    for sequence in sequences:
        control = node.send(report(sequence, control.action))
    return control


def export(*options):
    return read_csv(CliRunner().invoke(app, ["export", *map(str, options)], catch_exceptions=False).stdout)


def learned(server):
    """Tell whether the cell's next decision rests on a model that knows its power."""
    return scrape(server.metrics_address).get(("ranwatt_predicted_power_std_watts", "cell"), 99) < 0.5


def test_a_kill_and_a_full_disk_lose_no_report_and_no_learning(tmp_path, connect):
    with Served("--state", tmp_path) as first:
        node = connect(first.wait())
        control = node.send(setup())
        assert not learned(first)
        drive(node, control, range(1, LESSON_PERIODS + 1))
        eventually(lambda: scrape(first.metrics_address)["ranwatt_store_unwritten_reports",] == 0)
        first.kill()
    assert len(export("--state", tmp_path)) == LESSON_PERIODS

    with Served("--state", tmp_path) as second:
        node = connect(second.wait())
        control = node.send(setup())
        assert learned(second)

        usual = resource.prlimit(second.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(second.process.pid, resource.RLIMIT_FSIZE, (4096, usual[1]))  # No file may grow.
        control = drive(node, control, range(LESSON_PERIODS, LESSON_PERIODS + 11))
        eventually(lambda: scrape(second.metrics_address)["ranwatt_store_up",] == 0)
        newcomer = connect(second)
        drive(newcomer, newcomer.send(setup("new")), [1])
        resource.prlimit(second.process.pid, resource.RLIMIT_FSIZE, usual)

        drive(node, control, [LESSON_PERIODS + 11])
        second.process.terminate()
        assert refusal(node.receive)[0] == "UNAVAILABLE"
        assert second.process.wait() == 0
        assert "Traceback" not in second.log
    rows = export("--state", tmp_path, "--cell", "cell")
    assert [int(row["sequence"]) for row in rows] == list(range(1, LESSON_PERIODS + 12))
    assert len(export("--state", tmp_path, "--cell", "new")) == 1


def test_a_killed_replica_s_cell_moves_to_the_other_with_its_learning(postgres, connect):
    url = postgres.emptied()
    with Served("--database", url) as first, Served("--database", url) as second:
        node = connect(first.wait())
        drive(node, node.send(setup()), range(1, LESSON_PERIODS + 1))
        assert refusal(lambda: connect(second.wait()).send(setup()))[0] == "ALREADY_EXISTS"
        eventually(lambda: len(export("--database", url)) == LESSON_PERIODS)

        first.kill()
        for _ in range(5):  # One attempt in each period.
            with contextlib.closing(Stream(second.address)) as node, contextlib.suppress(grpc.RpcError):
                control = node.send(setup())
                assert learned(second)
                drive(node, control, [LESSON_PERIODS, LESSON_PERIODS + 1])
                break
            time.sleep(setup().period_ms / 1000)
        else:
            pytest.fail("the cell did not move within five periods")
        eventually(lambda: len(export("--database", url)) == LESSON_PERIODS + 1)


def test_a_call_that_hangs_on_the_store_does_not_keep_the_process_alive(tmp_path, connect):
    with Served("--state", tmp_path, program=(sys.executable, "-c", HANGING_XAPP)) as server:
        connect(server.wait()).post(setup())
        eventually(lambda: "hanging" in server.log)
        server.process.terminate()
        assert server.process.wait(timeout=60) == 0


def test_the_options_reach_every_cell_s_settings(monkeypatch, tmp_path):
    def refuse(config):
        raise LookupError(config.defaults)

    monkeypatch.setattr("ranwatt_xapp.app.XApp", refuse)
    monkeypatch.setattr(serve_command, "stop_on_signals", lambda: None)
    (tmp_path / "cells.toml").write_text("power_cap_w = 12")
    options = ["--config", str(tmp_path / "cells.toml"), "--unset", "power_cap_w", "--no-newcomer-probes"]
    [cell] = CliRunner().invoke(serve_command.app, options).exception.args
    assert (cell.goal.power_cap_w, cell.settings.newcomer_probes) == (None, False)
