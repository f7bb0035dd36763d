"""Counts perf events for a process and all its threads and children, through ``perf_event_open``."""

import ctypes
import errno
import logging
import math
import os
import platform
import resource
import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple, Self

from ranwatt_agent.linux.events import Event
from ranwatt_agent.linux.tasks import threads
from ranwatt_common.errors import RanwattError

log = logging.getLogger(__name__)

_SYSCALLS: Final = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "loongarch64": 241, "ppc64le": 319}
# type, size, config, (sample period and type), read_format, flag bits, and zeros up to 64 bytes.
_ATTR: Final = struct.Struct("<IIQ16xQQ16x")
_READ_TIMES_AND_GROUP: Final = 1 | 2 | 8
_DISABLED, _INHERIT, _USER_ONLY, _ENABLE_ON_EXEC = 1, 2, 1 << 5 | 1 << 6, 1 << 12
_CLOSE_ON_EXEC: Final = 8
_READ_ATTEMPTS: Final = 1000
_ATTACH_ATTEMPTS: Final = 5
_libc = ctypes.CDLL(None, use_errno=True)


class IntervalCounts(NamedTuple):
    """Each perf event's count between two reads of the counters."""

    counts: list[float]  # NaN where the workload ran but the counters did not.
    running: float  # The share of the workload's CPU time that was counted; 1 without multiplexing.


def scale(before: Sequence[Sequence[int]], after: Sequence[Sequence[int]]) -> IntervalCounts:
    """Return the counts between two reads, corrected for multiplexing.

    Each read holds ``(events, enabled_ns, running_ns, *values)`` for every counter group::

    count = Σ over the groups of Δvalue · Δenabled / Δrunning

    Both times advance only while the workload is on a CPU, so Δenabled = 0 is a true zero,
    and Δenabled > 0 with Δrunning = 0 is unknown.
    """
    counts = [0.0] * (len(after[0]) - 3)
    total_enabled_ns = total_running_ns = 0
    for old, new in zip(before, after, strict=True):
        enabled_ns, running_ns = new[1] - old[1], new[2] - old[2]
        factor = 1.0 if running_ns >= enabled_ns else enabled_ns / running_ns if running_ns > 0 else math.nan
        for index in range(len(counts)):
            counts[index] += (new[3 + index] - old[3 + index]) * factor
        total_enabled_ns += enabled_ns
        total_running_ns += running_ns
    return IntervalCounts(
        counts, min(total_running_ns / total_enabled_ns, 1.0) if total_enabled_ns > 0 else 1.0
    )


