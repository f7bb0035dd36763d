"""Estimates a link's capacity in each reported period: under the action applied, and without control.

    C = a · f(x) / Σ_k p_k / r_k,        r_k = min(R(MCS cap), R(MCS at CQI_k + δ))

The UEs k have equal traffic, so their rates r_k combine harmonically. R is the carrier's table of rates,
and a is the share of them that the airtime cap leaves. Two terms are fitted to the periods under load: δ is
the offset of link adaptation, and f is the rate reached over the table's. Without control, each CQI is higher
by the TX power given up, times the slope of CQI against TX power that this cell has shown.

If the cell has not declared a link's peak rate, only a period with a full link or a reported airtime can fit
f. Without such a period the capacity is unknown.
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
"""Arrays with a value for each period, in order, under the export's column names. NaN is unknown."""

_LOADED: Final = 0.05
"""Periods that use less of the airtime cap are not fitted: small grants are padded, and get a low MCS."""
_BUSY: Final = 0.5
"""Below this utilisation small grants lower the mean MCS, which then gives only a lower bound on the rate."""
_QUEUED_S: Final = 0.05
"""A backlog that takes longer than this to send shows a full link, and not just a wait for the next grant."""
_OVERLOAD: Final = 1.1
"""Arrivals above this multiple of the throughput show overload. Headers and counter timing explain less."""
_OFFSETS_CQI: Final = np.linspace(-5, 5, 21)  # The range of srsenb's outer loop.
_OFFSET_PERIODS: Final = 2000  # The most periods that δ is fitted to.
_NEWTON_STEPS: Final = 4
_KNOTS: Final = np.linspace(0, 1, 6)  # Where f has knots, in shares of the peak rate.

# The priors' standard deviations.
_OFFSET_STD_CQI: Final = 3.0
_FACTOR_STD: Final = 0.1  # Of each coefficient of log f, except the constant.
_LEAST_NOISE: Final = 0.02  # Of the relative rate in a fully loaded period.
_SLOPE_PRIOR_DB: Final = 3.0  # The carrier's CQI slope weighs as much as one TX power step of this size.


@dataclass(frozen=True, slots=True)
class LinkCapacity:
    """A link's rate in each period if it used all the airtime that its cap allows."""

    link_bps: Array
    mean_bps: Array
    """The mean over the UEs of the rate that each would get alone. Unequal UEs together carry less."""
    weakest_bps: Array
    correction: Array | None
    """Each of the three rates over the table's, on average, or ``None`` if no period had load to fit."""


