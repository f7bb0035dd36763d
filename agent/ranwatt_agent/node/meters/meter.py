"""The interface through which a node reads a power meter."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class PowerReading:
    """A meter's mean power over some time. Its fields are copied to the Report's fields of the same name."""

    power_w: float
    modelled_power_w: float | None = None
    """The part of ``power_w`` that comes from a model and not from a measurement."""
    power_span_ms: int | None = None
    """The length of the window over which the power was averaged, if the meter knows it."""
    power_age_ms: int | None = None
    """How long ago that averaging window ended, if the meter knows it."""


class PowerMeter(Protocol):
    """A source of one cell's power, which the node reads once at the end of each control period."""

    @property
    def excludes_radio(self) -> bool:
        """Whether the readings leave out the radio amplifier's power, as RAPL's do."""

    def read(self) -> PowerReading | None:
        """Return the mean power since the previous call, or else an older reading, or else ``None``."""

    def close(self) -> None:
        """Release the device, leaving it as it was found."""


class OtherNodesMeter:
    """Stands in for the site's meter, which another node reads."""

    def __init__(self, *, excludes_radio: bool) -> None:
        self.excludes_radio = excludes_radio

    def read(self) -> None:
        return None

    def close(self) -> None:
        pass
