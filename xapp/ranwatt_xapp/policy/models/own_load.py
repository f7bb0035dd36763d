"""Follows the traffic of each cell's own users, which a cover's reports mix up while the cell sleeps."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from ranwatt_common.messages import Link, Report, Setup
from ranwatt_common.radio.speed import served_load_bps, serving_cells
from ranwatt_xapp.policy.numerics import Array

LOAD_S: Final = 30.0
"""Load is averaged over about this long, because a single download can fill a link for a few seconds."""


class OwnLoads:
    """Splits each serving cell's traffic among its own users and those of the sleeping cells that it covers.

    Traffic up to the level at which the cells fell asleep is split as it was then. Nothing shows whose any
    further traffic is, so that is split by capacity, which is about the split that loses the most speed.
    """

    def __init__(self, setups: Sequence[Setup]) -> None:
        self._setups, self._period_s = setups, setups[0].period_ms / 1000
        self.bps: Array = np.zeros((2, len(setups)))
        """The smoothed traffic of each cell's own users, by link and cell."""
        self.lasting_bps = self.bps
        """The lesser of the latest two values of :attr:`bps`, which leaves out a burst of one period."""
        self._serving = serving_cells(setups, [True] * len(setups))
        self.unknown_s = np.full(len(setups), np.inf)
        """For each cell, how long its load has been unknown, up to now."""
        self._before_bps, self._periods = self.bps, 0

    def observe(self, reports: Sequence[Report | None], awake: Sequence[bool], capacities_bps: Array) -> None:
        """Take in a period, in which the links had about ``capacities_bps``, by link and cell."""
        serving = serving_cells(self._setups, awake)
        if (serving != self._serving).any():
            self._serving, self._before_bps = serving, self.bps
        loads_bps = np.array([_loads_bps(report) for report in reports], float).T
        self.unknown_s = np.where(np.isnan(loads_bps).any(axis=0), self.unknown_s + self._period_s, 0.0)

        def shares(own: Array) -> Array:
            return np.asarray(own / np.maximum(served_load_bps(own, serving)[:, serving], 1.0))

        total_bps = np.where(serving >= 0, loads_bps[:, serving], 0.0)
        usual_bps = np.minimum(total_bps, served_load_bps(self._before_bps, serving)[:, serving])
        own_bps = usual_bps * shares(self._before_bps) + (total_bps - usual_bps) * shares(capacities_bps)
        self._periods += 1
        gain = min(max(self._period_s / LOAD_S, 1 / self._periods), 1.0)
        smoothed_bps = self.bps + gain * np.nan_to_num(own_bps - self.bps)
        self.bps, self.lasting_bps = smoothed_bps, np.minimum(smoothed_bps, self.bps)


def _loads_bps(report: Report | None) -> list[float | None]:
    """Return the traffic offered to each link. A cell without UEs has none, whether or not it says so."""

    def load_bps(link: Link, ue_count: int | None) -> float | None:
        known = [bps for bps in (link.arrivals_bps, link.throughput_bps) if bps is not None]
        return known[0] if known else 0.0 if ue_count == 0 else None

    return [load_bps(link, report.ue_count) for link in report.links] if report else [None, None]
