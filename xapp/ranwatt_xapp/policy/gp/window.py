"""The readings that a GP holds."""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from ranwatt_xapp.policy.numerics import Array

Records: TypeAlias = Mapping[str, Array]
"""The conditions under which some readings were taken, as an array for each name."""

_FIELDS: Final = ("number", "value", "error", "weight")


class Reading(NamedTuple):
    """f + noise was ``value``, or ``at_least`` that, under the conditions of ``record``."""

    record: Mapping[str, float]
    value: float
    at_least: bool
    stratum: Hashable


class Window:
    """Up to ``capacity`` readings, each with its features and the record from which they were computed.

    A new reading replaces the oldest one of its own stratum, if that has ``per_stratum``, or else in a full
    window that of the largest. So a long time under one condition does not push out the readings of others.
    """

    def __init__(self, size: int, capacity: int, per_stratum: int) -> None:
        self.capacity, self._per_stratum, self._rows = capacity, per_stratum, 0
        self._features = np.zeros((capacity, size))
        self._table = np.zeros((capacity, len(_FIELDS)))
        self._names: tuple[str, ...] = ()
        self.strata: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        """The rows of each stratum's readings, the oldest first."""
        self.count = 0
        """How many readings were ever added."""

    def add(self, features: Array, reading: Reading, error: float, weight: float) -> None:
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

    def __len__(self) -> int:
        return self._rows

    @property
    def features(self) -> Array:
        return self._features[: self._rows].T

    @property
    def records(self) -> Records:
        return dict(zip(self._names, self._table[: self._rows, len(_FIELDS) :].T, strict=True))

    def __getitem__(self, field: str) -> Array:
        """Return a field of each reading, which may be written to.

        ``error`` is the reading less its prediction. ``weight`` is its robust weight, and 0 for an outlier.
        """
        return self._table[: self._rows, _FIELDS.index(field)]
