"""The five knobs of a cell, and the levels that they can take."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final, Self

from ranwatt_common.errors import InputError

KNOBS: Final = ("tx_power_db", "dl_mcs", "dl_airtime", "ul_mcs", "ul_airtime")
KNOB_RANGES: Final = {
    "tx_power_db": (-100.0, 0.0),
    "dl_mcs": (0, 28),
    "dl_airtime": (0.0, 1.0),
    "ul_mcs": (0, 28),
    "ul_airtime": (0.0, 1.0),
}
MAX_LEVELS_PER_KNOB: Final = 32


@dataclass(frozen=True, slots=True)
class Action:
    """One level for each knob. MCS and airtime are caps: the scheduler may use less."""

    tx_power_db: float
    """Relative to the cell's nominal power, so 0 or below."""
    dl_mcs: int
    dl_airtime: float
    """Share of the link's radio resources, 0 to 1."""
    ul_mcs: int
    ul_airtime: float

    def levels(self) -> tuple[float, int, float, int, float]:
        """Return the five levels in the order of :data:`KNOBS`."""
        return self.tx_power_db, self.dl_mcs, self.dl_airtime, self.ul_mcs, self.ul_airtime


@dataclass(frozen=True, slots=True)
class ActionSpace:
    """The levels that a node can really set, ascending. A knob with one level is fixed.

    :raises InputError: starting with the name of the knob whose levels are unusable.
    """

    tx_power_db: tuple[float, ...]
    dl_mcs: tuple[int, ...]
    dl_airtime: tuple[float, ...]
    ul_mcs: tuple[int, ...]
    ul_airtime: tuple[float, ...]
    shared_airtime: bool = False
    """One cap serves both links, so the two airtimes are always equal."""

    def __post_init__(self) -> None:
        for knob, levels in zip(KNOBS, self.levels(), strict=True):
            low, high = KNOB_RANGES[knob]
            if not 1 <= len(levels) <= MAX_LEVELS_PER_KNOB:
                raise InputError(f"{knob} needs 1 to {MAX_LEVELS_PER_KNOB} levels, and has {len(levels)}")
            if not all(low <= level <= high for level in levels):
                raise InputError(f"{knob} levels must lie from {low:g} to {high:g}")
            if any(lower >= upper for lower, upper in itertools.pairwise(levels)):
                raise InputError(f"{knob} levels must ascend, without repeats")
        if self.shared_airtime and self.dl_airtime != self.ul_airtime:
            raise InputError("shared_airtime needs the same levels in dl_airtime and ul_airtime")

    @classmethod
    def full(cls) -> Self:
        """Return the grid of Ayala-Romero et al.: 20 × 28 × 11 × 24 × 11 = 1,626,240 actions."""
        airtimes = (0.05, *(tenths / 10 for tenths in range(1, 11)))
        powers_db = tuple(float(power_db) for power_db in range(-19, 1))
        return cls(powers_db, tuple(range(1, 29)), airtimes, tuple(range(24)), airtimes)

    def levels(self) -> tuple[tuple[float, ...], ...]:
        """Return each knob's levels in the order of :data:`KNOBS`."""
        return self.tx_power_db, self.dl_mcs, self.dl_airtime, self.ul_mcs, self.ul_airtime

    @property
    def size(self) -> int:
        """The number of actions."""
        return math.prod(map(len, self.levels()[: 4 if self.shared_airtime else 5]))

    @property
    def highest(self) -> Action:
        """Every knob at its highest level."""
        return self._at(-1)

    @property
    def lowest(self) -> Action:
        """Every knob at its lowest level."""
        return self._at(0)

    def nearest(self, action: Action) -> Action:
        """Return the action of this space that is closest to ``action``, knob by knob."""
        power_db, dl_mcs, dl_airtime, ul_mcs, ul_airtime = (
            min(levels, key=lambda level: abs(level - wanted))
            for levels, wanted in zip(self.levels(), action.levels(), strict=True)
        )
        return Action(
            power_db, int(dl_mcs), dl_airtime, int(ul_mcs), dl_airtime if self.shared_airtime else ul_airtime
        )

    def _at(self, at: int) -> Action:
        return Action(
            self.tx_power_db[at], self.dl_mcs[at], self.dl_airtime[at], self.ul_mcs[at], self.ul_airtime[at]
        )

    def __contains__(self, action: Action) -> bool:
        declared = all(level in levels for level, levels in zip(action.levels(), self.levels(), strict=True))
        return declared and (not self.shared_airtime or action.dl_airtime == action.ul_airtime)

    def __iter__(self) -> Iterator[Action]:
        for levels in itertools.product(
            self.tx_power_db, self.dl_mcs, self.dl_airtime, self.ul_mcs, self.ul_airtime
        ):
            if not self.shared_airtime or levels[2] == levels[4]:
                yield Action(*levels)
