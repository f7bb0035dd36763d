"""What a power reading can see."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Final, Self

from ranwatt_common.messages import Setup

ORIGIN_COLUMNS: Final[dict[str, type]] = {"power_excludes_radio": bool, "meter": str, "simulated": bool}
"""The fields of Setup that say it, as the store and the export keep them."""


@dataclass(frozen=True, slots=True)
class Origin:
    """Watts may be compared, pooled or learned from together only if their origins are equal."""

    meter: str | None = None
    power_excludes_radio: bool | None = None
    """``None`` in a file that does not say. No Setup has that origin."""
    simulated: bool = False
    partly_modelled: bool = False
    """Only without a ``meter``, where nothing else tells RAPL and a modelled amplifier from a wall meter."""

    @classmethod
    def of_setup(cls, setup: Setup, *, partly_modelled: bool = False) -> Self:
        """:param partly_modelled: whether the node's Reports are, which its Setup does not say."""
        return cls(
            setup.meter, setup.power_excludes_radio, setup.simulated, partly_modelled and not setup.meter
        )

    @staticmethod
    def of_row(row: Mapping[Any, Any]) -> "Origin":
        """Return the origin of a row that has :data:`ORIGIN_COLUMNS` and ``modelled_power_w``."""
        partly_modelled = row["modelled_power_w"] is not None and not row["meter"]
        return _shared(row["meter"], row["power_excludes_radio"], bool(row["simulated"]), partly_modelled)


_shared: Final = lru_cache(Origin)
