"""What the two stacks' JSON has in common: objects that follow one another, in pieces of any size."""

import codecs
import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, Final

from ranwatt_agent.node.context import Snapshot
from ranwatt_common.errors import InputError

MAX_RECORD_BYTES: Final = 4 << 20
MAX_COUNT: Final = 1e11
"""No rate in bit/s, and no backlog or period's count in bytes, comes near this."""
_LAST_UNIX_S: Final = 253_402_300_799
_LONGEST_PERIOD_S: Final = 600.0
_CONTENT: Final = re.compile(r"[^\s,\[\]]")

Record = Mapping[str, Any]


class Decoder:
    """Bytes in, one cell's snapshots out. A record that is damaged is counted and skipped.

    Nothing of a record's text is kept or quoted, because srsenb's events hold subscriber identities.

    :param pci: the cell to follow, if the stack has several.
    """

    def __init__(self, pci: int | None = None) -> None:
        self._pci = pci
        self._characters = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._text = ""
        self._last_end_s: float | None = None
        self.malformed = 0
        self.cells = 0
        """How many the stack last reported."""

    def feed(self, data: bytes) -> list[Snapshot]:
        """:raises InputError: if the records do not hold exactly one cell to follow."""
        snapshots = []
        for record in self._split(data):
            try:
                snapshot = self.decode(record)
            except InputError:
                raise
            except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
                self.malformed += 1
            else:
                snapshots += [snapshot] if snapshot else []
        return snapshots

    def decode(self, record: Record) -> Snapshot | None:
        """Take in one record, and return a snapshot if it ends one of the stack's periods."""
        raise NotImplementedError

    def _choose(self, cells: Mapping[Any, Record]) -> Record:
        self.cells = len(cells)
        if self._pci in cells:
            return cells[self._pci]
        if self._pci is None and len(cells) == 1:
            return next(iter(cells.values()))
        found = ", ".join(str(pci) for pci in cells if isinstance(pci, int))
        raise InputError(f"the stack's cells have PCI {found}: choose one with `pci`")

    def _elapsed_s(self, end_s: float) -> float | None:
        before_s, self._last_end_s = self._last_end_s, end_s
        return end_s - before_s if before_s and 0.001 <= end_s - before_s <= _LONGEST_PERIOD_S else None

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
