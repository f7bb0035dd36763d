"""Reads CSV tables as people and spreadsheets really save them.

The header is the first line that names the wanted columns, and whichever of comma, semicolon and tab
splits it is the separator. Blank rows and unnamed columns are passed over. A cell is judged only when its
column is asked for, so columns that a caller does not know cannot fail a read.
"""

import contextlib
import csv
import itertools
import pickle
import re
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.errors import InputError

MAX_BYTES = 512 * 2**20
MAX_LINES_ABOVE_HEADER = 100
MAX_LINE_CHARACTERS = 16 * 2**20
MAX_HEADER_CHARACTERS = 2**16
"""The most characters that the header, or a line above the header, may have."""

Cells = NDArray[Any]  # Of StringDType, which has no scalar type to name.
_Row: TypeAlias = tuple[int, list[str]]  # A row's line number, and its cells.
_Chunk: TypeAlias = tuple[Cells, NDArray[np.int64]]  # The cells of some rows, and their line numbers.

_SEPARATORS = ",;\t"
_CHUNK_ROWS = 4096
_MOST_NAMES_LISTED = 4
_MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r\n])")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MEANT_AS_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,'\s]{0,40}([eE][+-]?\d+)?( \S+)?")
_COULD_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")

# One cell of a profile lists every cycle of a sample, which outgrows the default of 128 KiB. The csv module
# has only this process-wide setting.
csv.field_size_limit(MAX_LINE_CHARACTERS)


def column_name(heading: str) -> str:
    """Normalise a column heading: ``Time (s)`` becomes ``time_s``, and ``LLC-loads`` ``llc_loads``."""
    return re.sub(r"[\W_]+", "_", heading.casefold()).strip("_")


