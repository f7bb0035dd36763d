"""Reads and writes the kernel's clock limits, and waits for a write to show."""

import errno
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Final, TypeVar

from ranwatt_agent.linux.clocks.domain import ClockError
from ranwatt_agent.linux.machine import Machine

SETTLE_S: Final = 0.5
"""A write only queues kernel work. The file changes when that has run, as a rule within a millisecond."""
NEEDS_ROOT: Final = "that needs root, and in a container a writable /sys"
_HINTS: Final[dict[int | None, str]] = {
    errno.EACCES: f"; {NEEDS_ROOT}",
    errno.EROFS: f"; {NEEDS_ROOT}",
    errno.EPERM: "; the firmware may have locked it",
    errno.EBUSY: "; its CPUs are offline",
}
_T = TypeVar("_T")


def read_text(machine: Machine, path: str) -> str:
    """Return a file's text, or the reason why it cannot be read."""
    try:
        return machine.read(path)
    except OSError as error:
        return f"<{error.strerror}>"


def read_khz(machine: Machine, path: str) -> int:
    """Return 0 for a file that cannot be read, as when a policy's CPUs have gone offline."""
    text = read_text(machine, path)
    return int(text) if text.isdecimal() else 0


def write_all(machine: Machine, writes: Iterable[tuple[str, int]]) -> None:
    """:raises ClockError: naming a file that could not be written, after trying all."""
    failures = []
    for path, khz in writes:
        try:
            machine.write(path, str(khz))
        except OSError as error:
            failures.append(f"cannot write {khz} to /{path}: {error.strerror}{_HINTS.get(error.errno, '')}")
    if failures:
        raise ClockError(failures[0] + f" (and {len(failures) - 1} more)" * (len(failures) > 1))


def wait(pending: Callable[[], list[_T]]) -> list[_T]:
    """Return what is still pending when the kernel has had its time."""
    deadline_s, pause_s = time.monotonic() + SETTLE_S, 2e-4
    while (left := pending()) and time.monotonic() < deadline_s:
        time.sleep(pause_s)
        pause_s *= 1.5
    return left


def lift_if_throttled(machine: Machine, tops_khz: Mapping[str, int]) -> list[str]:
    """Return the ``scaling_max_freq`` files that heat or firmware holds down. Their request is now the top.

    Such a file shows the least of all limits, and no file shows the last write. So each is lifted to its top.
    If it rises, the limit was a program's, and is put back.
    """
    shown = {path: read_khz(machine, path) for path in tops_khz}
    write_all(machine, tops_khz.items())
    throttled = wait(lambda: [path for path, khz in shown.items() if read_khz(machine, path) <= khz])
    capped = {path: khz for path, khz in shown.items() if path not in throttled}
    write_all(machine, capped.items())
    wait(lambda: [path for path, khz in capped.items() if read_khz(machine, path) != khz])
    return throttled
