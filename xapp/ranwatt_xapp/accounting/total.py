"""The total of all cells in a report."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Final

from ranwatt_xapp.accounting.history import LINKS
from ranwatt_xapp.accounting.intervals import ConfidenceInterval
from ranwatt_xapp.accounting.savings import is_determined
from ranwatt_xapp.accounting.summary import Summary

J_PER_KWH: Final = 3.6e6


@dataclass(frozen=True, slots=True)
class TotalSaving:
    """The energy that all cells saved. ``money`` and ``co2_kg`` need the user's own factors per kWh."""

    energy_j: ConfidenceInterval
    money: ConfidenceInterval | None
    co2_kg: ConfidenceInterval | None
    determined: bool
    """Whether the interval is narrow enough for the saving to be stated."""


@dataclass(frozen=True, slots=True)
class Total:
    """The figures of all cells together. Metered, simulated and modelled watts are kept apart."""

    cells: int
    used_j: dict[str, float]
    """The energy used, by kind of watts, such as ``metered`` or ``modelled``."""
    savings: dict[str, TotalSaving]
    """The savings by basis, such as ``estimate``. A simulated cell's basis begins with ``simulated``."""
    speed_share: dict[str, float]
    """By link, the share of their speed that users kept: a mean over the cells, weighted by traffic."""
    shared_meter_cells: int
    """The number of cells that share a meter. Their metered savings are not in the total."""


def add_up(summaries: Sequence[Summary], price_per_kwh: float | None, co2_g_per_kwh: float | None) -> Total:
    """Return the total of the cells' summaries. Its intervals assume that their errors are independent."""
    used_j: defaultdict[str, float] = defaultdict(float)
    spent_j: defaultdict[str, float] = defaultdict(float)  # Used in the periods behind each saving.
    saved_j: defaultdict[str, list[ConfidenceInterval]] = defaultdict(list)
    counted: set[str] = set()  # Of the cells on one meter, only the one that ran longest counts its energy.
    for summary in sorted(summaries, key=lambda each: -each.duration_s):
        metered = summary.metered if counted.isdisjoint(summary.shares_meter_with) else None
        counted.add(summary.cell_id)
        simulated = "simulated " * summary.origin.simulated
        kinds = {simulated.strip() or "metered": metered, f"{simulated}modelled": summary.modelled}
        for kind, energy in kinds.items():
            if energy:
                used_j[kind] += energy.used_j
                for saving in energy.savings:
                    saved_j[simulated + saving.basis].append(saving.energy_j)
                    spent_j[simulated + saving.basis] += energy.used_j * saving.periods / summary.periods

    def total(basis: str, parts: list[ConfidenceInterval]) -> TotalSaving:
        value, margin = sum(part.value for part in parts), math.hypot(*(part.margin for part in parts))
        energy_j = ConfidenceInterval(value, value - margin, value + margin)
        return TotalSaving(
            energy_j,
            None if price_per_kwh is None else energy_j.scaled(price_per_kwh / J_PER_KWH),
            None if co2_g_per_kwh is None else energy_j.scaled(co2_g_per_kwh / 1000 / J_PER_KWH),
            is_determined(energy_j, spent_j[basis]),
        )

    kept = {link: [each.speed[link] for each in summaries if link in each.speed] for link in LINKS}
    return Total(
        len({summary.cell_id for summary in summaries}),
        dict(used_j),
        {basis: total(basis, parts) for basis, parts in saved_j.items()},
        {
            link: fmean([one.mean_share for one in cells], [one.traffic_bits for one in cells])
            for link, cells in kept.items()
            if cells
        },
        len({summary.cell_id for summary in summaries if summary.shares_meter_with}),
    )
