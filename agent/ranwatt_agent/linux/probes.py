"""A function's span in one thread, by uprobes. Each hit traps into the kernel, and costs microseconds."""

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
    """A place in a program or library."""

    path: Path
    offset: int
    on_return: bool = False


def probes(path: Path, function: str, until: str | None = None) -> tuple[Probe, Probe]:
    """Return the two ends of a span: from a function's entry to its return, or to the entry of ``until``.

    :raises NoSuchFunction: as in a stripped file.
    """
    begin = Probe(path, function_offset(path, function))
    return begin, Probe(path, function_offset(path, until)) if until else begin._replace(on_return=True)


class FunctionSpans:
    """Spans of a live thread. The probes go when this is closed, or when this process dies."""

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
        """When the span that is under way began."""
        return self._open_ns[0] if self._open_ns else None

    def drain(self) -> list[Span]:
        """Return the spans that have ended since the last call. Of a recursion, that is the outermost.

        :raises RecordsLost: if some went untimed. The next call starts afresh.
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
