"""Saves a campaign's finished runs in SQLite, so that the campaign can resume after any interruption."""

import json
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Final, NamedTuple

import numpy as np

from ranwatt_agent.profiles import Run
from ranwatt_common.errors import InputError, RanwattError

VERSION: Final = 2
_STEPS: Final = (  # The SQL that migrates each version to the next.
    """
CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT NOT NULL);
CREATE TABLE runs (
    context TEXT, number INTEGER,
    failure TEXT, timed_out INTEGER NOT NULL DEFAULT 0,
    samples INTEGER, table_f8 BLOB, cycles_f8 BLOB,
    PRIMARY KEY (context, number)
);
""",
    "ALTER TABLE runs ADD COLUMN energy_j REAL; ALTER TABLE runs ADD COLUMN unfinished_s REAL;",
)


class FailedRun(NamedTuple):
    context: str
    run: int
    reason: str
    timed_out: bool


class ProgressFile:
    """A campaign's finished and failed runs, saved as they end, and numbered by allocation and input."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def note(self, key: str, value: object) -> None:
        self._database.execute("REPLACE INTO notes VALUES (?, ?)", (key, json.dumps(value)))

    def noted(self, key: str) -> Any:
        row = self._database.execute("SELECT json FROM notes WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def differences(self, key: str, conditions: Mapping[str, object]) -> list[str]:
        """Return the names of the host facts or settings that differ from those saved under ``key``."""
        before, now = self.noted(key), json.loads(json.dumps(conditions))
        return [name for name in before | now if now.get(name) != before.get(name)] if before else []

    def settled(self) -> set[tuple[str, int]]:
        """Return the (context, number) of the runs that succeeded or timed out, which resuming skips."""
        return set(
            self._database.execute("SELECT context, number FROM runs WHERE failure IS NULL OR timed_out")
        )

    def add(self, context: str, number: int, run: Run) -> None:
        ratio = np.ones(len(run.time_s)) if run.running_ratio is None else run.running_ratio
        table = np.column_stack([run.time_s, ratio, run.counts])
        blobs = (array.astype("<f8").tobytes() for array in (table, run.cycles_s))
        self._database.execute(
            "REPLACE INTO runs VALUES (?, ?, NULL, 0, ?, ?, ?, ?, ?)",
            (context, number, len(table), *blobs, run.energy_j, run.unfinished_s),
        )

    def fail(self, failure: FailedRun) -> None:
        self._database.execute("REPLACE INTO runs VALUES (?, ?, ?, ?, NULL, NULL, NULL, NULL, NULL)", failure)

    def runs(self, context: str, last: int) -> Iterator[Run]:
        for number, samples, table_f8, cycles_f8, *totals in self._database.execute(
            "SELECT number, samples, table_f8, cycles_f8, energy_j, unfinished_s FROM runs "
            "WHERE context = ? AND number <= ? AND failure IS NULL ORDER BY number",
            (context, last),
        ):
            table = np.frombuffer(table_f8, "<f8").reshape(samples, -1)
            cycles_s = np.frombuffer(cycles_f8, "<f8").reshape(-1, 2)
            energy_j, unfinished_s = np.array(totals, dtype=np.float64).tolist()  # NULL is NaN.
            time_s, ratio, counts = table[:, 0], table[:, 1], table[:, 2:].round()
            yield Run(str(number), time_s, counts, context, cycles_s, ratio, energy_j, unfinished_s)

    def failures(self, context: str, last: int) -> list[FailedRun]:
        rows = self._database.execute(
            "SELECT number, failure, timed_out FROM runs "
            "WHERE context = ? AND number <= ? AND failure IS NOT NULL ORDER BY number",
            (context, last),
        )
        return [FailedRun(context, number, reason, bool(timed_out)) for number, reason, timed_out in rows]


def progress_path(out: Path) -> Path:
    return out.with_name(f"{out.name}.progress")


@contextmanager
def open_progress(path: Path | None) -> Iterator[ProgressFile]:
    """Open or create a progress file, locked against other campaigns. With None, it is kept in memory."""
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=0, isolation_level=None)) as database:
            database.execute("PRAGMA locking_mode = EXCLUSIVE")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > VERSION:
                raise InputError(f"{path} is of version {version}, and this release reads {VERSION}: upgrade")
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = NORMAL")
            steps = "".join(_STEPS[version:])
            database.executescript(f"BEGIN EXCLUSIVE; {steps} PRAGMA user_version = {VERSION}; COMMIT;")
            yield ProgressFile(database)
    except sqlite3.Error as error:
        busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        raise RanwattError(f"{path}: {'another campaign is using it' if busy else error}") from None