def columns_of(reports: Iterable[Report]) -> tuple[Columns, Columns]:
    """Return the reports as columns: first the measurements and the radio knobs, then any extra knobs."""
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
    :param more: each extra knob's level in each period.
    """
    carrier = Carrier.of(setup)
    table, declared = carrier[link], dict(setup.uncontrolled.items())
    baseline = {knob: columns.get(f"baseline_{knob}", declared.get(knob, np.nan)) for knob in (*KNOBS, *more)}
    # From here on, an airtime is a share of the PRBs that can carry user data.
    airtime = f"{link}_airtime"
    mcs_cap, airtime_cap = columns[f"{link}_mcs"], table.rate_share(columns[airtime])
    columns = {
        **columns,
        airtime: airtime_cap,
        f"{airtime}_used": columns[f"{airtime}_used"] / table.data_share,
    }
    baseline[airtime] = table.rate_share(baseline[airtime])
    given_up_cqi = np.zeros(len(mcs_cap))
    if link == "dl":
        given_up_cqi = _cqi_per_db(columns, carrier.db_per_cqi) * (
            baseline["tx_power_db"] - columns["tx_power_db"]
        )
    cqis, shares = _ue_groups(link, columns, given_up_cqi)

    granted_bps, seen_bps = _observed_rates_bps(
        table, link, columns, 1 / (shares / table.achievable_bps(cqis, mcs_cap)).sum(0)
    )
    with np.errstate(all="ignore"):
        used = columns[f"{link}_throughput_bps"] / seen_bps
    shown = (used >= _LOADED * airtime_cap) & (used > 0) & ~np.isnan(cqis.sum(0) + mcs_cap)
    # The MCS granted separates link adaptation from the cell's overheads, which the rate alone cannot.
    adapted = shown & ~np.isnan(granted_bps)
    target_bps, periods = (granted_bps, adapted) if adapted.any() else (seen_bps, shown)
    at = np.flatnonzero(periods)[:: 1 + periods.sum() // _OFFSET_PERIODS]
    by_offset = table.achievable_bps(cqis[:, at] + _OFFSETS_CQI[:, None, None], mcs_cap[at])
    table_std = _FACTOR_STD if table.peak_is_known else np.inf
    level_std = _LEAST_NOISE if adapted.any() else table_std
    offset = _best_offset(target_bps[at] * (shares[:, at] / by_offset).sum(1), used[at], level_std)

    def tabled(cqis: Array, mcs_cap: Array | float, offset: float = offset) -> Array:
        rates_bps = table.achievable_bps(np.clip(cqis, 0, MAX_CQI) + offset, mcs_cap)
        return np.array([1 / (shares / rates_bps).sum(0), (shares * rates_bps).sum(0), rates_bps[0]])

    # Any extra knob may change the rate. So may an airtime cap, if it is a shaper's.
    moves = [airtime_cap - baseline[airtime]]
    for knob, levels in more.items():
        move = np.nan_to_num(levels - baseline[knob])
        moves.append(move / (np.abs(move).max(initial=0) or 1))

    def inputs(rate_bps: Array, moved: bool) -> Array:
        hats = (np.interp(rate_bps / table.peak_bps, _KNOTS, knot == _KNOTS) for knot in _KNOTS)
        return np.column_stack([*hats, *(moved * np.nan_to_num(move) for move in moves)])

    as_set = tabled(cqis, mcs_cap)
    level, coefficients = _fit_factor(
        inputs(as_set[0], True)[shown], (seen_bps / as_set[0])[shown], used[shown]
    )

    if not (table.peak_is_known or shown.any()):
        level = np.nan

    def fitted(rates_bps: Array, moved: bool) -> Array:
        return np.asarray(rates_bps * level * np.exp(inputs(rates_bps[0], moved) @ coefficients))

    as_fitted = fitted(as_set, True)
    correction = as_fitted[:, at].sum(1) / tabled(cqis, mcs_cap, 0.0)[:, at].sum(1) if len(at) else None

    def capacity(rates_bps: Array, share: Array | float) -> LinkCapacity:
        link_bps, mean_bps, weakest_bps = rates_bps * share
        no_weakest = np.isnan(columns[f"{link}_cqi_worst"]).all()
        return LinkCapacity(link_bps, mean_bps, np.where(no_weakest, np.nan, weakest_bps), correction)

    without_control = tabled(cqis + given_up_cqi, baseline[f"{link}_mcs"])
    return capacity(as_fitted, airtime_cap), capacity(fitted(without_control, False), baseline[airtime])


def _cqi_per_db(columns: Columns, db_per_cqi: float) -> float:
    """Return the least-squares slope of downlink CQI against TX power, Σ ΔCQI·ΔP / Σ ΔP², with a prior."""
    # The weakest UE's CQI is the last to be clipped at the top, and either end of the scale hides a change.
    cqi = np.where(np.isnan(columns["dl_cqi_worst"]), columns["dl_cqi_mean"], columns["dl_cqi_worst"])
    rises = np.diff(np.where((cqi > 1) & (cqi < MAX_CQI - 0.5), cqi, np.nan))
    steps_db = np.diff(columns["tx_power_db"])
    known = ~np.isnan(rises + steps_db) & ~(np.abs(np.diff(columns["ue_count"])) > 0)
    moment = rises[known] @ steps_db[known] + _SLOPE_PRIOR_DB**2 / db_per_cqi
    return max(float(moment / (steps_db[known] @ steps_db[known] + _SLOPE_PRIOR_DB**2)), 0.0)


def _ue_groups(link: str, columns: Columns, given_up_cqi: Array) -> tuple[Array, Array]:
    """Return each period's CQI and share of the UEs for three groups: the weakest UE, and the rest ± 1 std.

    The groups have the reported mean and variance. A period without a CQI is interpolated from its
    neighbours.
    """
    mean, worst = (
        _interpolate_gaps(columns[f"{link}_cqi_{name}"] + given_up_cqi) - given_up_cqi
        for name in ("mean", "worst")
    )
    variance = np.nan_to_num(_interpolate_gaps(columns[f"{link}_cqi_variance"]))
    ues = columns["ue_count"]
    share = np.where((ues > 1) & (worst < mean), 1 / np.fmax(ues, 1), 0.0)
    worst = np.where(worst < mean, worst, mean)
    others = (mean - share * worst) / (1 - share)
    square = (variance + mean**2 - share * worst**2) / (1 - share)
    deviation = np.sqrt(np.maximum(square - others**2, 0))
    cqis = np.clip([worst, others - deviation, others + deviation], 0, MAX_CQI)
    return cqis, np.array([share, (1 - share) / 2, (1 - share) / 2])


def _interpolate_gaps(values: Array) -> Array:
    known = np.flatnonzero(~np.isnan(values))
    return np.asarray(np.interp(range(len(values)), known, values[known])) if len(known) else values


def _observed_rates_bps(
    table: McsTable, link: str, columns: Columns, tabled_bps: Array
) -> tuple[Array, Array]:
    """Return each period's rate at full airtime: by the MCS granted, and by the best measurement at hand."""
    carried_bps, backlog_bits = columns[f"{link}_throughput_bps"], columns[f"{link}_backlog_bits"]
    behind = np.where(
        np.isnan(backlog_bits),
        columns[f"{link}_arrivals_bps"] > _OVERLOAD * carried_bps,
        backlog_bits > _QUEUED_S * carried_bps,
    )
    # A queue at both ends of a period may be two downloads, so the periods around it must have one too.
    full = sliding_window_view(np.pad(behind, (2, 1)), 4).all(1)
    # Retransmissions enter the mean MCS with codes above any cap.
    granted_bps = table.rate_bps(np.minimum(columns[f"{link}_mcs_used"], columns[f"{link}_mcs"]))
    with np.errstate(all="ignore"):
        least_bps = carried_bps / columns[f"{link}_airtime"]
        by_airtime_bps = carried_bps / columns[f"{link}_airtime_used"]
    granted_bps = np.where(least_bps < _BUSY * granted_bps, np.maximum(granted_bps, tabled_bps), granted_bps)
    by_mcs_bps = np.maximum(granted_bps * (1 - np.nan_to_num(columns[f"{link}_bler"])), least_bps)
    if not table.peak_is_known:  # An MCS then gives no rate in bit/s.
        by_mcs_bps = np.full_like(by_mcs_bps, np.nan)
    seen_bps = np.where(np.isfinite(by_airtime_bps), by_airtime_bps, np.where(full, least_bps, by_mcs_bps))
    return granted_bps, seen_bps


