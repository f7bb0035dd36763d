"""The figures that ``report`` gives for one site, and for each of its cells."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ranwatt_common.radio.carrier import is_nr
from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting.analysis import Analysis
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.intervals import ConfidenceInterval, ratio, sliced_ratio
from ranwatt_xapp.accounting.limits import LimitResult, outcomes
from ranwatt_xapp.accounting.measured import MIN_GROUPS, GroupSums
from ranwatt_xapp.accounting.regressors import PowerRegressors
from ranwatt_xapp.accounting.savings import Saving, SavingSums
from ranwatt_xapp.accounting.shared_meters import MeterTrace
from ranwatt_xapp.accounting.site import SiteHistory
from ranwatt_xapp.accounting.sleep import Sleep
from ranwatt_xapp.accounting.speeds import SpeedKept
from ranwatt_xapp.accounting.users import (
    CountByControl,
    MeanByControl,
    StandingQueue,
    counted,
    observed,
    queueing_delay_ms,
    standing_queue,
)
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime


@dataclass(frozen=True, slots=True)
class Energy:
    """A site's energy use and saving, in either metered or modelled watts."""

    used_j: float
    """The energy used in the periods that have a power reading."""
    joules_per_bit: ConfidenceInterval | None
    savings: list[Saving]
    """The saving measured against uncontrolled blocks, if any, then the estimate for the other periods."""
    saving_is_complete: bool
    """Whether ``savings`` covers the controlled periods. If not, the saving of some or all is unknown."""
    measured_in_s: float | None
    """The time until the running trial has enough blocks to measure the saving, or else ``None``."""


@dataclass(frozen=True, slots=True)
class CellSummary:
    """The figures that are a cell's own, and not its site's. Each dict is by link. ``None`` is unknown."""

    cell_id: str
    covered_by: str | None
    radio: Literal["LTE", "NR"]
    prbs: int | None
    peak_bps: list[float | None]
    """The carrier's highest rate on the downlink and on the uplink, if the node's Setup implies it."""
    periods: int
    sleep: Sleep | None
    delay_ms: dict[str, MeanByControl]
    queueing_delay_ms: dict[str, MeanByControl]
    """The delay that the backlog implies. Some stacks report a backlog but no delay."""
    standing_queue: dict[str, StandingQueue]
    """The queues that did not drain while the cell was controlled."""
    bler: dict[str, MeanByControl]
    ues_lost: CountByControl | None
    late_slots: CountByControl | None


@dataclass(frozen=True, slots=True)
class Summary:
    """The figures of one site, under one kind of meter and with one set of carriers. ``None`` is unknown."""

    site_id: str | None
    """The site's name, or ``None`` for a cell that names no site."""
    cells: list[CellSummary]
    origin: Origin
    first_unix_ms: int
    last_unix_ms: int
    periods: int
    duration_s: float
    periods_controlled: int
    periods_on_fallback: int
    periods_under_guard: int
    """Periods in which the node's guard chose the action. They count on neither side of the saving."""
    periods_without_power: int
    periods_repeating_power: int
    """Periods whose power reading equals the previous one, and does not state its averaging window."""
    periods_capped: int
    """Periods that had both a power cap and a reading to compare with it."""
    periods_over_cap: int
    metered: Energy | None
    modelled: Energy | None
    traffic_served_percent: ConfidenceInterval | None
    """Throughput over offered traffic, on the links that count dropped traffic too."""
    traffic_against_uncontrolled_percent: ConfidenceInterval | None
    """Throughput under control, as a percentage of that in the uncontrolled blocks."""
    arrivals_admitted_only: bool
    """Whether a link counted only the traffic that it admitted, so that its share served is unknown."""
    speed: dict[str, SpeedKept]
    """Users' estimated speed under control, by link: ``dl`` and ``ul``."""
    limits: list[LimitResult]
    """How well each limit of the goal was kept, if that could be judged."""
    shares_meter_with: tuple[str, ...] = ()
    """The cells of other sites whose readings show this site's meter. The metered saving is then unknown."""

    @property
    def cell_ids(self) -> set[str]:
        return {cell.cell_id for cell in self.cells}

    @property
    def saving_is_incomplete(self) -> bool:
        """Whether the site was controlled, and some or all of what that saved is unknown."""
        energies = [each for each in (self.metered, self.modelled) if each]
        return bool(self.periods_controlled) and not (
            energies and all(e.saving_is_complete for e in energies)
        )

    @property
    def name(self) -> str:
        return self.site_id or self.cells[0].cell_id


