"""Turns a report's figures into lines of text, for both the terminal and the HTML page."""

import math
from datetime import UTC, datetime, timedelta
from typing import Final

from ranwatt_common.page import J_PER_KWH, PageTable, decimals
from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting.intervals import ConfidenceInterval
from ranwatt_xapp.accounting.limits import LimitResult
from ranwatt_xapp.accounting.measured import MIN_GROUPS
from ranwatt_xapp.accounting.phrases import describe_miss, describe_shared_meter, describe_speed
from ranwatt_xapp.accounting.sleep import Sleep
from ranwatt_xapp.accounting.summary import CellSummary, Energy, Summary
from ranwatt_xapp.accounting.total import Total
from ranwatt_xapp.accounting.users import CountByControl, MeanByControl
from ranwatt_xapp.defaults import BLOCK_PERIODS

_UNDETERMINED: Final = "unknown: the readings so far allow both a large saving and a large loss"
_WHY_ASLEEP: Final = {"load": "for low load", "hours": "in its hours of sleep", "order": "by an order"}


def tables(summary: Summary) -> list[PageTable]:
    """Return a site's figures, and then each cell's own. A cell that is alone shares its site's table."""
    if len(summary.cells) == 1:
        [cell] = summary.cells
        title = f"Site {summary.site_id}, cell {cell.cell_id}" if summary.site_id else cell.cell_id
        return [PageTable(title, "", (), describe(summary) + describe_cell(cell, summary.periods))]
    own = (
        PageTable(f"Cell {cell.cell_id}", "", (), describe_cell(cell, summary.periods))
        for cell in summary.cells
    )
    return [PageTable(f"Site {summary.site_id}, {len(summary.cells)} cells", "", (), describe(summary)), *own]


