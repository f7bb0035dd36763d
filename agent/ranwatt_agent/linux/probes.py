"""Times each call of a function in a running thread, with uprobes. Each probe hit costs microseconds."""

import ctypes
import os
from pathlib import Path
from typing import Final, NamedTuple

from ranwatt_agent.linux.on_cpu import Span
from ranwatt_agent.linux.ring import SAMPLE, RecordsLost, RecordSource, Ring
from ranwatt_agent.linux.symbols import function_offset
from ranwatt_common.errors import RanwattError

_PMU_TYPE: Final = Path("/sys/bus/event_source/devices/uprobe/type")


class Probe(NamedTuple):
    """Where a uprobe fires: at an offset in an executable file, or when the function there returns."""

    path: Path
    offset: int
    on_return: bool = False


def probes(path: Path, function: str, until: str | None = None) -> tuple[Probe, Probe]:
    """Return the probes that start and stop a timing: ``function``'s entry, and its return.

    :param until: another function, whose entry stops the timing instead.
    :raises NoSuchFunction: if the file has no such symbol, as when it is stripped.
    """
    begin = Probe(path, function_offset(path, function))
    return begin, Probe(path, function_offset(path, until)) if until else begin._replace(on_return=True)


class FunctionSpans:
    """Records the time between two probes in a running thread. Closing it, or a crash, removes the probes."""

    def __init__(self, tid: int, begin: Probe, end: Probe) -> None:
        if not _PMU_TYPE.exists():
            raise RanwattError("this kernel has no uprobes (CONFIG_UPROBE_EVENTS)")
        kind = int(_PMU_TYPE.read_text())
        paths = [ctypes.create_string_buffer(os.fsencode(probe.path)) for probe in (begin, end)]
        self._ring = Ring(
            tid,
            *(
                RecordSource(kind, probe.on_return, ctypes.addressof(path), probe.offset)
                for probe, path in zip((begin, end), paths, strict=True)
            ),
        )
        self._nests = end.on_return
        self._open_ns: list[int] = []

    @property
    def busy_since_ns(self) -> int | None:
        """The start of the unfinished span, or ``None`` if the thread is not between the two probes."""
        return self._open_ns[0] if self._open_ns else None

    def drain(self) -> list[Span]:
        """Return the spans that have ended since the last call. A recursion yields only its outermost call.

        :raises RecordsLost: if the kernel dropped records. Timing resumes with the next call.
        """
        try:
            records = self._ring.drain()
        except RecordsLost:
            self._open_ns.clear()
            raise
        spans, entry = [], self._ring.ids[0]
        for kind, _, _, time_ns, source in records:
            if kind == SAMPLE and source == entry:
                self._open_ns = [*self._open_ns, time_ns] if self._nests else [time_ns]
            elif kind == SAMPLE and self._open_ns:
                begin_ns = self._open_ns.pop()
                if not self._open_ns:
                    spans.append((begin_ns, time_ns))
        return spans

    def close(self) -> None:
        self._ring.close()
