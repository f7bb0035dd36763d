import errno
import os

import pytest

from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.undo.journal import Busy, cell_journal, stale_cells

CELL, RECORD = "../a cell/é", {"levels": [1, 2]}


@pytest.fixture
def journal(tmp_path):
    journal = cell_journal(tmp_path, CELL)
    with journal.hold():
        journal.keep("fan", RECORD)
    return journal


def test_a_record_is_left_over_only_once_its_owner_has_gone(tmp_path, journal):
    with journal.hold():
        assert list(stale_cells(tmp_path)) == []
        with pytest.raises(Busy, match="in use by another"):
            cell_journal(tmp_path, CELL).hold()
    assert list(stale_cells(tmp_path)) == [CELL]
    journal.drop("fan")
    assert list(stale_cells(tmp_path)) == []


def test_records_are_undone_newest_first_and_those_that_fail_stay(journal):
    def refuse(_):
        raise RanwattError("it is stuck")

    for kind in ("bias", "clock", "unknown"):
        journal.keep(kind, {"of": kind})
    undone = []
    with pytest.raises(RanwattError, match=r"of kind unknown.*; it is stuck"):
        journal.roll_back({"fan": undone.append, "bias": refuse, "clock": undone.append})
    assert (undone, list(journal.read())) == ([{"of": "clock"}, RECORD], ["bias", "unknown"])


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1}', '{"version": 2, "name": "a", "records": 1}'])
def test_a_damaged_journal_is_read_from_its_spare_or_else_named(tmp_path, journal, content):
    journal.path.write_text(content)
    assert journal.read() == {"fan": RECORD}
    next(tmp_path.rglob("*.spare")).write_text(content)
    with pytest.raises(InputError, match="is damaged"):
        journal.read()


def test_a_damaged_journal_does_not_keep_other_cells_from_being_restored(tmp_path, journal):
    (tmp_path / "cells/0.json").write_text("")  # It sorts first.
    cell_ids = stale_cells(tmp_path)
    assert next(cell_ids) == CELL
    with pytest.raises(InputError, match=r"0\.json is damaged"):
        next(cell_ids)


def test_a_full_disk_is_named_and_leaves_the_last_records(tmp_path, journal, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RanwattError, match=rf"{tmp_path}/cells/\w+\.json: No space left"):
        journal.keep("bias", RECORD)
    assert (journal.read(), list(tmp_path.rglob("*.draft"))) == ({"fan": RECORD}, [])


def test_its_files_are_private(tmp_path, journal):
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.*")} == {0o600}


def test_another_user_s_journal_is_not_acted_on(journal, monkeypatch):
    if os.geteuid() == 0:
        os.chown(journal.path, 4242, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(RanwattError, match=r"belongs to uid \d+"):
        journal.roll_back({"fan": lambda _: pytest.fail("the record was acted on")})


def test_a_link_in_the_journal_s_folder_is_not_written_through(tmp_path, journal):
    (other := tmp_path / "other").write_text("kept")
    journal.path.with_suffix(".draft").symlink_to(other)
    journal.keep("bias", RECORD)
    assert (other.read_text(), list(journal.read())) == ("kept", ["fan", "bias"])
