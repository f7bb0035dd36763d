"""The figures of one cell, under one kind of meter."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from ranwatt_common.origin import Origin
from ranwatt_xapp.accounting.estimated import estimate_saving_w
from ranwatt_xapp.accounting.history import LINKS, History
from ranwatt_xapp.accounting.intervals import Interval, ratio, sliced_ratio
from ranwatt_xapp.accounting.measured import compare
from ranwatt_xapp.policy.numerics import Array
from ranwatt_xapp.store.records import Regime


@dataclass(frozen=True, slots=True)
class Saving:
    """The energy that controlled periods saved."""

    basis: Literal["measured", "estimate", "modelled"]
    """A saving in modelled watts is ``modelled``, even where blocks ran uncontrolled."""
    against: Literal["random uncontrolled blocks", "a fit of the cell's power"]
    periods: int
    energy_j: Interval
    percent: Interval | None
    """Of what those periods would have used."""


@dataclass(frozen=True, slots=True)
class Energy:
    """Either the energy that a meter measured, or that which the node modelled."""

    used_j: float
    """Over the periods that have a reading."""
    joules_per_bit: Interval | None
    savings: list[Saving]
    """The periods that had uncontrolled blocks among them, then the other controlled periods."""


@dataclass(frozen=True, slots=True)
class Summary:
    """``None`` is unknown."""

    cell_id: str
    origin: Origin
    first_unix_ms: int
    last_unix_ms: int
    periods: int
    duration_s: float
    periods_controlled: int
    periods_on_fallback: int
    periods_under_guard: int
    """Neither these nor those on the fallback count as controlled, or as uncontrolled."""
    periods_without_power: int
    periods_repeating_power: int
    """Those whose reading says nothing of its span, and is exactly the one before."""
    periods_capped: int
    """Those that had a cap, and a reading to hold against it."""
    periods_over_cap: int
    metered: Energy | None
    modelled: Energy | None
    traffic_served_percent: Interval | None
    """Of the traffic that arrived."""
    traffic_against_uncontrolled_percent: Interval | None
    """Of what the uncontrolled blocks carried."""
    arrivals_admitted_only: bool
    """The node did not count what a full queue dropped, so less may have been served than it seems."""


def summarise(history: History) -> Summary:
    duration_s = history.duration_s
    served = sliced_ratio(history.carried_bps * duration_s, history.offered_bps * duration_s)
    # Not at equal load: UEs that control had driven away would take their arrivals with them.
    # The guard steps in when control has done harm, so what is lost under it is control's doing.
    by_control = history.under(Regime.CONTROLLED) | history.under(Regime.GUARD)
    traffic = compare(history, history.carried_bps, by_control, at_equal_load=False)
    against = ratio(traffic.controlled, traffic.uncontrolled) if traffic else None
    cap_w = np.where(history.coverage.unchanged(history["power_cap_w"]), history["power_cap_w"], np.nan)
    unspanned_w = np.where(np.isnan(history["power_span_ms"]), history["power_w"], np.nan)
    return Summary(
        cell_id=history.setup.cell_id,
        origin=history.origin,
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
        metered=_energy(history, history.metered_w, modelled=False),
        modelled=_energy(history, history.modelled_w, modelled=True),
        traffic_served_percent=served and served.scaled(100).clipped(0, 100),
        traffic_against_uncontrolled_percent=against and against.scaled(100),
        arrivals_admitted_only=any(history[f"{link}_arrivals_admitted_only"].any() for link in LINKS),
    )


def _energy(history: History, power_w: Array, *, modelled: bool) -> Energy | None:
    energy_j = power_w * history.duration_s
    if not np.nansum(energy_j):
        return None
    measured = _measured_saving(history, power_w, modelled)
    controlled = history.under(Regime.CONTROLLED)
    rest = controlled & np.isnan(history["trial_group"]) if measured else controlled
    estimated = _estimated_saving(history, power_w, rest, modelled) if rest.any() else None
    per_bit = sliced_ratio(energy_j, history.carried_bps * history.duration_s)
    savings = [saving for saving in (measured, estimated) if saving]
    return Energy(float(np.nansum(energy_j)), per_bit and per_bit.clipped(0, np.inf), savings)


def _measured_saving(history: History, power_w: Array, modelled: bool) -> Saving | None:
    one_sided_w = np.where(history.coverage.unchanged(history["regime"]), power_w, np.nan)
    energy = compare(history, one_sided_w, history.under(Regime.CONTROLLED), at_equal_load=True)
    if energy is None:
        return None
    saved_j = energy.uncontrolled - energy.controlled
    saved_w, share = ratio(saved_j, energy.duration_s), ratio(saved_j, energy.uncontrolled)
    assert saved_w is not None
    return Saving(
        "modelled" if modelled else "measured",
        "random uncontrolled blocks",
        energy.periods,
        saved_w.scaled(float(energy.duration_s.sum())),
        share and share.scaled(100),
    )


def _estimated_saving(
    history: History, power_w: Array, periods: NDArray[np.bool_], modelled: bool
) -> Saving | None:
    saved_w = estimate_saving_w(history, power_w, periods)
    if saved_w is None:
        return None
    read = periods & ~np.isnan(power_w)
    uncontrolled_w = float(np.average(power_w[read], weights=history.duration_s[read])) + saved_w.value
    return Saving(
        "modelled" if modelled else "estimate",
        "a fit of the cell's power",
        int(periods.sum()),
        saved_w.scaled(float(history.duration_s[periods].sum())),
        saved_w.scaled(100 / uncontrolled_w) if uncontrolled_w > 0 else None,
    )
