"""Reads one thread's time-stamped perf records from the kernel's ring buffer. No PMU is needed."""

import errno
import fcntl
import mmap
import os
import struct
import time
from typing import Final, NamedTuple

from ranwatt_agent.linux.perf import perf_event_open
from ranwatt_common.errors import RanwattError

SAMPLE, SWITCH = 9, 14
_LOST, _THROTTLE = 2, 5
# type, size, config, sample period and type, flag bits, config1, config2, clockid.
_ATTR: Final = struct.Struct("<IIQQQ8xQ8xQQ20xi")
_TIME_AND_ID: Final = 1 << 2 | 1 << 6
_FLAGS: Final = 1 << 5 | 1 << 6 | 1 << 18 | 1 << 25  # exclude_kernel, exclude_hv, sample_id_all, use_clockid
_CONTEXT_SWITCH: Final = 1 << 26
_IOC_ID, _IOC_SET_OUTPUT = 0x80082407, 0x2405
_RECORD: Final = struct.Struct("IHHQQ")  # type, misc, size, time, id
_HEAD_WORD, _TAIL_WORD = 128, 129  # data_head and data_tail, in the first page.
_RING_BYTES: Final = 1 << 17
"""Holds one second of a busy srsenb worker's records. Four rings fit in an ordinary user's locked memory."""


class RecordsLost(RanwattError):
    """The kernel's ring buffer overflowed between two reads, so some of the thread's work was not timed."""


class RecordSource(NamedTuple):
    """The fields of ``perf_event_attr`` that select which events of a thread are recorded."""

    type: int
    config: int
    config1: int = 0
    config2: int = 0


SWITCHES: Final = RecordSource(1, 9)  # The dummy event, used for context switches.


class Ring:
    """A perf ring buffer with one thread's records from all ``sources``, in time order.

    :raises ProcessLookupError: if the thread has ended.
    """

    def __init__(self, tid: int, *sources: RecordSource) -> None:
        self._descriptors: list[int] = []
        try:
            for source in sources:
                self._descriptors.append(_open(source, tid))
            self._map = mmap.mmap(self._descriptors[0], mmap.PAGESIZE + _RING_BYTES)
            for descriptor in self._descriptors[1:]:
                fcntl.ioctl(descriptor, _IOC_SET_OUTPUT, self._descriptors[0])
        except OSError as error:
            self._close_descriptors()
            if error.errno == errno.ESRCH:
                raise
            raise RanwattError(f"cannot time thread {tid}: {_remedy(error)}") from None
        self._words = memoryview(self._map).cast("Q")  # Head and tail need atomic 64-bit access.
        self.ids: list[int] = [
            struct.unpack("Q", fcntl.ioctl(descriptor, _IOC_ID, bytes(8)))[0]
            for descriptor in self._descriptors
        ]

    def drain(self) -> list[tuple[int, int, int, int, int]]:
        """Return the new records as ``(type, misc, size, time_ns, id)``, on the monotonic clock.

        :raises RecordsLost: if the kernel dropped any record. The others are then discarded.
        """
        head, tail = self._words[_HEAD_WORD], self._words[_TAIL_WORD]
        start, size = mmap.PAGESIZE + tail % _RING_BYTES, head - tail
        data = self._map[start : start + size]
        data += self._map[mmap.PAGESIZE : mmap.PAGESIZE + size - len(data)]
        self._words[_TAIL_WORD] = head
        records, offset = [], 0
        while offset < size:
            record = _RECORD.unpack_from(data, offset)
            records.append(record)
            offset += record[2]
        # The kernel reports a loss only when there is room again, so a full ring counts as a loss too.
        if size > _RING_BYTES - 3 * _RECORD.size or any(r[0] in (_LOST, _THROTTLE) for r in records):
            raise RecordsLost("the kernel's records were not read in time")
        return records

    def close(self) -> None:
        self._words.release()
        self._map.close()
        self._close_descriptors()

    def _close_descriptors(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())


def _open(source: RecordSource, tid: int) -> int:
    flags = _FLAGS | _CONTEXT_SWITCH * (source == SWITCHES)
    attr = _ATTR.pack(
        source.type, _ATTR.size, source.config, 1, _TIME_AND_ID, flags, *source[2:], time.CLOCK_MONOTONIC
    )
    return perf_event_open(attr, tid)


def _remedy(error: OSError) -> str:
    if error.errno not in (errno.EACCES, errno.EPERM):
        return str(error.strerror)
    return (
        "permission denied. Another user's thread needs CAP_PERFMON, and a uprobe CAP_SYS_ADMIN. "
        "On Debian and Ubuntu, all but root also need `sysctl kernel.perf_event_paranoid=2`"
    )