def as_text(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


@dataclass(frozen=True, eq=False)
class CsvTable:
    """The data rows of a CSV file. Columns are named as `column_name` gives them."""

    path: Path
    separator: str
    header: tuple[str, ...]
    cells: Cells  #: rows × len(header)
    lines: NDArray[np.int64]  #: each row's line in the file, from 1
    key: str | None = None  #: a column whose spaces are part of its text
    headings: tuple[str, ...] = ()  #: the header as the file spells it, in which Mb/s and MB/s differ

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return column_name(column) in self.columns

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns that have a heading, from left to right."""
        return tuple(dict.fromkeys(filter(None, self.header)))

    def error(self, index: int, column: str, problem: str) -> InputError:
        """Build an error that names a cell's file, line and column. ``index`` counts data rows from 0."""
        return InputError(f"{self.path}, row {self.lines[index]}, column {column}: {problem}")

    def require(self, valid: NDArray[np.bool_], column: str, expected: str) -> None:
        """Raise an error for the first row whose ``valid`` entry is false, saying what was ``expected``."""
        if not valid.all():
            index = int(valid.argmin())
            raise self.error(index, column, f"{self._column(column)[index][:40]!r} is not {expected}")

    def texts(self, column: str) -> list[str]:
        """Return a column's cells as text. Spaces around a cell are stripped, except in the key column."""
        cells: list[str] = self._column(column).tolist()
        return [cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell for cell in cells]

    def holds_numbers(self, column: str) -> bool:
        """Return whether any cell of a column looks like a number, even a mistyped number."""
        return any(map(_MEANT_AS_NUMBER.fullmatch, self._column(column)))

    def numbers(self, column: str, *, missing: bool = False) -> NDArray[np.float64]:
        """Return a column as finite numbers. With ``missing``, an empty, ``NaN`` or ``n/a`` cell is NaN."""
        cells = self._column(column)
        cells[cells == ""] = "nan"
        try:
            values = cells.astype(np.float64)
        except ValueError:
            values = None
        if values is None or (self.separator != "," and self._has_decimal_commas):
            values = self._numbers_one_by_one(cells.tolist(), column)
        self.require(~np.isinf(values), column, "a finite number")
        if not missing and np.isnan(values).any():
            raise self.error(int(np.isnan(values).argmax()), column, "the number is missing")
        return values

    def _numbers_one_by_one(self, cells: list[str], column: str) -> NDArray[np.float64]:
        commas = _shows_decimal_comma(cells) if self.separator == "," else self._has_decimal_commas
        other_mark = "." if commas else ","
        values = []
        for index, cell in enumerate(cells):
            if other_mark in cell and _COULD_BE_THOUSANDS.fullmatch(cell):
                problem = f"{cell!r} could be a fraction or thousands; save it without thousands separators"
                raise self.error(index, column, problem)
            try:
                values.append(float(cell.replace(",", ".")))
            except ValueError:
                if cell.casefold() not in _MISSING:
                    problem = f"{cell[:40]!r} is not a plain number, without units or thousands separators"
                    raise self.error(index, column, problem) from None
                values.append(np.nan)
        return np.array(values, dtype=np.float64)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        return _shows_decimal_comma(self.cells[np.strings.find(self.cells, ",") >= 0])

    def _column(self, column: str) -> Cells:
        name = column_name(column)
        if (count := self.header.count(name)) != 1:
            raise InputError(f"{self.path} has {count or 'no'} columns named {name}; it needs one")
        cells = self.cells[:, self.header.index(name)]
        return cells.copy() if name == self.key else np.strings.strip(cells)


def _shows_decimal_comma(cells: Iterable[str]) -> bool:
    return any(
        "," in cell and _NUMBER.fullmatch(cell) and not _COULD_BE_THOUSANDS.fullmatch(cell)
        for cell in map(str.strip, cells)
    )


def read_table(
    path: Path,
    required: Collection[str] = (),
    *,
    any_of: Collection[str] = (),
    max_bytes: int = MAX_BYTES,
    key: str | None = None,
    latest: int | None = None,
) -> CsvTable:
    """Read a UTF-8 table whose header names every ``required`` column, and at least one of ``any_of``.

    A header with no rows beneath it gives an empty table.

    :param key: a required column of ids. Spaces around an id are part of it, unless the header is padded too.
    :param latest: keep only the last so many rows of each id. ``max_bytes`` then limits the rows kept.
    """
    if not latest and path.stat().st_size > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes / 2**20:g} MiB; split it")
    with _opened(path, required, any_of, key) as (empty, rows):
        if key and latest:
            rows = _latest_rows(path, rows, empty.header.index(key), latest, max_bytes)
        return _filled(empty, list(_packed(rows, len(empty.header))))


def read_parts(path: Path, required: Collection[str], *, key: str | None = None) -> Iterator[CsvTable]:
    """Read a CSV table of any size, and yield it in parts of a few thousand rows."""
    with _opened(path, required, (), key) as (empty, rows):
        held: list[_Chunk] = []
        for chunk in _packed(rows, len(empty.header)):
            # The short last chunk joins the one before, as a few rows may not show the decimal mark.
            if held and len(chunk[1]) == _CHUNK_ROWS:
                yield _filled(empty, [held.pop()])
            held.append(chunk)
        yield _filled(empty, held)


