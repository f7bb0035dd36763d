"""A cell's knobs, and the levels that they can take."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Final, Generic, Self, TypeVar

from ranwatt_common.errors import InputError
from ranwatt_common.knobs import AWAKE, knob_spec

KNOBS: Final = ("tx_power_db", "dl_mcs", "dl_airtime", "ul_mcs", "ul_airtime")
"""The five radio knobs that every cell has. A cell's extra knobs are in an action's ``more``."""
_radio_levels: Final = attrgetter(*KNOBS)
_WHOLE: Final = tuple(knob for knob in KNOBS if knob_spec(knob).whole)
"""The radio knobs whose levels are integers, in Python as in the gRPC messages."""
MAX_MCS: Final = int(knob_spec("dl_mcs").high)
"""The highest MCS index of any LTE or NR table. A cap at this level limits nothing."""
MAX_LEVELS_PER_KNOB: Final = 32
MAX_MORE_KNOBS: Final = 8

T = TypeVar("T")


class _ByName(dict[str, T]):
    """A hashable mapping that is sorted by knob name. It must not be changed once it is built."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self.items()))


class _ByKnob(Generic[T]):
    """Holds a value for each knob: the radio knobs' in fields, and the extra knobs' in ``more``."""

    __slots__ = ()
    more: Mapping[str, T]

    @property
    def knobs(self) -> tuple[str, ...]:
        """The names of the five radio knobs, followed by those of the extra knobs in alphabetical order."""
        return (*KNOBS, *self.more) if self.more else KNOBS

    def levels(self) -> tuple[T, ...]:
        """Return each knob's value, in the order of :attr:`knobs`."""
        return (*_radio_levels(self), *self.more.values())

    def items(self) -> Iterator[tuple[str, T]]:
        return zip(self.knobs, self.levels(), strict=True)

    def __getitem__(self, knob: str) -> T:
        return getattr(self, knob) if knob in KNOBS else self.more[knob]


@dataclass(frozen=True, slots=True)
class Action(_ByKnob[float]):
    """One level for each knob. MCS and airtime are caps: the scheduler may use less."""

    tx_power_db: float
    """The downlink's TX power in dB relative to the cell's nominal power, so 0 or below."""
    dl_mcs: int
    dl_airtime: float
    """The share of the downlink's radio resources that the scheduler may use, from 0 to 1."""
    ul_mcs: int
    ul_airtime: float
    more: Mapping[str, float] = _ByName()

    def __post_init__(self) -> None:
        if type(self.more) is not _ByName:
            object.__setattr__(self, "more", _ByName(sorted(self.more.items())))
        for knob in _WHOLE:
            if isinstance(level := getattr(self, knob), float) and level.is_integer():
                object.__setattr__(self, knob, int(level))

    @classmethod
    def of(cls, levels: Mapping[str, float]) -> Self:
        """Build an action from a mapping of each knob's name to its level."""
        more: dict[str, Any] = {k: (int if knob_spec(k).whole else float)(v) for k, v in levels.items()}
        radio = [more.pop(knob) for knob in KNOBS]
        return cls(*radio, more)  # type: ignore[call-arg]

    @property
    def awake(self) -> bool:
        """Whether the cell serves its users. A cell without the knob ``awake`` never sleeps."""
        return bool(self.more.get(AWAKE, 1))

    def with_levels(self, levels: Mapping[str, float]) -> Self:
        """Return a copy in which some knobs are at other levels."""
        return self.of({**dict(self.items()), **levels})


