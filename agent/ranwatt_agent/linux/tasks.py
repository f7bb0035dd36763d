"""The threads of a running process and of its descendants."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_NAMING_S = 1.0  # A thread gets its name after it has started, and is taken to keep the one it has by then.


def _stat(tid: int | str) -> list[bytes]:
    """Return the fields of ``/proc/TID/stat`` that follow the name, which may hold any bytes."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        return Path(f"/proc/{tid}/stat").read_bytes().rpartition(b")")[2].split()
    return []


def start_ticks(tid: int) -> int | None:
    """Return when a thread started, which tells it from a later one with the same id."""
    fields = _stat(tid)
    return int(fields[19]) if fields else None


def threads(pid: int) -> set[int]:
    """Return the thread ids of a process and of its descendants but ourselves; none if it has ended."""
    children = defaultdict(list)
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit() and (fields := _stat(entry.name)):
            children[int(fields[1])].append(int(entry.name))
    found: set[int] = set()
    family = [pid]
    for member in family:
        family += [child for child in children.pop(member, []) if child != os.getpid()]
        with suppress(FileNotFoundError, ProcessLookupError):
            found.update(int(task.name) for task in Path(f"/proc/{member}/task").iterdir())
    return found


class ThreadNames:
    """The threads of one process, as far as looking now and then shows them."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}/task")
        self._seen_s: dict[int, float] = {}
        self.names: dict[int, str] = {}  #: of every thread that was seen, in order of starting

    def scan(self) -> set[int]:
        """Look again, and return the living ones."""
        now_s, tids = time.monotonic(), []
        with suppress(FileNotFoundError, ProcessLookupError):
            tids = [int(task.name) for task in self._folder.iterdir()]
        for tid in tids:
            if now_s - self._seen_s.setdefault(tid, now_s) < _NAMING_S:
                with suppress(FileNotFoundError, ProcessLookupError):
                    self.names[tid] = (self._folder / f"{tid}/comm").read_text(errors="replace").rstrip("\n")
        return {tid for tid in tids if tid in self.names}
