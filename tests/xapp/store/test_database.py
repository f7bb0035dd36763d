import contextlib
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sa
from typer.testing import CliRunner

from ranwatt_common.errors import InputError
from ranwatt_common.tables.report_csv import read_sourced
from ranwatt_xapp.cli import app
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import Balance
from ranwatt_xapp.store import database as database_module
from ranwatt_xapp.store import schema
from ranwatt_xapp.store.database import SQLITE_FILE, Database
from tests.xapp.toys import SPACE, report, setup, stored


def thaw(state, version=1):
    state.mkdir()
    with contextlib.closing(sqlite3.connect(state / SQLITE_FILE)) as connection:
        connection.executescript(Path(__file__).with_name(f"version-{version}.sql").read_text())
        connection.execute("PRAGMA journal_mode = WAL")


def test_a_version_1_store_opens_whole(config, open_fleet, policies):
    thaw(config.state)
    fleet = open_fleet()
    cell = fleet.attach(setup())
    assert (policies[0].goal, cell.first_control.action) == (Balance(0.5, ((10, 0), (14, 4))), SPACE.highest)
    assert [earlier.power_w for earlier in policies[0].recalled] == [12.5, None]
    cell.answer(report(3))
    assert [row["sequence"] for row in stored(fleet)] == [1, 2, 3]


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_every_version_s_sample_gets_today_s_columns(config, closing, version):
    thaw(config.state, version)
    inspector = sa.inspect(closing(Database.open(config.state, create=True)).engine)
    for table in schema.metadata.tables.values():
        assert {column["name"] for column in inspector.get_columns(table.name)} == set(table.columns.keys())


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_every_version_exports_its_sample_and_is_not_written_to(config, version):
    thaw(config.state, version)
    before = (config.state / SQLITE_FILE).read_bytes()
    printed = CliRunner().invoke(app, ["export", "--state", str(config.state)]).stdout
    sample = Path(__file__).with_name(f"export-{version}.csv")
    for line, old in zip(printed.splitlines(), sample.read_text().splitlines(), strict=True):
        assert line.startswith(old)
    (config.state / "export.csv").write_text(printed)
    assert read_sourced(config.state / "export.csv") == read_sourced(sample)
    assert CliRunner().invoke(app, ["report", "--json", "--state", str(config.state)]).exit_code == 0
    assert (config.state / SQLITE_FILE).read_bytes() == before


_KILLED_WHILE_UPGRADING = """
import os, sys, pathlib, sqlalchemy as sa
from ranwatt_xapp.store.database import Database

@sa.event.listens_for(sa.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if "ADD COLUMN ues_lost" in statement:
        os.kill(os.getpid(), 9)

Database.open(pathlib.Path(sys.argv[1]), *sys.argv[2:], create=True)
"""


def test_an_upgrade_that_is_killed_leaves_the_old_version(config, either_store, open_fleet):
    fleet, url = open_fleet(**either_store), either_store.get("database")
    fleet.attach(setup()).answer(report(1))
    stored(fleet)
    fleet.close()
    with contextlib.closing(Database.open(config.state, url, create=True)) as old, old.engine.begin() as sql:
        sql.execute(schema.version.update().values(version=1))
        for name in schema.added_since(1):
            sql.exec_driver_sql(f"ALTER TABLE ranwatt_periods DROP COLUMN {name}")
        for name in schema.CELL_COLUMNS_SINCE_5:
            sql.exec_driver_sql(f"ALTER TABLE ranwatt_cells DROP COLUMN {name}")
        schema.sites.drop(sql)
    command = [sys.executable, "-c", _KILLED_WHILE_UPGRADING, config.state, *either_store.values()]
    assert subprocess.run(command).returncode == -9
    with contextlib.closing(Database.open(config.state, url)) as killed:
        columns = sa.inspect(killed.engine).get_columns("ranwatt_periods")
    assert "ruled_by" not in {column["name"] for column in columns}

    fleet = open_fleet(**either_store)
    fleet.attach(setup(meter="rapl")).answer(report(2, ruled_by="xapp", control_sequence=2**64 - 1))
    assert [(row["meter"], row["ruled_by"], row["control_sequence"]) for row in stored(fleet)] == [
        (None, None, None),
        ("rapl", "xapp", 2**64 - 1),
    ]


def test_a_newer_format_is_refused(config, either_store, closing):
    url = either_store.get("database")
    config.state.mkdir()
    with closing(Database.open(config.state, url, create=True)).engine.begin() as connection:
        connection.execute(schema.version.update().values(version=schema.VERSION + 1))
    with pytest.raises(InputError, match="upgrade ranwatt"):
        Database.open(config.state, url, create=True)


def test_reading_creates_nothing(config, either_store):
    with pytest.raises(InputError, match="holds no ranwatt store"):
        Database.open(config.state, either_store.get("database"))
    assert not config.state.exists()


def test_another_kind_of_file_is_left_as_it_is(tmp_path):
    (tmp_path / SQLITE_FILE).write_text("notes\n" * 100)
    with pytest.raises(Unavailable, match="not a database"):
        Database.open(tmp_path, create=True)
    assert (tmp_path / SQLITE_FILE).read_text() == "notes\n" * 100


def test_no_message_shows_the_password(tmp_path, postgres):
    url = postgres.emptied().replace("ranwatt@", "ranwatt:hunter2@") + "_absent"
    for text in (url, url.replace("postgresql", "mysql")):
        with pytest.raises((Unavailable, InputError)) as caught:
            Database.open(tmp_path, text)
        assert "hunter2" not in str(caught.value)


def test_a_scan_pages_through_ids_that_look_like_sql(open_fleet, either_store, monkeypatch):
    monkeypatch.setattr(database_module, "_PAGE_ROWS", 2)
    fleet, odd = open_fleet(**either_store), "x'; DROP TABLE ranwatt_periods; -- %s :a ? ../é"
    for cell_id in (odd, "plain"):
        cell = fleet.attach(setup(cell_id))
        for sequence in range(1, 6):
            cell.answer(report(sequence))
        stored(fleet, cell_id)
    pages = fleet.store.database.scan(["cell_id", "sequence"], odd)
    assert [tuple(row[1:]) for page in pages for row in page] == [(odd, sequence) for sequence in range(1, 6)]
