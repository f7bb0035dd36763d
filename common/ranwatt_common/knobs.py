"""The name, unit, range and risks of each knob that ranwatt knows."""

import math
import re
from dataclasses import dataclass
from enum import StrEnum
from typing import Final

from ranwatt_common.errors import InputError

CLOCKS: Final = ("cpu_mhz", "uncore_mhz")
"""The knobs that cap the frequency of the CPUs that run the stack, and of their package's uncore."""
AWAKE: Final = "awake"
"""The knob that lets a cell sleep. Its level is 1 while the cell serves, and otherwise 0."""
_NAME: Final = re.compile(r"[a-z0-9_]{1,40}")
_MAX_LEVEL: Final = 1e12


class Scope(StrEnum):
    """The part of a cell that a knob acts on."""

    DOWNLINK = "dl"
    UPLINK = "ul"
    HOST = "host"
    """The knob belongs to neither link alone, as a CPU clock does."""


@dataclass(frozen=True, slots=True)
class KnobSpec:
    """A knob's name, range and risks. The defaults describe a knob of which nothing is known.

    A knob is safest at its baseline. Any other level, higher or lower, may cost traffic or lose a UE.
    """

    name: str
    unit: str = ""
    low: float = -_MAX_LEVEL
    high: float = _MAX_LEVEL
    whole: bool = False
    """Whether the knob's levels are whole numbers."""
    scope: Scope = Scope.HOST
    harmless: tuple[float, float] = (math.inf, -math.inf)
    """The lowest and highest level at which the knob cannot disconnect a UE. The default range is empty."""
    lowest_draws_least: bool = False
    """Whether the knob's lowest level is known to draw the least power, so a capped cell can start there."""

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise InputError(f"{self.name[:60]!r} must be 1 to 40 lower-case letters, digits and underscores")

    def is_harmless(self, level: float) -> bool:
        return self.harmless[0] <= level <= self.harmless[1]


_SAFE_AIRTIME: Final = (0.25, 1.0)  # With less airtime, a UE's signalling may starve.
_specs = {
    spec.name: spec
    for spec in (
        KnobSpec("tx_power_db", "dB", -100.0, 0.0, scope=Scope.DOWNLINK, lowest_draws_least=True),
        KnobSpec("dl_mcs", "", 0, 28, whole=True, scope=Scope.DOWNLINK, lowest_draws_least=True),
        KnobSpec("ul_mcs", "", 0, 28, whole=True, scope=Scope.UPLINK, lowest_draws_least=True),
        KnobSpec(
            "dl_airtime", "", 0.0, 1.0, scope=Scope.DOWNLINK, harmless=_SAFE_AIRTIME, lowest_draws_least=True
        ),
        KnobSpec(
            "ul_airtime", "", 0.0, 1.0, scope=Scope.UPLINK, harmless=_SAFE_AIRTIME, lowest_draws_least=True
        ),
        KnobSpec(AWAKE, "", 0, 1, whole=True),
        KnobSpec("cpu_mhz", "MHz", 50, 20_000),
        KnobSpec("uncore_mhz", "MHz", 50, 20_000),
    )
}


def register(spec: KnobSpec) -> KnobSpec:
    """Add a knob's description to this process, so that :func:`knob_spec` returns it."""
    _specs[spec.name] = spec
    return spec


def knob_spec(name: str) -> KnobSpec:
    """Return the description of a knob. An unregistered name is a user's own knob, and gets the defaults."""
    return _specs.get(name) or KnobSpec(name)
