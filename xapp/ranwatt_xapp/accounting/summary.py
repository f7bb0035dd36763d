"""The figures that ``report`` gives for one cell."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ranwatt_common.radio.carrier import Carrier
from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting.estimated import PowerRegressors
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.intervals import ConfidenceInterval, ratio, sliced_ratio
from ranwatt_xapp.accounting.limits import LimitResult, outcomes
from ranwatt_xapp.accounting.measured import MIN_GROUPS, GroupSums
from ranwatt_xapp.accounting.savings import Saving, SavingSums
from ranwatt_xapp.accounting.shared_meters import MeterTrace
from ranwatt_xapp.accounting.users import (
    CountByControl,
    MeanByControl,
    SpeedKept,
    StandingQueue,
    by_control,
    counted,
    observed,
    queueing_delay_ms,
    speed_kept,
    standing_queue,
)
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime


@dataclass(frozen=True, slots=True)
class Energy:
    """A cell's energy use and saving, in either metered or modelled watts."""

    used_j: float
    """The energy used in the periods that have a power reading."""
    joules_per_bit: ConfidenceInterval | None
    savings: list[Saving]
    """The saving measured against uncontrolled blocks, if any, then the estimate for the other periods."""
    measured_in_s: float | None
    """The time until the running trial has enough blocks to measure the saving, or else ``None``."""


@dataclass(frozen=True, slots=True)
class Summary:
    """The figures of one cell, under one kind of meter and with one carrier. ``None`` is unknown."""

    cell_id: str
    origin: Origin
    prbs: int | None
    peak_bps: list[float | None]
    """The carrier's highest rate on the downlink and on the uplink, if the node's Setup implies it."""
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
    """Users' estimated speed under control. This and the other dicts are by link: ``dl`` and ``ul``."""
    delay_ms: dict[str, MeanByControl]
    queueing_delay_ms: dict[str, MeanByControl]
    """The delay that the backlog implies. Some stacks report a backlog but no delay."""
    standing_queue: dict[str, StandingQueue]
    """The queues that did not drain while the cell was controlled."""
    bler: dict[str, MeanByControl]
    ues_lost: CountByControl | None
    late_slots: CountByControl | None
    limits: list[LimitResult]
    """How well each limit of the goal was kept, if that could be judged."""
    shares_meter_with: tuple[str, ...] = ()
    """The cells whose readings show that they share this cell's meter. Its metered saving is unknown."""


def summarise(history: History) -> Summary:
    duration_s, model, carrier = history.duration_s, PowerRegressors.of(history), Carrier.of(history.setup)
    admitted_only = np.array([history[f"{link}_arrivals_admitted_only"] == 1 for link in LINKS])
    carried_bits, offered_bits = (
        np.where(admitted_only, 0.0, rates_bps).sum(0) * duration_s
        for rates_bps in (
            [history.throughput_bps(link) for link in LINKS],
            [history[f"{link}_arrivals_bps"] for link in LINKS],
        )
    )
    served = sliced_ratio(carried_bits, offered_bits)
    # Traffic is not adjusted for load, since that would hide the UEs that control had driven away.
    groups = GroupSums.of(
        history, history.carried_bps, by_control(history), history.under(Regime.UNCONTROLLED)
    )
    traffic = groups.compare(at_equal_load=False)
    against = ratio(traffic.controlled, traffic.uncontrolled) if traffic else None
    cap_w = np.where(history.windows.unchanged(history["power_cap_w"]), history["power_cap_w"], np.nan)
    unspanned_w = np.where(np.isnan(history["power_span_ms"]), history["power_w"], np.nan)

    def means(values: Callable[[str], Array]) -> dict[str, MeanByControl]:
        return {link: seen for link in LINKS if (seen := observed(history, link, values(link)))}

    return Summary(
        cell_id=history.setup.cell_id,
        origin=history.origin,
        prbs=history.setup.prbs,
        peak_bps=[carrier[link].peak_bps if carrier[link].peak_is_known else None for link in LINKS],
        first_unix_ms=int(history["received_unix_ms"].min()),
        last_unix_ms=int(history["received_unix_ms"].max()),
        periods=len(history),
        duration_s=float(duration_s.sum()),
        periods_controlled=int(history.under(Regime.CONTROLLED).sum()),
        periods_on_fallback=int(history.under(Regime.FALLBACK).sum()),
        periods_under_guard=int(history.under(Regime.GUARD).sum()),
        periods_without_power=int(np.isnan(history.power_w).sum()),
        periods_repeating_power=int(np.sum(np.diff(unspanned_w) == 0)),
        periods_capped=int(np.sum(~np.isnan(cap_w + history.power_w))),
        periods_over_cap=int(np.sum(history.power_w > cap_w)),
        metered=_energy(model, history.metered_w, modelled=False),
        modelled=_energy(model, history.modelled_w, modelled=True),
        traffic_served_percent=served and served.scaled(100).clipped(0, 100),
        traffic_against_uncontrolled_percent=against and against.scaled(100),
        arrivals_admitted_only=bool(admitted_only.any()),
        speed={link: kept for link in LINKS if (kept := speed_kept(history, link, by_control(history)))},
        delay_ms=means(lambda link: history[f"{link}_delay_ms"]),
        queueing_delay_ms=means(lambda link: queueing_delay_ms(history, link)),
        standing_queue={
            link: queue for link in LINKS if (queue := standing_queue(history, link, by_control(history)))
        },
        bler=means(lambda link: history[f"{link}_bler"]),
        ues_lost=counted(history, "ues_lost"),
        late_slots=counted(history, "processing_late_slots"),
        limits=outcomes(history),
    )


def without_shared_savings(
    summaries: Sequence[Summary], traces: Sequence[MeterTrace | None]
) -> list[Summary]:
    """Return the summaries, without the metered saving of any cell whose trace matches another cell's."""
    partners: list[set[str]] = [set() for _ in summaries]
    for a, b in itertools.combinations(range(len(summaries)), 2):
        if summaries[a].cell_id != summaries[b].cell_id and (trace := traces[a]) and trace.matches(traces[b]):
            partners[a].add(summaries[b].cell_id)
            partners[b].add(summaries[a].cell_id)
    return [
        replace(each, shares_meter_with=tuple(sorted(cells)), metered=replace(each.metered, savings=[]))
        if cells and each.metered
        else each
        for each, cells in zip(summaries, partners, strict=True)
    ]


def _energy(model: PowerRegressors, power_w: Array, *, modelled: bool) -> Energy | None:
    history = model.history
    energy_j = power_w * history.duration_s
    if not np.nansum(energy_j):
        return None
    every = np.ones(len(history), np.bool_)
    account = SavingSums.of(history, model, power_w, every, every)
    per_bit = sliced_ratio(energy_j, history.carried_bps * history.duration_s)
    return Energy(
        float(np.nansum(energy_j)),
        per_bit and per_bit.clipped(0, np.inf),
        account.savings(modelled=modelled),
        _measured_in_s(history, account.groups),
    )


def _measured_in_s(history: History, sums: GroupSums) -> float | None:
    """Return the seconds until the saving can be measured against uncontrolled periods, if known."""
    groups, lacking = history["trial_group"], MIN_GROUPS - int(sums.complete[:-1].sum())
    if len(sums.groups) < 2 or np.isnan(groups[-1]) or sums.complete.sum() >= MIN_GROUPS:
        return None
    lengths_s = [history.duration_s[groups == group].sum() for group in sums.groups[-MIN_GROUPS:]]
    return float(lacking * max(lengths_s) - lengths_s[-1])