def summarise(analysis: Analysis) -> Summary:
    site, speeds, model = analysis.site, analysis.speeds, analysis.model
    duration_s = site.duration_s
    carried_bits, offered_bits = (
        site.total(lambda cell: _fully_counted_bps(cell, History.throughput_bps)) * duration_s,
        site.total(lambda cell: _fully_counted_bps(cell, History.arrivals_bps)) * duration_s,
    )
    served = sliced_ratio(carried_bits, offered_bits)
    # Traffic is not adjusted for load, since that would hide the UEs that control had driven away.
    groups = GroupSums.of(site, site.carried_bps, site.by_control, site.under(Regime.UNCONTROLLED))
    traffic = groups.compare(at_equal_load=False)
    against = ratio(traffic.controlled, traffic.uncontrolled) if traffic else None
    cap_w = np.where(site.windows.unchanged(site["power_cap_w"]), site["power_cap_w"], np.nan)
    unspanned_w = np.where(np.isnan(site["power_span_ms"]), site["power_w"], np.nan)
    histories = [each.history for each in site.members]
    return Summary(
        site_id=site.site_id,
        cells=list(map(_summarise_cell, histories)),
        origin=site.origin,
        first_unix_ms=int(site["received_unix_ms"].min()),
        last_unix_ms=int(site["received_unix_ms"].max()),
        periods=len(site),
        duration_s=float(duration_s.sum()),
        periods_controlled=int(site.under(Regime.CONTROLLED).sum()),
        periods_on_fallback=int(site.under(Regime.FALLBACK).sum()),
        periods_under_guard=int(site.under(Regime.GUARD).sum()),
        periods_without_power=int(np.isnan(site.power_w).sum()),
        periods_repeating_power=int(np.sum(np.diff(unspanned_w) == 0)),
        periods_capped=int(np.sum(~np.isnan(cap_w + site.power_w))),
        periods_over_cap=int(np.sum(site.power_w > cap_w)),
        metered=_energy(model, site.metered_w, modelled=False),
        modelled=_energy(model, site.modelled_w, modelled=True),
        traffic_served_percent=served and served.scaled(100).clipped(0, 100),
        traffic_against_uncontrolled_percent=against and against.scaled(100),
        arrivals_admitted_only=any(each.admitted_only(link).any() for each in histories for link in LINKS),
        speed={link: kept for link in LINKS if (kept := speeds[link].kept(duration_s, site.by_control))},
        limits=outcomes(analysis.handover, speeds),
    )


def _summarise_cell(history: History) -> CellSummary:
    setup, carrier = history.setup, history.carrier

    def means(values: Callable[[str], Array]) -> dict[str, MeanByControl]:
        return {link: seen for link in LINKS if (seen := observed(history, link, values(link)))}

    return CellSummary(
        cell_id=setup.cell_id,
        covered_by=setup.covered_by,
        radio="NR" if is_nr(setup) else "LTE",
        prbs=setup.prbs,
        peak_bps=[carrier[link].peak_bps if carrier[link].peak_is_known else None for link in LINKS],
        periods=len(history),
        sleep=Sleep.of(history),
        delay_ms=means(lambda link: history[f"{link}_delay_ms"]),
        queueing_delay_ms=means(lambda link: queueing_delay_ms(history, link)),
        standing_queue={
            link: queue for link in LINKS if (queue := standing_queue(history, link, history.by_control))
        },
        bler=means(lambda link: history[f"{link}_bler"]),
        ues_lost=counted(history, "ues_lost"),
        late_slots=counted(history, "processing_late_slots"),
    )


def _fully_counted_bps(history: History, rate_bps: Callable[[History, str], Array]) -> Array:
    """Return the sum of a rate over a cell's links that count dropped traffic too."""
    return np.add(*(np.where(history.admitted_only(link), 0.0, rate_bps(history, link)) for link in LINKS))


def without_shared_savings(
    summaries: Sequence[Summary], traces: Sequence[MeterTrace | None]
) -> list[Summary]:
    """Return the summaries, without the metered saving of any site whose trace matches another site's."""
    partners: list[set[str]] = [set() for _ in summaries]
    for a, b in itertools.combinations(range(len(summaries)), 2):
        one, other = summaries[a].cell_ids, summaries[b].cell_ids
        if one.isdisjoint(other) and (trace := traces[a]) and trace.matches(traces[b]):
            partners[a] |= other
            partners[b] |= one
    return [
        replace(
            each,
            shares_meter_with=tuple(sorted(cells)),
            metered=replace(each.metered, savings=[], saving_is_complete=False),
        )
        if cells and each.metered
        else each
        for each, cells in zip(summaries, partners, strict=True)
    ]


def _energy(model: PowerRegressors, power_w: Array, *, modelled: bool) -> Energy | None:
    site = model.site
    energy_j = power_w * site.duration_s
    if not np.nansum(energy_j):
        return None
    every = np.ones(len(site), np.bool_)
    account = SavingSums.of(model, power_w, every, every)
    per_bit = sliced_ratio(energy_j, site.carried_bps * site.duration_s)
    savings = account.savings(modelled=modelled)
    return Energy(
        float(np.nansum(energy_j)),
        per_bit and per_bit.clipped(0, np.inf),
        savings,
        account.is_covered_by(savings),
        _measured_in_s(site, account.groups),
    )


def _measured_in_s(site: SiteHistory, sums: GroupSums) -> float | None:
    """Return the seconds until the saving can be measured against uncontrolled periods, if known."""
    groups, lacking = site["trial_group"], MIN_GROUPS - int(sums.complete[:-1].sum())
    if len(sums.groups) < 2 or np.isnan(groups[-1]) or sums.complete.sum() >= MIN_GROUPS:
        return None
    lengths_s = [site.duration_s[groups == group].sum() for group in sums.groups[-MIN_GROUPS:]]
    return float(lacking * max(lengths_s) - lengths_s[-1])
