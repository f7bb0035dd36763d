"""A cell's stored periods, as arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from ranwatt_common import wire
from ranwatt_common.actions import KNOBS
from ranwatt_common.messages import Setup
from ranwatt_proto import e2_pb2
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.database import Database
from ranwatt_xapp.store.records import Regime

LINKS: Final = ("dl", "ul")
_LINK_COLUMNS: Final = (
    "cqi_mean",
    "arrivals_bps",
    "throughput_bps",
    "airtime_used",
    "arrivals_admitted_only",
)
_NUMBERS: Final = (
    *("duration_ms", "period_ms", "trial_group", "power_w", "modelled_power_w", "power_cap_w"),
    "received_unix_ms",
    *KNOBS,
    *(f"{link}_{name}" for link in LINKS for name in _LINK_COLUMNS),
)


@dataclass(frozen=True, eq=False)
class History:
    """A value for each period, in the order stored. NaN is unknown, as is whatever was rejected."""

    setup: Setup
    """The latest."""
    columns: dict[str, Array]
    controlled: NDArray[np.bool_]
    uncontrolled: NDArray[np.bool_]
    """In a block drawn at random."""

    @classmethod
    def load(cls, database: Database, cell_id: str, since_unix_ms: int | None = None) -> Self | None:
        """Return the cell's periods, or ``None`` if it has none."""
        pages = []
        for page in database.scan(["regime", "rejected", *_NUMBERS], cell_id, since_unix_ms):
            values = np.array(
                [(row[1] == Regime.CONTROLLED, row[1] == Regime.UNCONTROLLED, *row[3:]) for row in page],
                np.float64,
            )
            for index, row in enumerate(page):
                for note in (row[2] or "").split():
                    column = note.partition("=")[0].replace("downlink.", "dl_").replace("uplink.", "ul_")
                    if column == "modelled_power_w":  # The reading cannot be split, so none of it counts.
                        column = "power_w"
                    if column in _NUMBERS:
                        values[index, 2 + _NUMBERS.index(column)] = np.nan
            pages.append(values)
        if not pages:
            return None
        controlled, uncontrolled, *columns = np.concatenate(pages).T
        setup = wire.decode_setup(e2_pb2.Setup.FromString(database.cells([cell_id])[cell_id]["setup"]))
        return cls(setup, dict(zip(_NUMBERS, columns, strict=True)), controlled == 1, uncontrolled == 1)

    def __len__(self) -> int:
        return len(self.controlled)

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    @cached_property
    def duration_s(self) -> Array:
        return np.where(np.isnan(self["duration_ms"]), self["period_ms"], self["duration_ms"]) / 1000

    @cached_property
    def modelled_w(self) -> Array:
        """The part of the power that no meter measured. A node that names no such part has none."""
        return np.where(np.isnan(self["power_w"]), np.nan, np.nan_to_num(self["modelled_power_w"]))

    @cached_property
    def metered_w(self) -> Array:
        return self["power_w"] - self.modelled_w

    def throughput_bps(self, link: str) -> Array:
        """Return what a link carried. One that was offered nothing need not say that it carried nothing."""
        carried_bps = self[f"{link}_throughput_bps"]
        return np.where(np.isnan(carried_bps) & (self[f"{link}_arrivals_bps"] == 0), 0.0, carried_bps)

    @cached_property
    def carried_bps(self) -> Array:
        return self.throughput_bps("dl") + self.throughput_bps("ul")

    @cached_property
    def offered_bps(self) -> Array:
        return self["dl_arrivals_bps"] + self["ul_arrivals_bps"]