@dataclass(frozen=True)
class ActionSpace(_ByKnob[tuple[float, ...]]):
    """The levels that a node can set for each knob, in ascending order. A knob with one level is fixed.

    :raises InputError: starting with the name of the knob whose levels are unusable.
    """

    tx_power_db: tuple[float, ...]
    dl_mcs: tuple[int, ...]
    dl_airtime: tuple[float, ...]
    ul_mcs: tuple[int, ...]
    ul_airtime: tuple[float, ...]
    shared_airtime: bool = False
    """Whether one airtime cap serves both links, so that the two airtimes are always equal."""
    more: Mapping[str, tuple[float, ...]] = _ByName()

    def __post_init__(self) -> None:
        more = _ByName(sorted((knob, tuple(levels)) for knob, levels in self.more.items()))
        object.__setattr__(self, "more", more)
        if len(more) > MAX_MORE_KNOBS or more.keys() & KNOBS:
            raise InputError(f"more may hold at most {MAX_MORE_KNOBS} knobs, and none of {', '.join(KNOBS)}")
        for knob, levels in self.items():
            spec = knob_spec(knob)
            if not 1 <= len(levels) <= MAX_LEVELS_PER_KNOB:
                raise InputError(f"{knob} needs 1 to {MAX_LEVELS_PER_KNOB} levels, and has {len(levels)}")
            if not all(spec.low <= level <= spec.high for level in levels):
                raise InputError(f"{knob} levels must lie from {spec.low:g} to {spec.high:g}")
            if any(lower >= upper for lower, upper in itertools.pairwise(levels)):
                raise InputError(f"{knob} levels must ascend, without repeats")
            if spec.whole and any(level % 1 for level in levels):
                raise InputError(f"{knob} levels must be whole numbers")
        for knob in _WHOLE:
            object.__setattr__(self, knob, tuple(map(int, self[knob])))
        if self.shared_airtime and self.dl_airtime != self.ul_airtime:
            raise InputError("shared_airtime needs the same levels in dl_airtime and ul_airtime")

    @classmethod
    def full(cls) -> Self:
        """Return the grid of Ayala-Romero et al.: 20 × 28 × 11 × 24 × 11 = 1,626,240 actions."""
        airtimes = (0.05, *(tenths / 10 for tenths in range(1, 11)))
        powers_db = tuple(float(power_db) for power_db in range(-19, 1))
        return cls(powers_db, tuple(range(1, 29)), airtimes, tuple(range(24)), airtimes)

    @property
    def tied(self) -> Mapping[str, str]:
        """Maps each knob that always has another knob's level to the name of that other knob."""
        return {"ul_airtime": "dl_airtime"} if self.shared_airtime else {}

    @property
    def free(self) -> dict[str, tuple[float, ...]]:
        """The levels of each knob that can be chosen by itself, which leaves out the tied knobs."""
        return {knob: levels for knob, levels in self.items() if knob not in self.tied}

    @cached_property
    def size(self) -> int:
        """The number of distinct actions in this space."""
        return math.prod(map(len, self.free.values()))

    @cached_property
    def highest(self) -> Action:
        """The action that has every knob at its highest level."""
        return Action.of({knob: levels[-1] for knob, levels in self.items()})

    @property
    def lowest(self) -> Action:
        """The action that has every knob at its lowest level."""
        return Action.of({knob: levels[0] for knob, levels in self.items()})

    def complete(self, free: Mapping[str, float]) -> Action:
        """Build a whole action from the levels of the :attr:`free` knobs, by copying them to tied knobs."""
        return Action.of({knob: free[self.tied.get(knob, knob)] for knob in self.knobs})

    def nearest(self, action: Action) -> Action:
        """Round each knob to this space's nearest level. A knob missing from ``action`` gets its highest."""
        if action in self:
            return action
        wanted = dict(self.highest.items()) | dict(action.items())
        return self.complete(
            {k: min(levels, key=lambda level: abs(level - wanted[k])) for k, levels in self.free.items()}
        )

    def snap(self, action: Action) -> Action:
        """Return this space's action that differs from ``action`` only by rounding, or else ``action``."""
        nearest = self.nearest(action)
        alike = nearest.knobs == action.knobs and math.dist(nearest.levels(), action.levels()) < 1e-6
        return nearest if alike else action

    def __contains__(self, action: Action) -> bool:
        return (
            action.knobs == self.knobs
            and all(level in levels for level, levels in zip(action.levels(), self.levels(), strict=True))
            and all(action[knob] == action[leader] for knob, leader in self.tied.items())
        )

    def __iter__(self) -> Iterator[Action]:
        free = self.free
        return (
            self.complete(dict(zip(free, each, strict=True))) for each in itertools.product(*free.values())
        )
