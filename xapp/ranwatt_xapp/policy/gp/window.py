"""The latest readings of a GP."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ranwatt_xapp.policy.numerics import Array

Records: TypeAlias = Mapping[str, Array]
"""What was recorded with each of some readings, by name."""

_READING = np.dtype([(name, float) for name in ("number", "value", "error", "target", "weight", "censored")])


class Window:
    """A ring of readings, each with its features and the record from which those can be built again."""

    def __init__(self, size: int, capacity: int) -> None:
        self._features = np.zeros((size, capacity))
        self._readings = np.zeros(capacity, _READING)
        self._records: dict[str, Array] = {}
        self.count = 0
        """Of all that were ever added."""

    def add(self, features: Array, record: Mapping[str, float], **reading: float) -> None:
        slot = self.count % len(self._readings)
        self._features[:, slot] = features
        reading["number"] = self.count
        self._readings[slot] = tuple(map(reading.get, _READING.names or ()))
        self._records = self._records or {name: np.zeros(len(self._readings)) for name in record}
        for name, value in record.items():
            self._records[name][slot] = value
        self.count += 1

    def holds(self, record: Mapping[str, float], value: float) -> bool:
        slots = np.flatnonzero(self["value"] == value)
        return any(not any(abs(self._records[k][slot] - v) > 0 for k, v in record.items()) for slot in slots)

    @property
    def features(self) -> Array:
        return self._features[:, : self.count]

    @property
    def records(self) -> Records:
        return {name: values[: self.count] for name, values in self._records.items()}

    def __getitem__(self, field: str) -> Array:
        """Return a field of each reading, which may be written to.

        ``error`` is against its prediction. ``target`` and ``weight`` are those of the Gaussian reading that
        stands for it: a weight of 0 sets it aside, and a censored one's is a precision.
        """
        return self._readings[field][: self.count]