def describe(summary: Summary) -> list[tuple[str, str]]:
    """Return a site's figures as pairs of a label and a text. Brackets hold 95 % confidence intervals."""
    first, last = (
        datetime.fromtimestamp(ms / 1000, UTC) for ms in (summary.first_unix_ms, summary.last_unix_ms)
    )
    duration = timedelta(seconds=round(summary.duration_s))
    speed = {link: (kept.mean_share, kept.weakest_share) for link, kept in summary.speed.items()}
    lines = [
        ("Meter", _meter(summary.origin)),
        ("Received", f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"),
        ("Periods", f"{summary.periods:,} lasting {duration}, of which {_regimes(summary)}"),
        *_goal(summary.limits),
        ("Speed, estimate", _speed(speed)),
        *(("Sleep", _sleep(cell.cell_id, cell.sleep)) for cell in summary.cells if cell.sleep),
        ("Traffic served", _served(summary)),
    ]
    if against := summary.traffic_against_uncontrolled_percent:
        lines.append(("Traffic, measured", f"{_interval(against, '%')} of what uncontrolled blocks carried"))
    if summary.periods_capped:
        over = (
            f"{summary.periods_over_cap:,} of {summary.periods_capped:,} readings, counting the meter's noise"
        )
        lines.append(("Over the cap", over))
    if summary.periods_without_power:
        unread = f"{summary.periods_without_power:,} periods, left out of energy used"
        lines.append(("No power reading", unread))
    if summary.periods_repeating_power > summary.periods / 2:
        count = f"{summary.periods_repeating_power:,} equal the previous reading"
        lines.append(("Repeated readings", f"{count}: if the meter is slow, the saving is understated"))
    metered = "Simulated" if summary.origin.simulated else "Metered"
    for name, energy in ((metered, summary.metered), ("Modelled", summary.modelled)):
        if energy:
            lines += _energy_lines(name, energy, summary)
    return lines + _measurement_hint(summary)


def describe_cell(cell: CellSummary, site_periods: int) -> list[tuple[str, str]]:
    """Return the figures that are a cell's own, as pairs of a label and a text."""
    missed = site_periods - cell.periods
    return [
        ("Carrier", _carrier(cell)),
        *([("Covered by", cell.covered_by)] if cell.covered_by else []),
        *([("No report", f"in {missed:,} of the site's {site_periods:,} periods")] if missed > 0 else []),
        *_delays(cell),
        *_observed("BLER", cell.bler, 100, "%"),
        ("UEs lost", _counted(cell.ues_lost)),
        *([("Late slots", _counted(cell.late_slots))] if cell.late_slots else []),
    ]


def describe_duration(duration_s: float, largest_unit: str = "h") -> str:
    """Return a duration in whichever of s, min, h and days fits it, up to ``largest_unit``."""
    for unit, unit_s, below in (("s", 1, 120), ("min", 60, 120), ("h", 3600, 48), ("days", 86_400, math.inf)):
        if duration_s < below * unit_s or unit == largest_unit:
            break
    return f"{duration_s / unit_s:,.{int(unit_s > 1)}f} {unit}"


def _sleep(cell_id: str, sleep: Sleep) -> str:
    if not sleep.sleeps:
        return f"{cell_id} never slept"
    share = sleep.asleep_s / (sleep.asleep_s + sleep.waking_s + sleep.awake_s)
    why = [
        f"{describe_duration(time_s)} " * (time_s < sleep.asleep_s) + _WHY_ASLEEP[rule]
        for rule, time_s in sleep.asleep_by_rule_s.items()
        if rule in _WHY_ASLEEP
    ]
    parts = [
        ", ".join([f"{cell_id} slept {describe_duration(sleep.asleep_s)} ({100 * share:.0f} %)", *why]),
        f"{sleep.sleeps:,} sleep{'s' * (sleep.sleeps > 1)}"
        + (f", or {sleep.sleeps_per_day:.1f} a day" if sleep.sleeps_per_day else ""),
        *([f"waking took {describe_duration(sleep.waking_s)} in all"] if sleep.waking_s else []),
    ]
    return "; ".join(parts)


def _goal(limits: list[LimitResult]) -> list[tuple[str, str]]:
    if missed := [each for each in limits if each.periods_missed]:
        return [
            (
                "GOAL MISSED",
                f"in {each.periods_missed:,} of {each.periods:,} periods; at worst, "
                + describe_miss(each.key, each.link, each.limit, each.value, each.weakest_ue),
            )
            for each in missed
        ]
    kept = sorted({each.key for each in limits})
    return [("Goal", f"kept: {', '.join(kept)}" if kept else "unknown: no limit could be judged")]


def _delays(cell: CellSummary) -> list[tuple[str, str]]:
    queued = {link: seen for link, seen in cell.queueing_delay_ms.items() if link not in cell.delay_ms}
    lines = _observed("delay", cell.delay_ms, 1, "ms") + _observed("queueing delay", queued, 1, "ms")
    standing = [
        (
            f"{link.upper()} queue",
            f"did not drain in {queue.periods:,} controlled periods,"
            f" and held {queue.delay_ms:,.0f} ms of traffic",
        )
        for link, queue in cell.standing_queue.items()
    ]
    return (lines or [("Delay", "unknown: the node gave neither a delay nor a backlog")]) + standing


def _counted(count: CountByControl | None) -> str:
    if count is None:
        return "unknown: the node does not count them"
    return f"{count.controlled:,} under control; {count.uncontrolled:,} in other periods"


def _speed(shares: dict[str, tuple[float, float | None]]) -> str:
    return describe_speed(shares) or "unknown: no controlled period had traffic and a CQI"


def total_table(total: Total) -> PageTable:
    """Return the total of all sites."""
    unit, per_j = _energy_unit(max(total.used_j.values(), default=0))
    lines = [(f"{kind.capitalize()} energy", _amount(j * per_j, unit)) for kind, j in total.used_j.items()]
    for basis, saving in total.savings.items():
        figures = {unit: saving.energy_j.scaled(per_j), "in money": saving.money, "kg of CO₂": saving.co2_kg}
        text = "; ".join(_interval(each, name) for name, each in figures.items() if each)
        lines.append((f"Saving, {basis}", text if saving.determined else _UNDETERMINED))
    if total.shared_meter_cells:
        left_out = (
            f"{total.shared_meter_cells:,} cells: their saving is left out, and their energy counts once"
        )
        lines.append(("Shared meters", left_out))
    if count := total.sites_with_unknown_saving:
        lines.append(
            ("Unknown saving", f"at {count:,} of {total.sites:,} sites, wholly or in part, and left out")
        )
    speed = _speed({link: (share, None) for link, share in total.speed_share.items()})
    title = f"Total of {describe_extent(total)}"
    return PageTable(title, "", (), [*lines, ("Speed, estimate", speed)])


def describe_extent(total: Total) -> str:
    """Return how many cells a report covers and, if any site has several, in how many sites."""
    cells = f"{total.cells:,} cell{'s' * (total.cells > 1)}"
    return cells + f" in {total.sites:,} site{'s' * (total.sites > 1)}" * (total.sites < total.cells)


def _observed(name: str, links: dict[str, MeanByControl], scale: float, unit: str) -> list[tuple[str, str]]:
    return [
        (
            f"{link.upper()} {name}",
            "; ".join(
                f"{_interval(mean.scaled(scale).clipped(0, math.inf), unit)} {side}"
                for side, mean in (("under control", seen.controlled), ("without control", seen.uncontrolled))
                if mean
            ),
        )
        for link, seen in links.items()
    ]


def _measurement_hint(summary: Summary) -> list[tuple[str, str]]:
    """Return a line that says what a measured saving would take, if there is only an estimate so far."""
    energy = None if summary.shares_meter_with else summary.metered
    if not (energy and summary.periods_controlled) or any(one.basis == "measured" for one in energy.savings):
        return []
    if energy.measured_in_s is not None:
        text = f"none yet: it needs about {timedelta(seconds=round(energy.measured_in_s))} more"
    elif summary.periods_capped:
        text = "none: under a cap, no block of periods may run uncontrolled"
    else:
        share = 0.1
        wait_s = MIN_GROUPS * BLOCK_PERIODS / share * summary.duration_s / summary.periods
        text = f"none: it needs {timedelta(seconds=round(wait_s))} of `serve --uncontrolled-share {share}`"
    return [("Measured saving", text)]


def _meter(origin: Origin) -> str:
    if origin.simulated:
        return "none: the cell is simulated, and so is every figure below"
    kind = origin.meter or "not named"
    if origin.power_excludes_radio:
        return f"{kind}; it does not measure the radio"
    return f"{kind}; a part of the power is modelled" if origin.partly_modelled else kind


def _carrier(cell: CellSummary) -> str:
    dl, ul = ("an unknown rate" if bps is None else f"{bps / 1e6:,.1f} Mbit/s" for bps in cell.peak_bps)
    width = f"{cell.radio}, {cell.prbs} PRBs; " if cell.prbs else ""
    return f"{width}at most {dl} on the DL and {ul} on the UL" if any(cell.peak_bps) else "not declared"


def _regimes(summary: Summary) -> str:
    others = {
        "on the node's fallback": summary.periods_on_fallback,
        "overridden by its guard": summary.periods_under_guard,
    }
    parts = [f"{count:,} {words}" for words, count in others.items() if count]
    return ", ".join([f"{summary.periods_controlled:,} controlled", *parts])


def _served(summary: Summary) -> str:
    served, partly = summary.traffic_served_percent, summary.arrivals_admitted_only
    if served is None:
        return "unknown: the node counts only admitted traffic" if partly else "unknown, or no traffic came"
    return f"{_interval(served, '%')} of what arrived" + ", where the node counts all arrivals" * partly


def _energy_unit(energy_j: float) -> tuple[str, float]:
    return ("kWh", 1 / J_PER_KWH) if energy_j >= 10 * J_PER_KWH else ("Wh", 1000 / J_PER_KWH)


def _amount(value: float, unit: str) -> str:
    return f"{value:,.{decimals(value)}f} {unit}"


def _energy_lines(name: str, energy: Energy, summary: Summary) -> list[tuple[str, str]]:
    unit, per_j = _energy_unit(energy.used_j)
    lines = [(f"{name} energy", _amount(energy.used_j * per_j, unit))]
    if energy.joules_per_bit:
        lines.append((f"{name} per bit", _interval(energy.joules_per_bit.scaled(1e6), "µJ/bit")))
    for saving in energy.savings:
        percent = f", or {_interval(saving.percent, '%')}," if saving.percent else ""
        amount = _interval(saving.energy_j.scaled(per_j), unit)
        of_all = f" of the {summary.periods:,}" * (saving.periods < summary.periods)
        text = f"{amount}{percent} in {saving.periods:,}{of_all} periods, against {saving.against}"
        lines.append((f"Saving, {saving.basis}", text if saving.determined else _UNDETERMINED))
    if not energy.saving_is_complete:
        rest = " in the other periods" * bool(energy.savings)
        lines.append((f"{name} saving", f"unknown{rest}: {_why_unknown(energy, summary)}"))
    return lines


def _why_unknown(energy: Energy, summary: Summary) -> str:
    if summary.shares_meter_with and energy is summary.metered:
        return describe_shared_meter(summary.shares_meter_with[0])
    if not summary.periods_controlled:
        return "no period was controlled"
    for cell in summary.cells:
        if cell.sleep and not cell.sleep.awake_s:
            return f"cell {cell.cell_id!r} was never seen awake"
    slept = any(cell.sleep and cell.sleep.sleeps for cell in summary.cells)
    return "too few complete readings" + ", or none with a cell awake or none with it asleep" * slept


def _interval(figure: ConfidenceInterval, unit: str) -> str:
    digits = 1 if unit == "%" else decimals(max(abs(figure.low), abs(figure.high)))
    value, low, high = (f"{number:z,.{digits}f}" for number in (figure.value, figure.low, figure.high))
    return f"{value} {unit} [{low} to {high}]"
