import contextlib
import json
import os
import subprocess
from dataclasses import replace

import pytest

from ranwatt_agent.node import recovery
from ranwatt_agent.node.config import load_config
from ranwatt_agent.node.connections import Connections
from ranwatt_common.errors import RanwattError
from ranwatt_common.undo.journal import cell_journal
from tests.agent.node.rigs import AGENT, BASELINE, DATA, PosedGnb, PosedSrsenb, write_config

NARROW = replace(BASELINE, dl_airtime=0.5, ul_airtime=0.5)
RAPL = '[meter]\nkind = "rapl"'


def crash(journal, config, action):
    """Leave a cell at ``action``, and the journal as a power cut would."""
    with contextlib.closing(Connections(config)) as connections:
        with recovery.in_charge(journal, connections) as (knobs, before_change):
            before_change()
            assert (
                recovery.describe_stale_cells(journal) == recovery.restore(journal) == []
            )  # Its node lives.
            files = {path: path.read_bytes() for path in journal.rglob("*.*")}
        for path, content in files.items():
            path.write_bytes(content)
        knobs.apply(action)


def test_restore_undoes_what_a_crash_left(tmp_path, journal, closing):
    gnb = closing(PosedGnb())
    crash(journal, load_config(write_config(tmp_path, gnb.table(), RAPL)), NARROW)
    assert (gnb.stage.action, recovery.describe_stale_cells(journal)) == (
        NARROW,
        ["cell lab may be off its baseline"],
    )
    done = subprocess.run([AGENT, "restore", "--root", tmp_path], capture_output=True, text=True)
    assert "cell lab is back at its baseline" in done.stdout
    assert (gnb.stage.action, recovery.describe_stale_cells(journal)) == (BASELINE, [])


@pytest.mark.parametrize("edit", ["", "prbs = 51"])
def test_a_new_node_first_restores_what_the_last_one_left(tmp_path, journal, closing, edit):
    gnb = closing(PosedGnb())
    crash(journal, load_config(write_config(tmp_path, gnb.table(), RAPL)), NARROW)
    config = load_config(write_config(tmp_path, gnb.table(), edit, RAPL))
    with recovery.in_charge(journal, closing(Connections(config))):
        assert gnb.stage.action == BASELINE


def test_a_stack_that_has_ended_has_nothing_to_restore(tmp_path, journal):
    with contextlib.closing(PosedGnb()) as gnb:
        crash(journal, load_config(write_config(tmp_path, gnb.table(), RAPL)), NARROW)
    assert recovery.restore(journal) == ["cell lab is back at its baseline"]


def test_a_stack_that_is_slow_to_shut_down_is_no_failure(tmp_path, journal, closing, monkeypatch):
    """The real srsenb holds its console for seconds after it has stopped reading it."""
    monkeypatch.setattr("ranwatt_agent.node.stations.console.READ_TIMEOUT_S", 0.01)
    monkeypatch.setattr(recovery, "SHUTDOWN_S", 60)
    config = load_config(write_config(tmp_path, PosedSrsenb.TABLE, RAPL))
    os.mkfifo(config.station.console)
    deaf, connections = closing(config.station.console.open("r+b", buffering=0)), closing(Connections(config))
    send = connections.console.send

    def send_and_see_it_end(*arguments):
        with deaf:
            return send(*arguments)

    connections.console.send = send_and_see_it_end
    with recovery.in_charge(journal, connections) as (knobs, before_change):
        before_change()
        knobs.invalidate(everything=True)
    assert (deaf.closed, recovery.describe_stale_cells(journal)) == (True, [])


def test_a_restore_that_fails_keeps_the_entry(tmp_path, journal):
    knob = '[knobs.dl_mcs]\nprogram = ["touch", "sub/{value}"]\nlevels = [8]'
    crash(journal, load_config(write_config(tmp_path, PosedSrsenb.TABLE, knob, RAPL)), BASELINE)
    with pytest.raises(RanwattError, match=r"cell lab may be off its baseline .*touch ended with status 1"):
        recovery.restore(journal)
    (tmp_path / "sub").mkdir()
    assert recovery.restore(journal)
    assert (tmp_path / "sub/28").exists()


@pytest.mark.parametrize("sample", ["journal-v1.json", "journal-v2.json"])
def test_a_stored_journal_is_restored_and_a_newer_one_refused(tmp_path, journal, monkeypatch, sample):
    monkeypatch.chdir(tmp_path)
    path = cell_journal(journal, "lab-1").path
    path.parent.mkdir(parents=True)
    frozen = json.loads((DATA / sample).read_text())
    path.write_text(json.dumps(frozen | {"version": 99}))
    with pytest.raises(RanwattError, match="newer ranwatt"):
        recovery.restore(journal)
    path.write_text(json.dumps(frozen))
    assert recovery.restore(journal) == ["cell lab-1 is back at its baseline"]
    assert (tmp_path / "mcs-20").exists()


def test_a_missing_journal_is_nothing_to_do(journal):
    assert recovery.restore(journal) == []
    assert not journal.exists()


def test_restore_gets_past_an_emptied_journal(tmp_path, journal, closing):
    gnb = closing(PosedGnb())
    crash(journal, load_config(write_config(tmp_path, gnb.table(), RAPL)), NARROW)
    next(journal.rglob("*.json")).write_text("")
    done = subprocess.run([AGENT, "restore", "--root", tmp_path], capture_output=True, text=True)
    assert (done.returncode, gnb.stage.action, recovery.describe_stale_cells(journal)) == (0, BASELINE, [])


def test_a_node_restores_the_configured_baseline_when_all_of_the_journal_is_lost(tmp_path, journal, closing):
    gnb = closing(PosedGnb())
    crash(journal, config := load_config(write_config(tmp_path, gnb.table(), RAPL)), NARROW)
    for path in journal.rglob("*.*"):
        path.write_text("")
    with contextlib.closing(Connections(config)) as connections, recovery.in_charge(journal, connections):
        assert gnb.stage.action == BASELINE
    assert recovery.describe_stale_cells(journal) == []


def test_a_journal_that_cannot_be_read_is_listed_with_its_remedy(journal):
    (journal / "cells").mkdir(parents=True)
    (journal / "cells/0.json").write_text("")
    [line] = recovery.describe_stale_cells(journal)
    assert line.startswith(f"{journal}/cells/0.json is damaged: start the cell's node")
