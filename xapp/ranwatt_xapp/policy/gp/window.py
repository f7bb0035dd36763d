"""The bounded window of readings that a GP is solved on."""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from ranwatt_xapp.policy.numerics import Array

Records: TypeAlias = Mapping[str, Array]
"""The conditions under which stored readings were taken, such as knob levels: an array for each name."""

_FIELDS: Final = ("number", "value", "error", "weight")


class GPReading(NamedTuple):
    """A measured value, or with ``at_least`` a lower bound on it, and the conditions of the measurement."""

    record: Mapping[str, float]
    value: float
    at_least: bool
    stratum: Hashable


class ReadingWindow:
    """Up to ``capacity`` readings, each with its features and the record from which they were computed.

    A stratum is a group of readings under like conditions, and holds at most ``per_stratum``. A full window
    drops the oldest reading of its largest stratum, so that one lasting condition cannot push out the others.
    """

    def __init__(self, size: int, capacity: int, per_stratum: int) -> None:
        self.capacity, self._per_stratum, self._rows = capacity, per_stratum, 0
        self._features = np.zeros((capacity, size))
        self._table = np.zeros((capacity, len(_FIELDS)))
        self._names: tuple[str, ...] = ()
        self.strata: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        """The rows of each stratum's readings, the oldest first."""
        self.count = 0
        """The number of readings ever added, including those that have left the window."""

    def add(self, features: Array, reading: GPReading, error: float, weight: float) -> None:
        if not self.count:
            self._names = tuple(reading.record)
            self._table = np.pad(self._table, ((0, 0), (0, len(self._names))))
        rows = self.strata[reading.stratum]
        if len(rows) >= self._per_stratum:
            row = rows.popleft()
        elif self._rows == self.capacity:
            row = max(self.strata.values(), key=len).popleft()
        else:
            row, self._rows = self._rows, self._rows + 1
        rows.append(row)
        self._features[row] = features
        self._table[row] = self.count, reading.value, error, weight, *map(reading.record.get, self._names)
        self.count += 1

    def is_full(self, stratum: Hashable) -> bool:
        """Return whether a new reading of ``stratum`` would take the place of that stratum's oldest."""
        size, crowded = len(self.strata.get(stratum, ())), self._rows == self.capacity
        return size >= self._per_stratum or (crowded and size >= max(map(len, self.strata.values())))

    def __len__(self) -> int:
        return self._rows

    @property
    def features(self) -> Array:
        return self._features[: self._rows].T

    @property
    def records(self) -> Records:
        return dict(zip(self._names, self._table[: self._rows, len(_FIELDS) :].T, strict=True))

    def __getitem__(self, field: str) -> Array:
        """Return a writable column of the readings: ``number``, ``value``, ``error`` or ``weight``.

        ``error`` is the reading less its prediction. ``weight`` is its robust weight, and 0 for an outlier.
        """
        return self._table[: self._rows, _FIELDS.index(field)]