def _best_offset(ratios: Array, used: Array, level_std: float) -> float:
    """Return the most probable CQI offset δ. ``ratios`` has a row of measured over table rates for each δ."""
    if not len(used):
        return 0.0
    level = ratios @ used / used.sum()
    variance = (ratios / level[:, None] - 1) ** 2 @ used / len(used) + _LEAST_NOISE**2
    # The table's error is the same in all periods of one CQI, so at most 15 periods are independent.
    cost = (
        min(len(used), MAX_CQI) * np.log(variance)
        + (np.log(level) / level_std) ** 2
        + (_OFFSETS_CQI / _OFFSET_STD_CQI) ** 2
    )
    return float(_OFFSETS_CQI[cost.argmin()])


def _fit_factor(inputs: Array, ratios: Array, used: Array) -> tuple[float, Array]:
    """Fit the factor f = c·exp(x·β) by Newton's method on a Poisson likelihood with a ridge; return c and β.

    Each period is weighted by its airtime, which makes c the bits carried over those that the table expects.
    """
    if not len(used):
        return 1.0, np.zeros(inputs.shape[1])
    slopes = np.zeros(inputs.shape[1])
    for _ in range(_NEWTON_STEPS):
        expected = np.exp(inputs @ slopes) * used
        expected *= used.sum() / expected.sum()
        errors = ratios * used / np.average(ratios, weights=used) - expected
        ridge = (np.mean(errors**2 / used) + _LEAST_NOISE**2) / _FACTOR_STD**2
        centred = inputs - np.average(inputs, 0, expected)
        curvature = centred.T * expected @ centred + ridge * np.eye(len(slopes))
        slopes += np.linalg.solve(curvature, errors @ centred - ridge * slopes)
    return float(ratios @ used / (np.exp(inputs @ slopes) @ used)), slopes
