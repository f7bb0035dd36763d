"""The latest readings of a GP."""

import math
from collections.abc import Mapping
from typing import Final, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ranwatt_xapp.policy.numerics import Array

Records: TypeAlias = Mapping[str, Array]
"""What was recorded with each of some readings, by name."""

_FIELDS: Final = ("number", "value", "error", "target", "weight", "censored")


class Reading(NamedTuple):
    """f + noise was ``value``, or ``at_least`` that, in the conditions of ``record``."""

    record: Mapping[str, float]
    value: float
    at_least: bool
    digest: int
    """The same for a copy."""


class Window:
    """A ring of readings, each with its features and the record from which those can be built again."""

    def __init__(self, size: int, capacity: int) -> None:
        self.capacity = capacity
        self._features = np.zeros((capacity, size))
        self._table = np.zeros((capacity, len(_FIELDS)))
        self._names: tuple[str, ...] = ()
        self._numbers: dict[int, int] = {}
        """Of the latest readings, by their digests."""
        self.count = 0
        """Of all that were ever added."""

    def add(self, features: Array, reading: Reading, error: float, target: float, weight: float) -> None:
        record, value, at_least, digest = reading
        if not self.count:
            self._names, self._table = tuple(record), np.pad(self._table, ((0, 0), (0, len(record))))
        number, slot = self.count, self.count % self.capacity
        self._features[slot] = features
        self._table[slot] = number, value, error, target, weight, at_least, *map(record.get, self._names)
        if not slot:
            self._numbers = {key: at for key, at in self._numbers.items() if at > number - self.capacity}
        self._numbers[digest], self.count = number, number + 1

    def holds(self, reading: Reading) -> bool:
        return self._numbers.get(reading.digest, -math.inf) >= self.count - self.capacity

    def move(self, slots: NDArray[np.intp], steps: Array) -> None:
        """Raise some readings, after which none passes for the one that it was."""
        self["value"][slots] += steps
        self["target"][slots] += steps
        self._numbers = {}

    def __len__(self) -> int:
        return min(self.count, self.capacity)

    @property
    def features(self) -> Array:
        return self._features[: self.count].T

    @property
    def records(self) -> Records:
        return dict(zip(self._names, self._table[: self.count, len(_FIELDS) :].T, strict=True))

    def __getitem__(self, field: str) -> Array:
        """Return a field of each reading, which may be written to.

        ``error`` is against its prediction. ``target`` and ``weight`` are those of the Gaussian reading that
        stands for it: a weight of 0 sets it aside, and a censored one's is a precision.
        """
        return self._table[: self.count, _FIELDS.index(field)]
