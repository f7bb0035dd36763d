"""Several xApps on one real PostgreSQL."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from ranwatt_xapp.config import goal_values
from ranwatt_xapp.errors import AlreadyAttached, Refusal, Superseded, Unavailable
from ranwatt_xapp.policy import Cap
from tests.waiting import eventually
from tests.xapp.toys import CHOICE, SPACE, report, setup, stored


@pytest.fixture
def replicas(postgres, open_fleet):
    url = postgres.emptied()
    with ThreadPoolExecutor() as pool:  # Together, as a Deployment starts them.
        return list(pool.map(lambda _: open_fleet(database=url), range(2)))


def attach_or_none(fleet, declared):
    with contextlib.suppress(Refusal):
        return fleet.attach(declared)


@contextlib.contextmanager
def outage(postgres):
    postgres.stop()
    try:
        yield
    finally:
        postgres.start()


def test_of_replicas_that_race_for_a_cell_exactly_one_wins(replicas):
    with ThreadPoolExecutor() as pool:
        for index in range(20):
            results = pool.map(attach_or_none, replicas, [setup(f"cell-{index}")] * 2)
            assert sum(result is not None for result in results) == 1


def test_a_cell_moves_back_and_forth_with_all_that_it_learned(replicas, policies):
    for sequence, (here, there) in enumerate([replicas, replicas[::-1], replicas], start=1):
        with eventually(lambda here=here: attach_or_none(here, setup())) as cell:
            assert policies[-1].recalled == [report(earlier) for earlier in range(1, sequence)]
            cell.answer(report(sequence))
            with pytest.raises(AlreadyAttached, match="another replica"):
                there.attach(setup())


def test_an_override_to_one_replica_reaches_the_cell_on_the_other(replicas):
    owner, other = replicas
    cell = owner.attach(setup())
    assert other.store.set_overrides("cell", goal=goal_values(Cap(12)), paused=True)
    eventually(lambda: cell.answer(report(1)).action == SPACE.lowest)
    assert other.store.set_overrides("cell", goal=None, paused=False)
    eventually(lambda: cell.answer(report(1)).action == CHOICE)


def test_control_goes_on_without_the_database_and_reports_are_written_later(replicas, postgres):
    owner, other = replicas
    cell = owner.attach(setup())
    with outage(postgres):
        assert [cell.answer(report(sequence)).action for sequence in range(1, 11)] == [CHOICE] * 10
        eventually(lambda: owner.store.error)
        cell.close()
        with pytest.raises(Unavailable):  # It cannot know that it would be the only owner.
            other.attach(setup())
        cell = owner.attach(setup())
        assert not owner.store.set_overrides("cell", paused=True)
        assert cell.answer(report(11)).action == SPACE.highest
    assert [row["sequence"] for row in stored(owner)] == list(range(1, 12))
    assert owner.store.database.cells()["cell"]["paused"]
    eventually(lambda: not other.store.error)
    with pytest.raises(AlreadyAttached):
        other.attach(setup())


def test_a_database_that_hangs_counts_as_down(replicas, postgres, monkeypatch):
    owner, _ = replicas
    cell = owner.attach(setup())
    with psycopg.connect(postgres.url) as blocker, monkeypatch.context() as patch:
        blocker.execute("LOCK TABLE ranwatt_periods")
        patch.setattr("ranwatt_xapp.store.database._STALL_S", 0.1)
        assert cell.answer(report(1)).action == CHOICE
        eventually(lambda: blocker.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchone())
        eventually(lambda: owner.store.database.stall)
        with pytest.raises(Unavailable, match="has not answered"):
            owner.attach(setup("new"))
    assert len(stored(owner)) == 1


def test_a_replica_that_was_cut_off_gives_up_a_cell_taken_meanwhile(replicas):
    owner, other = replicas
    cell = owner.attach(setup())
    with owner.store._locks._mutex:  # Holds the replica still, and ends its session.
        owner.store._locks.close()
        taken = eventually(lambda: attach_or_none(other, setup()))
    with pytest.raises(Superseded, match="another replica"):
        eventually(lambda: not cell.answer(report(1)))
    cell.close()
    assert taken.answer(report(2)).action == CHOICE
    with pytest.raises(AlreadyAttached):
        owner.attach(setup())
