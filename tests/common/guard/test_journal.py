import contextlib
import errno
import os

import pytest

from ranwatt_common.actions import ActionSpace
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.guard import Entry, Journal, leftovers
from ranwatt_common.guard.journal import Busy

ENTRY = Entry("../a cell/é", ActionSpace.full().highest, "node", {"levels": [1, 2]})


def test_an_entry_is_left_over_only_once_its_owner_has_gone(tmp_path):
    with contextlib.closing(Journal(tmp_path, ENTRY.cell_id)) as journal:
        journal.write(ENTRY)
        assert list(leftovers(tmp_path)) == []
        with pytest.raises(Busy, match="in use by another"):
            Journal(tmp_path, ENTRY.cell_id)
    assert list(leftovers(tmp_path)) == [ENTRY]
    with contextlib.closing(Journal(tmp_path, ENTRY.cell_id)) as journal:
        journal.clear()
    assert list(leftovers(tmp_path)) == []


@pytest.mark.parametrize("content", ["", "[]", '{"version": 1}'])
def test_a_damaged_entry_is_read_from_its_spare_or_else_named(tmp_path, content):
    with contextlib.closing(Journal(tmp_path, "cell")) as journal:
        journal.write(ENTRY)
        next(tmp_path.rglob("*.json")).write_text(content)
        assert journal.read() == ENTRY
        next(tmp_path.rglob("*.spare")).write_text(content)
        with pytest.raises(InputError, match="is damaged"):
            journal.read()


def test_a_damaged_entry_does_not_keep_other_cells_from_being_restored(tmp_path):
    with contextlib.closing(Journal(tmp_path, ENTRY.cell_id)) as journal:
        journal.write(ENTRY)
    (tmp_path / "cells/0.json").write_text("")  # It sorts first.
    entries = leftovers(tmp_path)
    assert next(entries) == ENTRY
    with pytest.raises(InputError, match=r"0\.json is damaged"):
        next(entries)


def test_a_full_disk_is_named_and_leaves_the_last_entry(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with contextlib.closing(Journal(tmp_path, ENTRY.cell_id)) as journal:
        journal.write(ENTRY)
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(RanwattError, match=rf"{tmp_path}/cells/\w+\.json: No space left"):
            journal.write(ENTRY)
        assert (journal.read(), list(tmp_path.rglob("*.draft"))) == (ENTRY, [])


def test_its_files_are_private(tmp_path):
    with contextlib.closing(Journal(tmp_path, ENTRY.cell_id)) as journal:
        journal.write(ENTRY)
    assert {path.stat().st_mode & 0o777 for path in tmp_path.rglob("*.*")} == {0o600}
