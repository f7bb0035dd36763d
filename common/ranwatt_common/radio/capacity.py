"""What a link could have carried in each period: as it was set, and without control.

    C = a · f(x) / Σ_k p_k / r_k,        r_k = min(R(MCS cap), R(MCS at CQI_k + δ))

The UEs k have equal traffic, so their rates r_k combine harmonically. R is the LTE table scaled to the cell's
peak, and a is the airtime cap. What the stack showed under load overrules the table: δ is the offset of its
link adaptation, and f is the rate that it reached over the table's. Without control, each CQI is higher by
the TX power given up, at the slope that this cell's CQI has shown.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Final, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ranwatt_common.actions import KNOBS
from ranwatt_common.measurements import MEASUREMENTS
from ranwatt_common.messages import MAX_CQI, Report, Setup
from ranwatt_common.radio.carrier import Carrier, McsTable

Array: TypeAlias = NDArray[np.float64]
Columns: TypeAlias = Mapping[str, Array]
"""A value for each period, in order, under the export's names. NaN is unknown."""

_LOADED: Final = 0.05
"""With less airtime in use, the grants are small ones, for which a scheduler lowers the MCS and pads."""
_BUSY: Final = 0.5
"""With less, small grants still pull the mean MCS down, so it can show only that the table is too low."""
_QUEUED_S: Final = 0.05
"""A queue this long is no mere wait for the next grant."""
_OVERLOAD: Final = 1.1
"""Arrivals exceed throughput by less through headers and the timing of counters."""
_OFFSETS_CQI: Final = np.linspace(-5, 5, 21)  # The range of srsenb's outer loop.
_OFFSET_PERIODS: Final = 2000  # Enough for one number.
_NEWTON_STEPS: Final = 4
_KNOTS: Final = np.linspace(0, 1, 6)  # Of f, over the table's rate as a share of the peak.

# Standard deviations of what is believed before any period is seen.
_OFFSET_STD_CQI: Final = 3.0
_DEPARTURE_STD: Final = 0.1  # Of each part of f, but its constant.
_LEAST_SCATTER: Final = 0.02  # Of a full period's rate.
_SLOPE_PRIOR_DB: Final = 3.0  # The table's slope counts as much as one step of this size.


@dataclass(frozen=True, slots=True)
class LinkCapacity:
    """A link's rate in each period, with all the airtime that its cap allows."""

    link_bps: Array
    mean_bps: Array
    """For one UE alone, as the mean over the UEs. Where they differ it is more than they carry together."""
    weakest_bps: Array


def columns_of(reports: Iterable[Report]) -> tuple[Columns, Columns]:
    """Return the Reports' numbers and five knobs, and apart from them the levels of any further knobs."""
    reports = list(reports)
    columns = {
        each.column: np.array([each.read(report) for report in reports], np.float64)
        for each in MEASUREMENTS
        if each.kind is not str
    }
    actions = [dict(report.applied.items()) if report.applied else {} for report in reports]
    levels = {
        knob: np.array([action.get(knob) for action in actions], np.float64)
        for knob in set(KNOBS).union(*actions)
    }
    return columns | {knob: levels.pop(knob) for knob in KNOBS}, levels


