"""A cell has one owner, also with a real standby in the URL, or a real PgBouncer before the database."""

import contextlib
import shutil
import subprocess
import sys
import threading
import time
from signal import SIGSTOP

import psycopg
import pytest

from ranwatt_xapp.errors import AlreadyAttached, Unavailable
from ranwatt_xapp.store import locks
from ranwatt_xapp.store.database import Database
from tests.waiting import eventually
from tests.xapp.servers import PgBouncer, Postgres
from tests.xapp.store.test_replicas import attach_or_none
from tests.xapp.toys import report, setup, stored

HOLD_A_CELL = """
import sys
from pathlib import Path
from ranwatt_xapp.store import database, locks
locks._SILENCE_S = 1.0
held = locks.CellLocks(database.Database.open(Path(), sys.argv[1], create=True), lambda _: True)
held.acquire("cell")
print(flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def standby(postgres):
    Database.open(None, postgres.emptied(), create=True).close()
    with contextlib.closing(Postgres(postgres)) as server:
        yield server


@pytest.fixture
def pooled(postgres, closing):
    """Return a function of the pool mode that gives the URL of an empty database behind PgBouncer."""
    if not shutil.which("pgbouncer"):
        pytest.fail("needs PgBouncer: run scripts/install-test-servers .tools")
    postgres.emptied()
    return lambda mode: closing(PgBouncer(postgres, mode)).url


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ranwatt@/postgres?host={0}&host={1}",
        "postgresql://ranwatt@{0},{1}/postgres?target_session_attrs=prefer-standby",
    ],
)
def test_a_standby_that_comes_first_in_the_url_is_passed_over(postgres, standby, open_fleet, url):
    url = url.format(f"127.0.0.1:{standby._port}", f"127.0.0.1:{postgres._port}")
    open_fleet(database=postgres.url).attach(setup())
    other = open_fleet(database=url)
    with pytest.raises(AlreadyAttached):
        other.attach(setup())
    other.attach(setup(url)).answer(report(1))
    assert len(stored(other, url)) == 1


def test_a_standby_alone_can_be_read_but_not_served_from(standby, open_fleet, closing):
    assert "absent" not in closing(Database.open(None, standby.url)).cells()
    with pytest.raises(Unavailable, match="read-only"):
        open_fleet(database=standby.url)


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_behind_a_pooler_a_cell_has_one_owner_and_can_move(pooled, open_fleet, mode):
    url, names = pooled(mode), [f"cell-{index}" for index in range(10)]
    owner, other = open_fleet(database=url), open_fleet(database=url)
    for name in names:
        owner.attach(setup(name)).answer(report(1))
        assert attach_or_none(other, setup(name)) is None
        assert len(stored(owner, name)) == 1
    owner.close()
    for name in names:
        eventually(lambda name=name: attach_or_none(other, setup(name)))


def test_a_pooler_in_statement_mode_is_refused(pooled, open_fleet):
    with pytest.raises(Unavailable, match="statement pooling"):
        open_fleet(database=pooled("statement"))


@pytest.mark.parametrize("mode", ["session", "transaction"])
def test_behind_a_pooler_a_replica_that_falls_silent_loses_its_cells(pooled, open_fleet, mode):
    url = pooled(mode)
    command = [sys.executable, "-c", HOLD_A_CELL, url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline()
            holder.send_signal(SIGSTOP)  # Its connection stays open, as that of a vanished host does.
            other = open_fleet(database=url)
            eventually(lambda: attach_or_none(other, setup()), timeout_s=20)
        finally:
            holder.kill()


def test_a_replica_that_is_busy_writing_keeps_its_cells_and_holds_no_old_snapshot(
    postgres, open_fleet, monkeypatch, request
):
    monkeypatch.setattr(locks, "_SILENCE_S", 2.0)
    owner, written = open_fleet(database=postgres.emptied()), threading.Event()
    request.addfinalizer(written.set)
    owner.attach(setup())
    monkeypatch.setattr(owner.store.writer, "flush", written.wait)
    holders = (
        "SELECT backend_xmin FROM pg_stat_activity JOIN pg_locks USING (pid) WHERE locktype = 'advisory'"
    )
    time.sleep(1.25 * locks._SILENCE_S)
    with psycopg.connect(postgres.url, autocommit=True) as observer:
        eventually(lambda: observer.execute(holders).fetchall() == [(None,)], timeout_s=5)
