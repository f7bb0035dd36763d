"""Predicts allocations that were never profiled, by interpolating between profiled allocations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ranwatt_agent.bridge import Prediction
from ranwatt_agent.bridge.paths import SamplePaths
from ranwatt_agent.bridge.sinkhorn import Array
from ranwatt_agent.bridge.transport import Durations, RunTransport
from ranwatt_agent.models.fitted import Fitted
from ranwatt_agent.models.totals import add_up
from ranwatt_common.errors import InputError
from ranwatt_common.text import printable

_NAMES = (
    "cpus",
    "input",
    "allocation",
)  # Keys that are never interpolated, even if their values are numbers.


class OutOfRangeError(InputError):
    """An allocation has more or less of a resource than any that was profiled."""


@dataclass(frozen=True)
class Coordinates:
    """A label such as ``cache_ways=4,input=a``, parsed into amounts of resources and other keys."""

    amounts: Mapping[str, float]  #: keys that can be interpolated, such as cache_ways
    names: Mapping[str, str]  #: keys that must match exactly, such as cpus and input

    @classmethod
    def of(cls, label: str, metadata: Mapping[str, Any]) -> "Coordinates":
        """Parse a label. ``allocation=NAME`` is replaced by that allocation's keys in the metadata."""
        parts = [part.partition("=") for part in label.split(",")]
        values = {key.strip().casefold(): value.strip() for key, _, value in parts}
        if len(values) < len(parts):
            raise InputError(f"context {label!r} gives a key twice")
        if (known := metadata.get("allocations", {}).get(values.get("allocation"))) is not None:
            values = {key: str(value).replace(",", "+") for key, value in known.items()} | values
            del values["allocation"]
        amounts = {key: n for key, text in values.items() if key not in _NAMES and (n := _amount(text))}
        return cls(amounts, {key: text for key, text in values.items() if key not in amounts})

    def __str__(self) -> str:
        amounts = {key: f"{amount:.12g}" for key, amount in self.amounts.items()}
        return ",".join(f"{key}={value}" for key, value in {**self.names, **amounts}.items())


def _amount(text: str) -> float | None:
    try:
        return float(text) if 0 < float(text) < math.inf else None
    except ValueError:
        return None


class Family:
    """The profiled allocations that share their CPUs and input, and so can be interpolated."""

    def __init__(self, places: Mapping[str, Coordinates], fitted: Mapping[str, Fitted]) -> None:
        self.labels = list(places)
        self.members = [fitted[label] for label in places]
        self._first = places[self.labels[0]]
        self._amounts = {key: [each.amounts[key] for each in places.values()] for key in self._first.amounts}
        self.resources = [key for key, amounts in self._amounts.items() if min(amounts) < max(amounts)]
        self.points = np.array([[each.amounts[key] for key in self.resources] for each in places.values()])

    def fits(self, place: Coordinates) -> bool:
        """Return whether a label has these allocations' CPUs and input. It may omit keys that never vary."""
        return place.names.items() <= self._first.names.items() and (
            set(self.resources) <= place.amounts.keys() <= self._amounts.keys()
        )

    def equals(self, place: Coordinates) -> bool:
        return place.names == self._first.names and place.amounts.keys() == self._amounts.keys()

    def at(self, place: Coordinates) -> "str | Unprofiled":
        """Return the label of the profiled context with these amounts, or else an interpolated model."""
        for key, amount in place.amounts.items():
            if not min(self._amounts[key]) <= amount <= max(self._amounts[key]):
                raise OutOfRangeError(f"{printable(key)}={amount:g} is outside what was profiled: {self}")
        point = np.array([place.amounts[key] for key in self.resources])
        if len(same := np.flatnonzero((self.points == point).all(axis=1))):
            return self.labels[int(same[0])]
        return Unprofiled(self, point)

    def nearest(self, point: Array) -> Fitted:
        unit = self.transport.lengths.surface.unit
        return self.members[int(np.square(unit(self.points) - unit(point)).sum(axis=1).argmin())]

    @cached_property
    def transport(self) -> RunTransport:
        paths = [member.paths for member in self.members if member.paths]
        if len(paths) < len(self.members) or len({each.interval_s for each in paths}) > 1:
            raise InputError(
                "predicting an unprofiled context needs whole runs with one sampling interval, but this "
                "model holds only snapshots: fit it again, from runs that were sampled from their start"
            )
        return RunTransport(self.points, paths)

    @cached_property
    def cycles(self) -> Durations | None:
        known = [each.points[:, 0] for member in self.members if (each := member.cycle_time_s)]
        return Durations(self.points, known) if len(known) == len(self.members) else None

    def __str__(self) -> str:
        ranges = {
            key: f"{min(amounts):g}" + f" to {max(amounts):g}" * (key in self.resources)
            for key, amounts in self._amounts.items()
        }
        return printable(",".join(f"{key}={value}" for key, value in {**self._first.names, **ranges}.items()))


def families(fitted: Mapping[str, Fitted], metadata: Mapping[str, Any]) -> list[Family]:
    groups: dict[object, dict[str, Coordinates]] = {}
    for label in fitted:
        try:
            place = Coordinates.of(label, metadata)
        except InputError:  # A label is free text, and need not name an allocation.
            continue
        if place.amounts:
            groups.setdefault((frozenset(place.names.items()), frozenset(place.amounts)), {})[label] = place
    return [Family(places, fitted) for places in groups.values()]


class Unprofiled:
    """The interpolated model of an unprofiled allocation. It has the same interface as `Fitted`."""

    def __init__(self, family: Family, point: Array) -> None:
        self.family, self.point = family, point
        self._transport = family.transport
        self._length_s = self._transport.lengths.predict(point)
        self._end_s = float(self._length_s.quantiles([0.5])[0, 0])

    @property
    def interval_s(self) -> float:
        return self._transport.interval_s

    @property
    def left_out_error(self) -> float:
        """The mean relative leave-one-out error of the run time (of the cycle time, for stopped runs)."""
        durations = (None if self.run_time_s else self.family.cycles) or self._transport.lengths
        return float(np.abs(np.expm1(-durations.surface.left_out)).mean())

    @property
    def span_s(self) -> tuple[float, float]:
        return self.interval_s, max(self.interval_s, float(self._paths.lengths_s.max()))

    @property
    def run_time_s(self) -> Prediction | None:
        return self._length_s if all(member.run_time_s for member in self.family.members) else None

    @property
    def cycle_time_s(self) -> Prediction | None:
        return self.family.cycles.predict(self.point) if self.family.cycles else None

    def predict(self, time_s: float) -> Prediction:
        return Prediction(add_up(self._paths.sampled(time_s).points, self.family.members[0].totals))

    def curve(self) -> tuple[Array, Array]:
        times_s, means = self._transport.predict(self.point, uncertain=False).curve(self._end_s)
        return times_s, add_up(means, self.family.members[0].totals)

    @cached_property
    def _paths(self) -> SamplePaths:
        return self._transport.predict(self.point)


def locate(place: Coordinates, known: Sequence[Family]) -> str | Unprofiled | None:
    """Return an allocation's label if profiled, an interpolated model if one is possible, or else None."""
    found = [each for each in known if each.equals(place)] or [each for each in known if each.fits(place)]
    if len(found) > 1:
        raise InputError(
            "the context is ambiguous; add the keys that select one of:\n  " + "\n  ".join(map(str, found))
        )
    return found[0].at(place) if found and place.amounts else None