def capacities(setup: Setup, link: str, columns: Columns, more: Columns) -> tuple[LinkCapacity, LinkCapacity]:
    """Return a link's capacity under the actions applied, and under the baseline.

    :param columns: may give each period's own baseline, as ``baseline_`` and a knob's name. Otherwise the
        baseline is that of ``setup``.
    :param more: the levels of the knobs beyond the five.
    """
    carrier = Carrier.of(setup)
    table, declared = carrier[link], dict(setup.uncontrolled.items())
    baseline = {knob: columns.get(f"baseline_{knob}", declared.get(knob, np.nan)) for knob in (*KNOBS, *more)}
    mcs_cap, airtime_cap = columns[f"{link}_mcs"], columns[f"{link}_airtime"]
    given_up_cqi = np.zeros(len(mcs_cap))
    if link == "dl":
        given_up_cqi = _cqi_per_db(columns, carrier.db_per_cqi) * (
            baseline["tx_power_db"] - columns["tx_power_db"]
        )
    cqis, shares = _ues(link, columns, given_up_cqi)

    granted_bps, seen_bps = _shown_bps(
        table, link, columns, 1 / (shares / table.achievable_bps(cqis, mcs_cap)).sum(0)
    )
    with np.errstate(all="ignore"):
        used = columns[f"{link}_throughput_bps"] / seen_bps
    shown = (used >= _LOADED * airtime_cap) & (used > 0) & ~np.isnan(cqis.sum(0) + mcs_cap)
    # The MCS granted tells the link adaptation from the cell's overheads, which a rate alone cannot.
    adapted = shown & ~np.isnan(granted_bps)
    target_bps, periods = (granted_bps, adapted) if adapted.any() else (seen_bps, shown)
    at = np.flatnonzero(periods)[:: 1 + periods.sum() // _OFFSET_PERIODS]
    by_offset = table.achievable_bps(cqis[:, at] + _OFFSETS_CQI[:, None, None], mcs_cap[at])
    level_std = _LEAST_SCATTER if adapted.any() else _DEPARTURE_STD
    offset = _best_offset(target_bps[at] * (shares[:, at] / by_offset).sum(1), used[at], level_std)

    def tabled(cqis: Array, mcs_cap: Array | float) -> Array:
        rates_bps = table.achievable_bps(np.clip(cqis, 0, MAX_CQI) + offset, mcs_cap)
        return np.array([1 / (shares / rates_bps).sum(0), (shares * rates_bps).sum(0), rates_bps[0]])

    # Any further knob may change the rate. So may an airtime cap, if it is a shaper's.
    moves = [airtime_cap - baseline[f"{link}_airtime"]]
    for knob, levels in more.items():
        move = np.nan_to_num(levels - baseline[knob])
        moves.append(move / (np.abs(move).max(initial=0) or 1))

    def inputs(rate_bps: Array, moved: bool) -> Array:
        hats = (np.interp(rate_bps / table.peak_bps, _KNOTS, knot == _KNOTS) for knot in _KNOTS)
        return np.column_stack([*hats, *(moved * np.nan_to_num(move) for move in moves)])

    as_set = tabled(cqis, mcs_cap)
    level, departures = _fit_factor(
        inputs(as_set[0], True)[shown], (seen_bps / as_set[0])[shown], used[shown]
    )

    def capacity(rates_bps: Array, airtime: Array | float, moved: bool) -> LinkCapacity:
        link_bps, mean_bps, weakest_bps = (
            rates_bps * airtime * level * np.exp(inputs(rates_bps[0], moved) @ departures)
        )
        return LinkCapacity(
            link_bps, mean_bps, np.where(np.isnan(columns[f"{link}_cqi_worst"]).all(), np.nan, weakest_bps)
        )

    without_control = tabled(cqis + given_up_cqi, baseline[f"{link}_mcs"])
    return capacity(as_set, airtime_cap, True), capacity(without_control, baseline[f"{link}_airtime"], False)


def _cqi_per_db(columns: Columns, db_per_cqi: float) -> float:
    """Return Σ ΔCQI·ΔP / Σ ΔP² over the steps of TX power P. It is low in a cell limited by interference."""
    # The weakest UE's CQI is the last to be clipped at the top, and either end of the scale hides a change.
    cqi = np.where(np.isnan(columns["dl_cqi_worst"]), columns["dl_cqi_mean"], columns["dl_cqi_worst"])
    rises = np.diff(np.where((cqi > 1) & (cqi < MAX_CQI - 0.5), cqi, np.nan))
    steps_db = np.diff(columns["tx_power_db"])
    known = ~np.isnan(rises + steps_db) & ~(np.abs(np.diff(columns["ue_count"])) > 0)
    moment = rises[known] @ steps_db[known] + _SLOPE_PRIOR_DB**2 / db_per_cqi
    return max(float(moment / (steps_db[known] @ steps_db[known] + _SLOPE_PRIOR_DB**2)), 0.0)


def _ues(link: str, columns: Columns, given_up_cqi: Array) -> tuple[Array, Array]:
    """Return three CQIs for each period and their shares: the weakest UE, and the others' mean ± deviation.

    They have the mean and the variance reported. An idle link may have no CQI, and keeps its neighbours'.
    """
    mean, worst = (
        _filled(columns[f"{link}_cqi_{name}"] + given_up_cqi) - given_up_cqi for name in ("mean", "worst")
    )
    variance = np.nan_to_num(_filled(columns[f"{link}_cqi_variance"]))
    ues = columns["ue_count"]
    share = np.where((ues > 1) & (worst < mean), 1 / np.fmax(ues, 1), 0.0)
    worst = np.where(worst < mean, worst, mean)
    others = (mean - share * worst) / (1 - share)
    square = (variance + mean**2 - share * worst**2) / (1 - share)
    deviation = np.sqrt(np.maximum(square - others**2, 0))
    cqis = np.clip([worst, others - deviation, others + deviation], 0, MAX_CQI)
    return cqis, np.array([share, (1 - share) / 2, (1 - share) / 2])


def _filled(values: Array) -> Array:
    known = np.flatnonzero(~np.isnan(values))
    return np.asarray(np.interp(range(len(values)), known, values[known])) if len(known) else values


def _shown_bps(table: McsTable, link: str, columns: Columns, tabled_bps: Array) -> tuple[Array, Array]:
    """Return the rate of the MCS granted, and the best evidence of the rate reached, both at full airtime."""
    carried_bps, backlog_bits = columns[f"{link}_throughput_bps"], columns[f"{link}_backlog_bits"]
    behind = np.where(
        np.isnan(backlog_bits),
        columns[f"{link}_arrivals_bps"] > _OVERLOAD * carried_bps,
        backlog_bits > _QUEUED_S * carried_bps,
    )
    # A queue at both ends of a period may be two downloads. It takes its neighbours too to show a full link.
    full = sliding_window_view(np.pad(behind, (2, 1)), 4).all(1)
    # Retransmissions enter the mean MCS with codes above any cap.
    granted_bps = table.rate_bps(np.minimum(columns[f"{link}_mcs_used"], columns[f"{link}_mcs"]))
    with np.errstate(all="ignore"):
        least_bps = carried_bps / columns[f"{link}_airtime"]
        by_airtime_bps = carried_bps / columns[f"{link}_airtime_used"]
    granted_bps = np.where(least_bps < _BUSY * granted_bps, np.maximum(granted_bps, tabled_bps), granted_bps)
    by_mcs_bps = np.maximum(granted_bps * (1 - np.nan_to_num(columns[f"{link}_bler"])), least_bps)
    seen_bps = np.where(np.isfinite(by_airtime_bps), by_airtime_bps, np.where(full, least_bps, by_mcs_bps))
    return granted_bps, seen_bps


def _best_offset(ratios: Array, used: Array, level_std: float) -> float:
    """Return the likeliest δ, given for each a row of rates over the table's, which should average 1."""
    if not len(used):
        return 0.0
    level = ratios @ used / used.sum()
    variance = (ratios / level[:, None] - 1) ** 2 @ used / len(used) + _LEAST_SCATTER**2
    # The table errs alike in all periods of one CQI, so they are no more independent than there are CQIs.
    cost = (
        min(len(used), MAX_CQI) * np.log(variance)
        + (np.log(level) / level_std) ** 2
        + (_OFFSETS_CQI / _OFFSET_STD_CQI) ** 2
    )
    return float(_OFFSETS_CQI[cost.argmin()])


def _fit_factor(inputs: Array, ratios: Array, used: Array) -> tuple[float, Array]:
    """Return c and β of f = c·exp(x·β), by Newton's method on a Poisson likelihood with a ridge.

    Each period counts by its airtime, which makes c the bits carried over those that the table expects.
    """
    if not len(used):
        return 1.0, np.zeros(inputs.shape[1])
    slopes = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        expected = np.exp(inputs @ slopes) * used
        expected *= used.sum() / expected.sum()
        errors = ratios * used / np.average(ratios, weights=used) - expected
        ridge = (np.mean(errors**2 / used) + _LEAST_SCATTER**2) / _DEPARTURE_STD**2
        centred = inputs - np.average(inputs, 0, expected)
        curvature = centred.T * expected @ centred + ridge * np.eye(len(slopes))
        slopes += np.linalg.solve(curvature, errors @ centred - ridge * slopes)
    return float(ratios @ used / (np.exp(inputs @ slopes) @ used)), slopes
