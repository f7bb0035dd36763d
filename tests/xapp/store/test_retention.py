import time
from types import SimpleNamespace

import pytest

from ranwatt_xapp.store import database as database_module
from ranwatt_xapp.store import retention, schema
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import PeriodRecord
from tests.waiting import eventually
from tests.xapp.toys import report, setup

DAY_S = 86_400


@pytest.fixture
def database(config, either_store, closing, monkeypatch):
    monkeypatch.setattr(retention, "RECALL_PERIODS", 3)
    monkeypatch.setattr(database_module, "_PAGE_ROWS", 2)
    config.state.mkdir()
    return closing(Database.open(config.state, either_store.get("database"), create=True))


def fill(database, cell_id, ages_days):
    database.update_cells({cell_id: {"attached": False}})
    database.insert_periods(
        [
            schema.to_row(
                PeriodRecord(
                    setup(cell_id), report(sequence), None, "", int(1000 * (time.time() - age * DAY_S))
                )
            )
            for sequence, age in enumerate(ages_days, start=1)
        ]
    )


def left(database, cell_id):
    return [row["sequence"] for row in database.latest_periods(cell_id, 100)]


def test_old_rows_go_but_never_those_that_a_cell_resumes_from(database, open_fleet, either_store):
    fill(database, "busy", [9, 9, 8, 6, 5, 4, 3, 2])
    fill(database, "idle", [99] * 5)
    fill(database, "new", [99])
    fill(database, "wrong clock", [-900, -900, -900, 9, 9, 1, 1, 1])
    open_fleet(retention_days=7, **either_store)
    eventually(lambda: left(database, "wrong clock") == [1, 2, 3, 6, 7, 8])
    assert [left(database, name) for name in ("busy", "idle", "new")] == [[4, 5, 6, 7, 8], [3, 4, 5], [1]]


def test_a_start_on_a_full_disk_leaves_room_to_delete(open_fleet, config, monkeypatch):
    reserved_mib = []
    for free_mib in (1000, 8):
        monkeypatch.setattr("shutil.disk_usage", lambda _, mib=free_mib: SimpleNamespace(free=mib << 20))
        open_fleet().close()
        reserved_mib.append((config.state / "lock").stat().st_size >> 20)
    assert reserved_mib == [8, 1]


def test_a_clock_that_jumps_ahead_deletes_nothing(database, monkeypatch):
    fill(database, "cell", [1] * 6)
    sweeper, ahead_s = retention.Retention(database, days=7), time.time() + 400 * DAY_S
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: ahead_s)
        list(sweeper.sweep())
    assert len(left(database, "cell")) == 6
