"""Describes where a power reading came from, and which parts of the base station it covers."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final, Self

from ranwatt_common.messages import Setup

ORIGIN_COLUMNS: Final[dict[str, type]] = {"power_excludes_radio": bool, "meter": str, "simulated": bool}
"""The fields of a Setup that describe its meter, with their types, as columns of the store and the export."""


@dataclass(frozen=True, slots=True)
class Origin:
    """The kind of meter behind a power reading. Only readings of equal origin may be compared or pooled."""

    meter: str | None = None
    power_excludes_radio: bool | None = None
    """Whether the power reading leaves out the radio. It is ``None`` if a CSV file does not say."""
    simulated: bool = False
    partly_modelled: bool = False
    """Whether part of the power is modelled. It is set only if ``meter`` is unknown, to tell meters apart."""

    @classmethod
    def of_setup(cls, setup: Setup, *, partly_modelled: bool = False) -> Self:
        """Return the origin of a cell's power readings. A Setup does not say if they are partly modelled."""
        return cls(
            setup.meter, setup.power_excludes_radio, setup.simulated, partly_modelled and not setup.meter
        )

    @staticmethod
    def of_row(row: Mapping[Any, Any]) -> "Origin":
        """Return the origin of a row that has :data:`ORIGIN_COLUMNS` and ``modelled_power_w``."""
        partly_modelled = row["modelled_power_w"] is not None and not row["meter"]
        return _shared(row["meter"], row["power_excludes_radio"], bool(row["simulated"]), partly_modelled)


_shared: Final = lru_cache(Origin)
