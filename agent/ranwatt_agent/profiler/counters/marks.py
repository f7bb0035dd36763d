"""Reads the control cycles that a program marks with ``ranwatt.h``, from a shared ring buffer."""

import logging
import math
import os
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Final

from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

INCLUDE_DIR: Final = Path(__file__).parent / "include"
VARIABLE: Final = "RANWATT_MARKS"
SLOTS: Final = 16384
_FORMAT: Final = 0x72616E7761740001
_HEADER: Final = struct.Struct("2Q")  # format, marks begun
_SLOT: Final = struct.Struct("3Q")  # number, begin_ns, end_ns
_SIZE: Final = _HEADER.size + SLOTS * _SLOT.size


class MarksLostError(RanwattError):
    """A program reported more cycles between two reads than the ring buffer holds, so some were lost."""


class Marks:
    """The reader of a ring buffer of marked cycles. It skips the cycles marked before it was created."""

    def __init__(self, file: BinaryIO) -> None:
        self._descriptor = file.fileno()
        self._taken = self._claimed()

    @property
    def path(self) -> str:
        """The path through which another process can open this ring buffer."""
        return f"/proc/{os.getpid()}/fd/{self._descriptor}"

    def _claimed(self) -> int:
        version, claimed = _HEADER.unpack(os.pread(self._descriptor, _HEADER.size, 0))
        if version not in (0, _FORMAT):
            raise RanwattError("the workload was built with a newer ranwatt.h: upgrade ranwatt")
        return int(claimed)

    def skip(self) -> None:
        self._taken = self._claimed()

    def unfinished_s(self, now_ns: int) -> float:
        """Return NaN: a cycle is marked only when it ends, so the age of an unfinished one is unknown."""
        return math.nan

    def finish(self) -> list[tuple[int, int]]:
        """Return no further cycles, because `drain` has already returned every marked cycle."""
        return []

    def drain(self) -> list[tuple[int, int]]:
        """Return the new cycles as ``(begin_ns, end_ns)`` on the monotonic clock."""
        first, claimed = self._taken, self._claimed()
        if claimed == first:
            return []
        start, wanted = first % SLOTS, min(claimed - first, SLOTS)
        data = os.pread(self._descriptor, wanted * _SLOT.size, _HEADER.size + start * _SLOT.size)
        data += os.pread(self._descriptor, wanted * _SLOT.size - len(data), _HEADER.size)
        if (claimed := self._claimed()) - first > SLOTS:
            self._taken = claimed
            raise MarksLostError(f"over {SLOTS} cycles were marked between two samples: lower --interval")
        cycles = []
        for number, begin_ns, end_ns in _SLOT.iter_unpack(data):
            if number != self._taken + 1:  # Still being written.
                break
            cycles.append((begin_ns, end_ns))
            self._taken += 1
        return cycles


@contextmanager
def new_ring() -> Iterator[Marks]:
    """Yield an empty ring buffer for cycle marks. It is in memory, so a killed agent leaves no file."""
    with os.fdopen(os.memfd_create("ranwatt-marks"), "r+b") as file:
        file.truncate(_SIZE)
        yield Marks(file)


@contextmanager
def ring_of(pid: int) -> Iterator[Marks | None]:
    """Yield a running process's ring buffer of cycle marks, or None if it has none that we may read."""
    with ExitStack() as stack:
        marks = None
        try:
            if path := _ring_path(pid):
                marks = Marks(stack.enter_context(path.open("rb")))
        except PermissionError:  # CAP_PERFMON is enough to count another user's process, but not for this.
            log.warning(
                "no cycle marks from process %d: they need its user, or CAP_SYS_PTRACE and "
                "CAP_DAC_READ_SEARCH",
                pid,
            )
        yield marks


def _ring_path(pid: int) -> Path | None:
    with suppress(FileNotFoundError, ProcessLookupError):
        for entry in os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0"):
            name, _, value = entry.partition("=")
            if name == VARIABLE:
                # Through /proc, so that the path means what it does inside the workload's container.
                path = Path(f"/proc/{pid}/{'root' if value.startswith('/') else 'cwd'}/{value}")
                return path if path.is_file() and path.stat().st_size == _SIZE else None
    return None
