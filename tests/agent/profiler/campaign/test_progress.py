import math
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from ranwatt_agent.profiler.campaign.progress import open_progress
from ranwatt_common.errors import RanwattError

VERSION_1 = Path(__file__).with_name("progress-v1.sql").read_text()


def restored(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def test_version_1_opens_whole(tmp_path):
    with open_progress(restored(tmp_path / "p", VERSION_1)) as progress:
        (run,) = progress.runs("c", 9)
        assert (run.time_s.tolist(), run.counts.tolist(), run.cycles_s.tolist()) == (
            [0.5],
            [[7]],
            [[0.125, 0.25]],
        )
        assert progress.settled() == {("c", 1), ("c", 2)}
        assert progress.noted("conditions") == {"interval_s": 0.5}


def test_version_2_opens_whole_and_its_runs_can_be_added_to_version_1(tmp_path):
    script = Path(__file__).with_name("progress-v2.sql").read_text()
    with open_progress(restored(tmp_path / "new", script)) as progress:
        (run,) = progress.runs("c", 9)
    with open_progress(restored(tmp_path / "old", VERSION_1)) as progress:
        progress.add("c", 4, run)
        old, new = progress.runs("c", 9)
    assert (new.counts.tolist(), new.energy_j, new.unfinished_s) == ([[10]], 1.5, 0.25)
    assert math.isnan(old.energy_j)


def test_a_newer_version_is_refused(tmp_path):
    path = restored(tmp_path / "p", VERSION_1.replace("user_version = 1", "user_version = 3"))
    with pytest.raises(RanwattError, match="version 3"), open_progress(path):
        pass


def test_two_campaigns_cannot_share_a_file(tmp_path):
    with (
        open_progress(tmp_path / "p"),
        pytest.raises(RanwattError, match="another campaign"),
        open_progress(tmp_path / "p"),
    ):
        pass


def test_some_other_file_is_refused_and_kept(tmp_path):
    (tmp_path / "p").write_text("my notes " * 50)
    with pytest.raises(RanwattError, match="not a database"), open_progress(tmp_path / "p"):
        pass
    assert (tmp_path / "p").read_text() == "my notes " * 50
