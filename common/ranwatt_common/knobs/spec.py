"""What is known of a knob, whichever node has it."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Final, Protocol

from ranwatt_common.errors import InputError

if TYPE_CHECKING:  # They are built on the knobs.
    from ranwatt_common.actions import Action
    from ranwatt_common.messages import Report, Setup

_NAME: Final = re.compile(r"[a-z0-9_]{1,40}")
_MAX_LEVEL: Final = 1e12


class Scope(StrEnum):
    """What a knob acts on."""

    DOWNLINK = "dl"
    UPLINK = "ul"
    HOST = "host"
    """Both links, or neither."""


class Verifier(Protocol):
    """Watches one knob of one cell, period by period."""

    def took_effect(self, report: "Report", applied: "Action") -> bool | None:
        """Return whether the period shows the knob at work, or ``None`` if it shows neither."""


@dataclass(frozen=True, slots=True)
class KnobSpec:
    """A knob's name, range and risks. The defaults are those of a knob of which nothing is known.

    A knob is safest at its baseline. Any other level, higher or lower, may cost traffic or lose a UE.
    """

    name: str
    unit: str = ""
    low: float = -_MAX_LEVEL
    high: float = _MAX_LEVEL
    whole: bool = False
    """Whether its levels are whole numbers."""
    scope: Scope = Scope.HOST
    harmless: tuple[float, float] = (math.inf, -math.inf)
    """The range of levels that cannot lose a UE."""
    lowest_draws_least: bool = False
    """Whether a cell under a cap can start from its lowest level, rather than from its baseline."""
    verifier: "Callable[[Setup, KnobSpec], Verifier] | None" = None
    """Makes what verifies its effect in a cell. Without one, the stack is taken at its word."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InputError(f"{self.name[:60]!r} must be 1 to 40 lower-case letters, digits and underscores")

    def is_harmless(self, level: float) -> bool:
        return self.harmless[0] <= level <= self.harmless[1]


_specs: dict[str, KnobSpec] = {}


def register(spec: KnobSpec) -> KnobSpec:
    """Make a knob known to this process."""
    _specs[spec.name] = spec
    return spec


def knob_spec(name: str) -> KnobSpec:
    """Return what is known of a knob. A name that nobody registered is the user's own."""
    return _specs.get(name) or KnobSpec(name)
