import contextlib
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa

from ranwatt_common.errors import InputError
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import Balance
from ranwatt_xapp.store import database as database_module
from ranwatt_xapp.store import schema
from ranwatt_xapp.store.database import SQLITE_FILE, Database
from tests.xapp.toys import SPACE, report, setup, stored


def thaw(state):
    state.mkdir()
    with contextlib.closing(sqlite3.connect(state / SQLITE_FILE)) as connection:
        connection.executescript(Path(__file__).with_name("version-1.sql").read_text())


def test_a_version_1_store_opens_whole(config, open_fleet, policies):
    thaw(config.state)
    fleet = open_fleet()
    cell = fleet.attach(setup())
    assert (policies[0].goal, cell.first_control.action) == (Balance(0.5, ((10, 0), (14, 4))), SPACE.highest)
    assert [earlier.power_w for earlier in policies[0].recalled] == [12.5, None]
    cell.answer(report(3))
    assert [row["sequence"] for row in stored(fleet)] == [1, 2, 3]


def test_the_tables_are_still_those_of_version_1(config, closing):
    thaw(config.state)
    inspector = sa.inspect(closing(Database.open(config.state)).engine)
    for table in schema.metadata.tables.values():
        assert [column["name"] for column in inspector.get_columns(table.name)] == table.columns.keys()


def test_a_newer_format_is_refused(config, either_store, closing):
    url = either_store.get("database")
    config.state.mkdir()
    with closing(Database.open(config.state, url, create=True)).engine.begin() as connection:
        connection.execute(schema.version.update().values(version=schema.VERSION + 1))
    with pytest.raises(InputError, match="upgrade ranwatt"):
        Database.open(config.state, url, create=True)


def test_reading_creates_nothing(config, either_store):
    with pytest.raises(InputError, match="holds no xApp state"):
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
