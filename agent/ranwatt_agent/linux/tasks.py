"""Lists processes and their threads from ``/proc``."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

_NAMING_S = 1.0  # A thread is named after it starts, so its name is read again for this long.


def read_stat(folder: Path) -> tuple[str, list[str]]:
    """Return the name in ``/proc/PID/stat`` and the fields after it. Both are empty if the task is gone."""
    with suppress(OSError):
        head, _, tail = (folder / "stat").read_text(errors="replace").rpartition(") ")
        return head.partition(" (")[2], tail.split()
    return "", []


def is_running(folder: Path, name: str) -> bool:
    """Return whether the process of a ``/proc/PID`` folder is called ``name``, and is not a zombie."""
    own_name, fields = read_stat(folder)
    return own_name == name[:15] and fields[:1] not in ([], ["Z"])  # The kernel keeps 15 bytes of a name.


def start_ticks(tid: int) -> int | None:
    """Return when a thread started, in clock ticks since boot. It tells apart two threads with one id."""
    _, fields = read_stat(Path(f"/proc/{tid}"))
    return int(fields[19]) if fields else None


def arguments(pid: int) -> list[str]:
    """Return a process's command line, without the program's name."""
    return [os.fsdecode(word) for word in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")[1:] if word]


def file_of(pid: int, name: str) -> Path:
    """Return the path of the file that a process would open as ``name``, also from inside a container."""
    return Path(f"/proc/{pid}", "root" if name.startswith("/") else "cwd", name.lstrip("/"))


def changed_since_start(pid: int, file: Path) -> bool:
    """Return whether a file was modified after a process started, so that the process read another text."""
    age_s = time.clock_gettime(time.CLOCK_BOOTTIME) - (start_ticks(pid) or 0) / os.sysconf("SC_CLK_TCK")
    return file.stat().st_mtime > time.time() - age_s + 1  # A second covers the rounding of both times.


def threads(pid: int) -> set[int]:
    """Return the thread ids of a process and its descendants, except ours. It is empty after their end."""
    children = defaultdict(list)
    for entry in Path("/proc").iterdir():
        if entry.name.isdigit() and (fields := read_stat(entry)[1]):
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
