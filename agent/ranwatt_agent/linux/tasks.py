"""Lists processes and their threads from ``/proc``."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_NAMING_S = 1.0  # A thread is named after it starts, so its name is read again for this long.


def _stat(tid: int | str) -> list[bytes]:
    """Return the fields of ``/proc/TID/stat`` that follow the name, which may hold any bytes."""
    with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        return Path(f"/proc/{tid}/stat").read_bytes().rpartition(b")")[2].split()
    return []


def start_ticks(tid: int) -> int | None:
    """Return when a thread started, in clock ticks since boot. It tells apart two threads with one id."""
    fields = _stat(tid)
    return int(fields[19]) if fields else None


def threads(pid: int) -> set[int]:
    """Return the thread ids of a process and its descendants, except ours. It is empty after their end."""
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
    """Collects the names of a process's threads by scanning. A thread that lives between scans is missed."""

    def __init__(self, pid: int) -> None:
        self._folder = Path(f"/proc/{pid}/task")
        self._seen_s: dict[int, float] = {}
        self.names: dict[int, str] = {}  # By thread id, for every thread seen, in order of starting.

    def scan(self) -> set[int]:
        """Record the names of new threads, and return the ids of the threads that are alive."""
        now_s, tids = time.monotonic(), []
        with suppress(FileNotFoundError, ProcessLookupError):
            tids = [int(task.name) for task in self._folder.iterdir()]
        for tid in tids:
            if now_s - self._seen_s.setdefault(tid, now_s) < _NAMING_S:
                with suppress(FileNotFoundError, ProcessLookupError):
                    self.names[tid] = (self._folder / f"{tid}/comm").read_text(errors="replace").rstrip("\n")
        return {tid for tid in tids if tid in self.names}
