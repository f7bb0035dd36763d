"""What a node needs from a source of power readings."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class PowerReading:
    """Mean power, in the fields of a Report."""

    power_w: float
    modelled_power_w: float | None = None
    """The part of ``power_w`` that no meter measured."""
    power_span_ms: int | None = None
    """How long it is the mean of, if the meter knows."""
    power_age_ms: int | None = None
    """How long ago that span ended, likewise."""


class PowerMeter(Protocol):
    """One meter, serving one cell."""

    @property
    def excludes_radio(self) -> bool:
        """Whether the readings are blind to the amplifier, as RAPL's are."""

    def read(self) -> PowerReading | None:
        """Return the mean since the previous call or, failing that, an older reading or ``None``."""

    def close(self) -> None:
        """Release the device, leaving it as it was found."""
