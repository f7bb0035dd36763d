import pytest

from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.store import writer as writer_module
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import PeriodRecord
from ranwatt_xapp.store.writer import WriteBuffer
from tests.xapp.toys import report, setup


@pytest.fixture
def database(tmp_path, either_store, closing):
    return closing(Database.open(tmp_path, either_store.get("database"), create=True))


def add(writer, cell_id, sequences, **changes):
    for sequence in sequences:
        writer.append(PeriodRecord(setup(cell_id), report(sequence, **changes), None, "", 0))


def sequences(database, cell_id):
    return [row["sequence"] for row in database.latest_periods(cell_id, 100)]


def test_a_flood_pushes_out_only_its_own_oldest(database, monkeypatch):
    monkeypatch.setattr(writer_module, "_BATCH_ROWS", 2)
    writer = WriteBuffer(database, max_unwritten=7)
    add(writer, "quiet", [1, 2])
    add(writer, "flood", range(1, 51))
    assert (writer.unwritten, writer.dropped) == (7, 45)
    writer.flush()
    assert (sequences(database, "quiet"), sequences(database, "flood")) == ([1, 2], [46, 47, 48, 49, 50])
    assert writer.unwritten == 0


def test_a_commit_whose_answer_was_lost_is_not_stored_twice(database, monkeypatch):
    def insert_then_fail(rows, insert=database.insert_periods):
        insert(rows)
        raise Unavailable("connection lost")

    writer = WriteBuffer(database, max_unwritten=10)
    add(writer, "cell", [1, 2])
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(database, "insert_periods", insert_then_fail)
        writer.flush()
    assert writer.holds("cell")
    writer.flush()
    assert (sequences(database, "cell"), writer.holds("cell")) == ([1, 2], False)


def test_a_row_that_can_never_be_stored_does_not_block_the_rest(database):
    writer = WriteBuffer(database, max_unwritten=10)
    add(writer, "cell", [1])
    add(writer, "cell", [2], ue_count=2**70)
    add(writer, "cell", [3])
    writer.flush()
    assert (sequences(database, "cell"), writer.dropped, writer.unwritten) == ([1, 3], 1, 0)
