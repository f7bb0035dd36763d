"""The threads of a running process and of its descendants."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path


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
