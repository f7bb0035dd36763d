"""The total of all sites in a report."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ranwatt_common.page import J_PER_KWH
from ranwatt_xapp.accounting.history import LINKS
from ranwatt_xapp.accounting.intervals import ConfidenceInterval
from ranwatt_xapp.accounting.savings import is_determined
from ranwatt_xapp.accounting.summary import Summary


@dataclass(frozen=True, slots=True)
class TotalSaving:
    """The energy that all sites saved. ``money`` and ``co2_kg`` need the user's own factors per kWh."""

    energy_j: ConfidenceInterval
    money: ConfidenceInterval | None
    co2_kg: ConfidenceInterval | None
    determined: bool
    """Whether the interval is narrow enough for the saving to be stated."""


@dataclass(frozen=True, slots=True)
class Total:
    """The figures of all sites together. Metered, simulated and modelled watts are kept apart."""

    sites: int
    cells: int
    used_j: dict[str, float]
    """The energy used, by kind of watts, such as ``metered`` or ``modelled``."""
    savings: dict[str, TotalSaving]
    """The savings by basis, such as ``estimate``. A simulated site's basis begins with ``simulated``."""
    speed_share: dict[str, float]
    """By link, the share of their speed that users kept: a mean over the sites, weighted by traffic."""
    shared_meter_cells: int
    """The number of cells that share a meter with another site. Their metered savings are left out."""
    sites_with_unknown_saving: int
    """The number of controlled sites of which some or all of the saving is unknown, and not in the total."""


def add_up(summaries: Sequence[Summary], price_per_kwh: float | None, co2_g_per_kwh: float | None) -> Total:
    """Return the total of the sites' summaries. Its intervals assume that their errors are independent."""
    used_j: defaultdict[str, float] = defaultdict(float)
    spent_j: defaultdict[str, float] = defaultdict(float)  # Used in the periods behind each saving.
    saved_j: defaultdict[str, list[ConfidenceInterval]] = defaultdict(list)
    counted: set[str] = set()  # Of the sites on one meter, only the one that ran longest counts its energy.
    for summary in sorted(summaries, key=lambda each: -each.duration_s):
        metered = summary.metered if counted.isdisjoint(summary.shares_meter_with) else None
        counted |= summary.cell_ids
        simulated = "simulated " * summary.origin.simulated
        kinds = {simulated.strip() or "metered": metered, f"{simulated}modelled": summary.modelled}
        for kind, energy in kinds.items():
            if energy:
                used_j[kind] += energy.used_j
                for saving in energy.savings:
                    saved_j[simulated + saving.basis].append(saving.energy_j)
                    spent_j[simulated + saving.basis] += energy.used_j * saving.periods / summary.periods

    def total(basis: str, parts: list[ConfidenceInterval]) -> TotalSaving:
        energy_j = ConfidenceInterval.sum(parts)
        return TotalSaving(
            energy_j,
            None if price_per_kwh is None else energy_j.scaled(price_per_kwh / J_PER_KWH),
            None if co2_g_per_kwh is None else energy_j.scaled(co2_g_per_kwh / 1000 / J_PER_KWH),
            is_determined(energy_j, spent_j[basis]),
        )

    kept = {link: [each.speed[link] for each in summaries if link in each.speed] for link in LINKS}
    return Total(
        _count_sites(summaries),
        len({cell_id for summary in summaries for cell_id in summary.cell_ids}),
        dict(used_j),
        {basis: total(basis, parts) for basis, parts in saved_j.items()},
        {
            link: fmean([one.mean_share for one in sites], [one.traffic_bits for one in sites])
            for link, sites in kept.items()
            if sites
        },
        len({cell_id for each in summaries if each.shares_meter_with for cell_id in each.cell_ids}),
        _count_sites(each for each in summaries if each.saving_is_incomplete),
    )


def _count_sites(summaries: Iterable[Summary]) -> int:
    return len({(summary.site_id, summary.name) for summary in summaries})
