"""Splits a base station's stream of JSON objects into records, and picks the cell to follow."""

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
"""A rate in bit/s or a count of bytes above this is impossible, and is treated as missing."""
_LAST_UNIX_S: Final = 253_402_300_799
_CONTENT: Final = re.compile(r"[^\s,\[\]]")

Record = Mapping[str, Any]


class KnownCells:
    """The cells that have appeared in a base station's metrics so far.

    :param pci: the cell to follow. Without it, the base station must have only one cell.
    """

    def __init__(self, pci: int | None) -> None:
        self._pci = pci
        self._pcis: set[Any] = set()
        self.count = 0

    @property
    def problem(self) -> str | None:
        """Why our cell cannot be followed, if other cells' PCIs have appeared and ours has not."""
        return unseen_cell(self._pci, self._pcis)

    def note(self, pcis: Sequence[Any]) -> None:
        """Record the PCIs of one message's cells. ``None`` stands for a cell whose PCI it does not give."""
        self._pcis.update(pci for pci in pcis if pci is not None)
        self.count = max(self.count, len(pcis), len(self._pcis))

    def choose(self, cells: Sequence[tuple[Any, Record]]) -> Record | None:
        """Return our cell's metrics from (PCI, metrics) pairs, or ``None`` if this message lacks them.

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
    """Turns a stream of JSON into one cell's metrics for each interval.

    A damaged record is skipped, and counted in ``malformed``.
    Nothing of a record's text is kept or quoted, because srsenb's events hold subscriber identities.

    :param pci: the cell to follow, if the stack has several.
    :param nominal_s: the interval between messages to assume until two have arrived.
    """

    def __init__(self, pci: int | None = None, nominal_s: float = 1.0) -> None:
        self._cells, self._cadence = KnownCells(pci), Cadence(nominal_s)
        self._characters = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._text = ""
        self._last_end_s: float | None = None
        self.malformed = 0

    @property
    def cells(self) -> int:
        """The number of cells that have appeared in the metrics so far."""
        return self._cells.count

    @property
    def problem(self) -> str | None:
        """Why the base station's messages have given no metrics of the cell yet, if the cause is known."""
        return None

    def feed(self, data: bytes) -> list[Snapshot]:
        """Take the stream's next bytes, and return the cell's metrics for each interval that they complete.

        :raises InputError: if the metrics do not hold exactly one cell to follow.
        """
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
        """Take one JSON record, and return the cell's metrics for each interval that it completes."""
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
            # The record is incomplete. It is damaged if another has begun, with a brace in column 0.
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
    more = ", and one more has no UE, so its PCI is unknown" if unnamed else ""
    return InputError(f"the stack's cells have PCI {found}{more}: choose one with `pci`")


def unseen_cell(pci: int | None, seen: Collection[Any]) -> str | None:
    """Return advice for the user if other cells' PCIs have appeared and ``pci`` has not, or else ``None``."""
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
    """Return a metrics timestamp in Unix seconds. From release 25.10 a gNB writes it as ISO text in UTC."""
    if isinstance(timestamp, str):
        moment = datetime.fromisoformat(timestamp)
        timestamp = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    if not 0 <= timestamp <= _LAST_UNIX_S:
        raise ValueError("not a time")
    return timestamp
