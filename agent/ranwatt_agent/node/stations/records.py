"""What the two stacks' JSON has in common: objects that follow one another, in pieces of any size."""

import codecs
import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Final

from ranwatt_agent.node.stations.cadence import Cadence
from ranwatt_agent.node.stations.kpi.snapshot import Snapshot
from ranwatt_common.errors import InputError

MAX_RECORD_BYTES: Final = 4 << 20
MAX_COUNT: Final = 1e11
"""No rate in bit/s, and no backlog or period's count in bytes, comes near this."""
_LAST_UNIX_S: Final = 253_402_300_799
_CONTENT: Final = re.compile(r"[^\s,\[\]]")

Record = Mapping[str, Any]


class KnownCells:
    """The cells that a stack has shown so far.

    :param pci: the cell to follow. Without it, the stack must have only one.
    """

    def __init__(self, pci: int | None) -> None:
        self._pci = pci
        self._pcis: set[Any] = set()
        self.count = 0

    @property
    def problem(self) -> str | None:
        """Why no cell can be followed: other cells have shown their PCI, and ours has not."""
        return unseen_cell(self._pci, self._pcis)

    def note(self, pcis: Sequence[Any]) -> None:
        """Take in the PCIs of one record's cells, with ``None`` for a cell that it does not name."""
        self._pcis.update(pci for pci in pcis if pci is not None)
        self.count = max(self.count, len(pcis), len(self._pcis))

    def choose(self, cells: Sequence[tuple[Any, Record]]) -> Record | None:
        """Return our cell, given each cell's PCI. One that is starting or late can be missing from a record.

        :raises InputError: if ``pci`` does not single out one of the stack's cells.
        """
        pcis = [pci for pci, _ in cells]
        self.note(pcis)
        if self._pci is None and self.count == 1:
            return cells[0][1]
        if twins := [pci for pci in self._pcis if pcis.count(pci) > 1 and self._pci in (None, pci)]:
            raise InputError(f"several cells have PCI {int(twins[0])}: give each cell a PCI of its own")
        unnamed = self.count > len(self._pcis)
        if self._pci is None or not (unnamed or self._pci in self._pcis):
            raise choose_a_cell(self._pcis, unnamed=unnamed)
        return dict(cells).get(self._pci)


class Decoder:
    """Bytes in, one cell's snapshots out. A record that is damaged is counted and skipped.

    Nothing of a record's text is kept or quoted, because srsenb's events hold subscriber identities.

    :param pci: the cell to follow, if the stack has several.
    :param nominal_s: the stack's period, until two messages have shown it.
    """

    def __init__(self, pci: int | None = None, nominal_s: float = 1.0) -> None:
        self._cells, self._cadence = KnownCells(pci), Cadence(nominal_s)
        self._characters = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._text = ""
        self._last_end_s: float | None = None
        self.malformed = 0

    @property
    def cells(self) -> int:
        """How many the stack has shown."""
        return self._cells.count

    @property
    def problem(self) -> str | None:
        """Why the records so far give no snapshot, if something in them says so."""
        return None

    def feed(self, data: bytes) -> list[Snapshot]:
        """:raises InputError: if the records do not hold exactly one cell to follow."""
        snapshots = []
        for record in self._split(data):
            try:
                snapshots += self.decode(record)
            except InputError:
                raise
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
                self.malformed += 1
        return snapshots

    def decode(self, record: Record) -> list[Snapshot]:
        """Take in one record, and return a snapshot for each of the stack's periods that it ends."""
        raise NotImplementedError

    def _elapsed_s(self, end_s: float) -> float | None:
        before_s, self._last_end_s = self._last_end_s, end_s
        return self._cadence.period_s(before_s, end_s)

    def _split(self, data: bytes) -> list[Record]:
        text, start = self._text + self._characters.decode(data), 0
        records = []
        while b"}" in data or len(text) - start > MAX_RECORD_BYTES:
            opening = content.start() if (content := _CONTENT.search(text, start)) else len(text)
            try:
                if text.startswith("{", opening):
                    record, start = json.JSONDecoder().raw_decode(text, opening)
                    records.append(record)
                    continue
            except (ValueError, RecursionError):
                pass
            # Either it is not complete yet, or another has begun: records open in the first column.
            following = text.find("\n{", opening)
            if following < 0 and len(text) - start <= MAX_RECORD_BYTES:
                break
            self.malformed += 1
            start = following if following >= 0 else len(text)
        self._text = text[start:]
        return records


def choose_a_cell(pcis: Iterable[Any], *, unnamed: bool = False) -> InputError:
    found = ", ".join(map(str, sorted(pci for pci in pcis if isinstance(pci, int))))
    if not found:
        return InputError("the stack has several cells: choose one with `pci`")
    more = ", and another has no UE to name it" if unnamed else ""
    return InputError(f"the stack's cells have PCI {found}{more}: choose one with `pci`")


def unseen_cell(pci: int | None, seen: Collection[Any]) -> str | None:
    """Say what to do if the stack has named other cells and not ``pci``, which only a UE would name."""
    if pci is None or pci in seen or not seen:
        return None
    return f"{choose_a_cell(seen)}, or attach a UE to PCI {pci} if that cell is idle"


def number(record: Record, key: str, low: float = 0.0, high: float = MAX_COUNT) -> float | None:
    """Return a field's value, or ``None`` if it is absent, not a number or impossible."""
    value = record.get(key)
    return float(value) if isinstance(value, int | float) and low <= value <= high else None


def bits(count_bytes: float | None) -> float | None:
    return None if count_bytes is None else 8 * count_bytes


def unix_s(timestamp: str | float) -> float:
    """Read Unix seconds, or the UTC time without a zone that the gNB writes from 25.10."""
    if isinstance(timestamp, str):
        moment = datetime.fromisoformat(timestamp)
        timestamp = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= timestamp <= _LAST_UNIX_S:
        raise ValueError("not a time")
    return timestamp