def read_lines(path: Path, file: TextIO, longest: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Yield a text file's lines, and refuse a line that is too long before it fills the memory."""
    for text in iter(partial(file.readline, longest + 1), ""):
        if len(text) > longest:
            raise InputError(f"{path} has a line of over {longest:,} characters; is it the right file?")
        yield text


@contextlib.contextmanager
def _opened(
    path: Path, required: Collection[str], any_of: Collection[str], key: str | None
) -> Iterator[tuple[CsvTable, Iterator[_Row]]]:
    """Open a CSV file and find its header. Give an empty table with that header, and an iterator of rows."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            above = read_lines(path, file, MAX_HEADER_CHARACTERS)
            line, text, separator, header = _find_header(path, above, required, any_of)
            padded = any(cell != cell.strip() for cell in text.rstrip("\r\n").split(separator))
            exact = key is not None and not padded
            headings = next(csv.reader([text], delimiter=separator, skipinitialspace=True))[: len(header)]
            empty = CsvTable(path, separator, header, np.empty(0), np.empty(0, np.int64))
            yield (
                replace(empty, key=key if exact else None, headings=tuple(map(str.strip, headings))),
                _read_rows(path, read_lines(path, file), line, separator, len(header), skip_spaces=not exact),
            )
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV in UTF-8") from None
    except csv.Error as error:
        raise InputError(f"{path} is not a CSV table, or a quote in it is never closed: {error}") from None


def _filled(empty: CsvTable, chunks: Iterable[_Chunk]) -> CsvTable:
    cells, lines = zip(*chunks, strict=True)
    return replace(empty, cells=np.concatenate(cells), lines=np.concatenate(lines))


def _find_header(
    path: Path, file: Iterable[str], required: Collection[str], any_of: Collection[str]
) -> tuple[int, str, str, tuple[str, ...]]:
    needed, alternatives = {column_name(c) for c in required}, {column_name(c) for c in any_of}
    closest: list[str] = []
    for line, text in enumerate(itertools.islice(file, MAX_LINES_ABOVE_HEADER + 1), start=1):
        splits = {s: next(csv.reader([text], delimiter=s, skipinitialspace=True), []) for s in _SEPARATORS}
        for separator in sorted(splits, key=lambda s: -len(splits[s])):
            names = [column_name(cell) for cell in splits[separator]]
            while names and not names[-1]:
                names.pop()
            if names and needed <= set(names) and (not alternatives or alternatives & set(names)):
                return line, text, separator, tuple(names)
            if not closest or len(needed & set(names)) > len(needed & set(closest)):
                closest = names
    if not closest:
        raise InputError(f"{path} is empty")
    usual = map(column_name, itertools.islice(any_of, _MOST_NAMES_LISTED))
    lacking = ", ".join(sorted(needed - set(closest))) or " or ".join(sorted(usual))
    raise InputError(
        f"{path} has no header row that names {lacking} (the closest has: {', '.join(closest)[:200]})"
    )


def _read_rows(
    path: Path, file: Iterable[str], header_line: int, separator: str, width: int, *, skip_spaces: bool
) -> Iterator[_Row]:
    reader = csv.reader(file, delimiter=separator, skipinitialspace=skip_spaces)
    line = header_line
    for row in reader:
        first_line, line = line + 1, header_line + reader.line_num
        if not any(map(str.strip, row)):
            continue
        if line > first_line and row[-1].count(separator) >= max(width - 1, 1):
            raise InputError(f"{path}, row {first_line}: a quote is never closed")
        if len(row) != width:
            if len(row) < width or any(map(str.strip, row[width:])):
                raise InputError(f"{path}, row {first_line}: {len(row)} cells under a header of {width}")
            del row[width:]
        yield first_line, row


def _latest_rows(path: Path, rows: Iterable[_Row], key_at: int, count: int, max_bytes: int) -> Iterator[_Row]:
    """Yield the last ``count`` rows of each id in column ``key_at``. Pickling them saves memory."""
    kept: dict[str, deque[tuple[int, bytes]]] = {}
    kept_bytes = 0
    for line, row in rows:
        queue = kept.setdefault(row[key_at], deque())
        queue.append((line, pickle.dumps(row)))
        kept_bytes += len(queue[-1][1]) - (len(queue.popleft()[1]) if len(queue) > count else 0)
        if kept_bytes > max_bytes:
            raise InputError(f"{path} holds more than {max_bytes / 2**20:g} MiB of rows to keep; split it")
    for line, packed in sorted(itertools.chain(*kept.values())):
        yield line, pickle.loads(packed)


def _packed(rows: Iterator[_Row], width: int) -> Iterator[_Chunk]:
    """Yield the rows in chunks, packed into arrays that take a quarter of the memory of Python's strings."""
    while True:
        chunk = list(itertools.islice(rows, _CHUNK_ROWS))
        cells = np.array([row for _, row in chunk], dtype=np.dtypes.StringDType()).reshape(-1, width)
        yield cells, np.array([line for line, _ in chunk], np.int64)
        if len(chunk) < _CHUNK_ROWS:
            return
