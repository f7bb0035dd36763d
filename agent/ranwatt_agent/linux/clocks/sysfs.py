"""Reads and writes the kernel's clock limits, and waits for a write to show."""

import errno
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Final, TypeVar

from ranwatt_agent.linux.clocks.domain import ClockError
from ranwatt_agent.linux.machine import Machine

SETTLE_S: Final = 0.5
"""The longest wait for a written limit to show. The kernel applies it later, usually within 1 ms."""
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
    """Return a frequency file's value, or 0 if it cannot be read, as when its CPUs are offline."""
    text = read_text(machine, path)
    return int(text) if text.isdecimal() else 0


def write_all(machine: Machine, writes: Iterable[tuple[str, int]]) -> None:
    """Write each (file, kHz) pair. If any fails, try the rest, and then raise :class:`ClockError`."""
    failures = []
    for path, khz in writes:
        try:
            machine.write(path, str(khz))
        except OSError as error:
            failures.append(f"cannot write {khz} to /{path}: {error.strerror}{_HINTS.get(error.errno, '')}")
    if failures:
        raise ClockError(failures[0] + f" (and {len(failures) - 1} more)" * (len(failures) > 1))


def wait(pending: Callable[[], list[_T]]) -> list[_T]:
    """Call ``pending`` until it returns an empty list or ``SETTLE_S`` has passed. Return its last result."""
    deadline_s, pause_s = time.monotonic() + SETTLE_S, 2e-4
    while (left := pending()) and time.monotonic() < deadline_s:
        time.sleep(pause_s)
        pause_s *= 1.5
    return left


def lift_if_throttled(machine: Machine, tops_khz: Mapping[str, int]) -> list[str]:
    """Return those ``scaling_max_freq`` files whose low value comes from heat or firmware.

    Such a file shows the lowest of all limits, so the test is to write the top frequency to it. If the value
    rises, a program had set the limit, which is put back. If not, the top frequency stays requested.
    """
    shown = {path: read_khz(machine, path) for path in tops_khz}
    write_all(machine, tops_khz.items())
    throttled = wait(lambda: [path for path, khz in shown.items() if read_khz(machine, path) <= khz])
    capped = {path: khz for path, khz in shown.items() if path not in throttled}
    write_all(machine, capped.items())
    wait(lambda: [path for path, khz in capped.items() if read_khz(machine, path) != khz])
    return throttled