def perf_event_open(attr: bytes, tid: int, leader: int = -1, cpu: int = -1) -> int:
    """Open a perf event and return its descriptor. It joins the group of ``leader``, or leads one if −1."""
    number = _SYSCALLS.get(platform.machine())
    if number is None:
        raise RanwattError(f"perf events are supported on {', '.join(_SYSCALLS)}, not {platform.machine()}")
    descriptor: int = _libc.syscall(
        ctypes.c_long(number),
        ctypes.create_string_buffer(attr),
        *map(ctypes.c_long, (tid, cpu, leader, _CLOSE_ON_EXEC)),
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _open_counter(event: Event, tid: int, leader: int, flags: int, cpu: int = -1) -> int:
    flags |= 0 if event.kernel else _USER_ONLY
    attr = _ATTR.pack(event.type, _ATTR.size, event.config, _READ_TIMES_AND_GROUP, flags)
    return perf_event_open(attr, tid, leader, cpu)


def _remedy(error: OSError, event: Event) -> str:
    match error.errno:
        case errno.EACCES | errno.EPERM:
            level = "unknown"
            with suppress(OSError):
                level = Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip()
            if level.isdecimal() and int(level) > 2:
                return (
                    f"permission denied (kernel.perf_event_paranoid is {level}, at which Debian and "
                    "Ubuntu refuse even CAP_PERFMON). Run as root, or after "
                    f"`sysctl kernel.perf_event_paranoid={1 if event.kernel else 2}`. "
                    "For the advisor's unit, install deploy/systemd/60-ranwatt-perf.conf in /etc/sysctl.d"
                )
            return (
                f"permission denied (kernel.perf_event_paranoid is {level}). Run as root, or as the "
                f"workload's user after `sysctl kernel.perf_event_paranoid={1 if event.kernel else 2}`. "
                "A container needs --cap-add PERFMON"
            )
        case errno.ENOENT | errno.EOPNOTSUPP | errno.ENODEV:
            return "this CPU does not offer it. `ranwatt-agent doctor` lists what can be counted"
        case errno.EINVAL:
            return "this CPU does not offer it, or cannot count so many events at once. Give fewer --events"
        case errno.EBUSY:
            return "another program holds the PMU exclusively. Stop it"
        case errno.EMFILE:
            return "each thread needs a descriptor for each event. Raise `ulimit -Hn`"
        case errno.ENOSYS:
            return "this kernel or sandbox has no perf_event_open (CONFIG_PERF_EVENTS)"
    return str(error)


class Counters:
    """Counts perf events for a workload, summed over its present and future threads and children.

    :param cpu: count only on this CPU, with no correction for multiplexing.
    :param inherit: whether to count threads and children that start later.
    """

    def __init__(self, events: Sequence[Event], *, cpu: int = -1, inherit: bool = True) -> None:
        self._events, self._cpu, self._flags = events, cpu, _INHERIT * inherit
        self._format = struct.Struct(f"{3 + len(events)}Q")
        self._descriptors: list[int] = []
        self._leaders: list[int] = []
        self._previous: list[tuple[int, ...]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close_from(0)
        self._leaders.clear()

    def follow_exec(self, pid: int) -> None:
        """Start counting a single-threaded process when it next calls ``exec``."""
        self._open_group(pid, _DISABLED | _ENABLE_ON_EXEC)
        self._previous = self._read()

    def follow_thread(self, tid: int) -> None:
        """Start counting one running thread. A thread that has already ended is ignored."""
        with suppress(ProcessLookupError):
            self._open_group(tid, 0)
        self._previous = self._read()

    def follow(self, pid: int) -> None:
        """Start counting a running process and its descendants.

        Each existing thread needs its own counter group. A thread that starts during the attachment could be
        counted twice or not at all, so the attachment is then repeated.
        """
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        for _ in range(_ATTACH_ATTEMPTS):
            self.close()
            tids = threads(pid)
            for tid in tids:
                with suppress(ProcessLookupError):
                    self._open_group(tid, 0)
            if threads(pid) <= tids:
                break
        else:
            log.warning("process %d keeps starting threads; one that started just now may be missed", pid)
        if not self._leaders:
            raise RanwattError(f"there is no process {pid}")
        self._previous = self._read()

    def interval(self) -> IntervalCounts:
        """Return the counts since the previous call."""
        before, self._previous = self._previous, self._read()
        if self._cpu < 0 and before:
            return scale(before, self._previous)
        pairs, columns = list(zip(before, self._previous, strict=True)), range(3, 3 + len(self._events))
        return IntervalCounts([float(sum(new[n] - old[n] for old, new in pairs)) for n in columns], 1.0)

    def _open_group(self, tid: int, leader_flags: int) -> None:
        first, leader = len(self._descriptors), -1
        for event in self._events:
            try:
                descriptor = _open_counter(
                    event, tid, leader, self._flags | (leader_flags if leader < 0 else 0), self._cpu
                )
            except OSError as error:
                self._close_from(first)
                if error.errno == errno.ESRCH:
                    raise
                raise RanwattError(f"cannot count {event.name}: {_remedy(error, event)}") from None
            self._descriptors.append(descriptor)
            leader = self._descriptors[first]
        self._leaders.append(leader)

    def _close_from(self, first: int) -> None:
        while len(self._descriptors) > first:
            os.close(self._descriptors.pop())

    def _read(self) -> list[tuple[int, ...]]:
        return [self._read_group(leader) for leader in self._leaders]

    def _read_group(self, leader: int) -> tuple[int, ...]:
        for _ in range(_READ_ATTEMPTS):
            try:
                return self._format.unpack(os.read(leader, self._format.size))
            except ChildProcessError:  # A thread is starting or ending: let it finish.
                os.sched_yield()
        raise RanwattError("the kernel keeps refusing to read the counters as a group (ECHILD)")
