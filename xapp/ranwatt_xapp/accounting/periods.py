"""A series of stored periods as columns, which is what a cell's history and a site's have in common."""

from dataclasses import dataclass
from functools import cached_property
from typing import Final

import numpy as np

from ranwatt_xapp.accounting.meter_windows import Indices, Mask
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime

REGIME_CODES: Final[dict[str | None, int]] = {regime: code for code, regime in enumerate(Regime)}
"""The number that stands for each regime in the column ``regime``. An unknown regime is −1."""


@dataclass(frozen=True, eq=False)
class Periods:
    """Columns with a value for each period, in time order, under the export's names. NaN is unknown."""

    columns: dict[str, Array]

    def __len__(self) -> int:
        return len(self["regime"])

    def __getitem__(self, column: str) -> Array:
        return self.columns[column]

    def under(self, regime: Regime) -> Mask:
        return np.asarray(self["regime"] == REGIME_CODES[regime])

    @cached_property
    def by_control(self) -> Mask:
        """The periods whose harm to users counts against control: those under the xApp or the guard.

        The guard steps in when control has done harm, so a loss in its periods is also due to control.
        """
        return self.under(Regime.CONTROLLED) | self.under(Regime.GUARD)

    @cached_property
    def duration_s(self) -> Array:
        return self["duration_ms"] / 1000


def latest_index(known: Mask) -> Indices:
    """Return for each period the index of the latest period up to it that is ``known``, or else −1."""
    return np.maximum.accumulate(np.where(known, np.arange(len(known)), -1))
