"""The state folder on bad days."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ranwatt_xapp.cli import app
from ranwatt_xapp.config import goal_values
from ranwatt_xapp.errors import Unavailable
from ranwatt_xapp.policy import Cap
from ranwatt_xapp.store.database import SQLITE_FILE, Database
from tests.waiting import eventually
from tests.xapp.servers import XAPP, read_csv
from tests.xapp.toys import report, setup, stored


def started(fleet):
    cell = fleet.attach(setup())
    cell.answer(report(1))
    stored(fleet)
    return cell


def test_what_the_xapp_creates_is_private(open_fleet, config, request):
    request.addfinalizer(lambda usual=os.umask(0o022): os.umask(usual))  # noqa: B008
    started(open_fleet())
    CliRunner().invoke(
        app, ["report", "--state", str(config.state), "--out", str(config.state / "page.html")]
    )
    modes = {path.name: path.stat().st_mode & 0o777 for path in (config.state, *config.state.iterdir())}
    files = ("lock", "page.html", SQLITE_FILE, f"{SQLITE_FILE}-wal", f"{SQLITE_FILE}-shm")
    assert modes == {"state": 0o700, **dict.fromkeys(files, 0o600)}


@pytest.mark.parametrize(
    "remove", [shutil.rmtree, lambda state: (state / SQLITE_FILE).unlink()], ids=["all", "file"]
)
def test_a_store_that_is_removed_is_written_again_whole(open_fleet, config, caplog, remove):
    fleet = open_fleet()
    cell = started(fleet)
    fleet.store.set_overrides("cell", goal=goal_values(Cap(12)))
    remove(config.state)
    for sequence in (2, 3):
        cell.answer(report(sequence))
        stored(fleet)
    assert "was removed" in caplog.text
    with pytest.raises(Exception, match="another xApp is serving"):
        open_fleet()
    fleet.close()
    again = open_fleet()
    again.attach(setup())
    assert [row["sequence"] for row in stored(again)] == [1, 2, 3]
    assert again.store.overrides("cell").goal == goal_values(Cap(12))


def test_a_file_put_in_the_store_s_place_is_named_and_left_alone(open_fleet, config, tmp_path):
    fleet = open_fleet()
    cell = started(fleet)
    (tmp_path / "other").write_text("a backup")
    (tmp_path / "other").rename(config.state / SQLITE_FILE)
    assert "another file has replaced" in eventually(lambda: fleet.store.error, timeout_s=10)
    cell.answer(report(2))
    assert (config.state / SQLITE_FILE).read_text() == "a backup"
    (config.state / SQLITE_FILE).unlink()
    assert [row["sequence"] for row in stored(fleet)] == [1, 2]


def without_room(*arguments, stdout=subprocess.PIPE):
    def no_file_may_grow():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    command = [XAPP, *arguments]
    return subprocess.run(
        command, preexec_fn=no_file_may_grow, stdout=stdout, stderr=subprocess.PIPE, text=True
    )


@pytest.mark.parametrize("ending", ["stopped", "killed"])
def test_reading_needs_no_room(open_fleet, config, tmp_path, ending):
    fleet, copy = open_fleet(), tmp_path / "copy?#%"
    started(fleet)
    if ending == "stopped":
        fleet.close()
    shutil.copytree(config.state, copy)
    before = {path: path.read_bytes() for path in copy.iterdir()}
    result = without_room("export", "--state", copy)
    assert [row["sequence"] for row in read_csv(result.stdout)] == ["1"], result.stderr
    assert {path: path.read_bytes() for path in copy.iterdir()} == before


def test_what_cannot_be_written_is_named(open_fleet, config, tmp_path):
    started(open_fleet())
    with Path("/dev/full").open("w") as full:
        result = without_room("export", "--state", config.state, stdout=full)
    assert result.stderr == "error: cannot write the export to standard output: No space left on device\n"
    assert result.returncode == 1
    (page := tmp_path / "page.html").symlink_to("/dev/full")
    result = CliRunner().invoke(app, ["report", "--state", str(config.state), "--out", str(page)])
    assert str(result.exception) == f"cannot write {page}: No space left on device"


def test_a_stopped_store_that_changes_while_it_is_read_is_refused(open_fleet, config, closing):
    open_fleet().close()
    reader = closing(Database.open(config.state))
    fleet = open_fleet()
    started(fleet)
    fleet.close()
    with pytest.raises(Unavailable, match="run this again"):
        reader.cells()
