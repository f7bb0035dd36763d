"""Turns a report's figures into lines of text, for both the terminal and the HTML page."""

import math
from datetime import UTC, datetime, timedelta
from typing import Final

from ranwatt_common.tables.origin import Origin
from ranwatt_xapp.accounting.intervals import ConfidenceInterval
from ranwatt_xapp.accounting.limits import LimitResult
from ranwatt_xapp.accounting.measured import MIN_GROUPS
from ranwatt_xapp.accounting.phrases import describe_miss, describe_shared_meter, describe_speed
from ranwatt_xapp.accounting.summary import Energy, Summary
from ranwatt_xapp.accounting.total import J_PER_KWH, Total
from ranwatt_xapp.accounting.users import CountByControl, MeanByControl
from ranwatt_xapp.defaults import BLOCK_PERIODS

_UNDETERMINED: Final = "unknown: the readings so far allow both a large saving and a large loss"


def describe(summary: Summary) -> list[tuple[str, str]]:
    """Return a cell's figures as pairs of a label and a text. Brackets hold 95 % confidence intervals."""
    first, last = (
        datetime.fromtimestamp(ms / 1000, UTC) for ms in (summary.first_unix_ms, summary.last_unix_ms)
    )
    duration = timedelta(seconds=round(summary.duration_s))
    speed = {link: (kept.mean_share, kept.weakest_share) for link, kept in summary.speed.items()}
    lines = [
        ("Meter", _meter(summary.origin)),
        ("Carrier", _carrier(summary)),
        ("Received", f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"),
        ("Periods", f"{summary.periods:,} lasting {duration}, of which {_regimes(summary)}"),
        *_goal(summary.limits),
        ("Speed, estimate", _speed(speed)),
        *_delays(summary),
        *_observed("BLER", summary.bler, 100, "%"),
        ("UEs lost", _counted(summary.ues_lost)),
        *([("Late slots", _counted(summary.late_slots))] if summary.late_slots else []),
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


def _delays(summary: Summary) -> list[tuple[str, str]]:
    queued = {link: seen for link, seen in summary.queueing_delay_ms.items() if link not in summary.delay_ms}
    lines = _observed("delay", summary.delay_ms, 1, "ms") + _observed("queueing delay", queued, 1, "ms")
    standing = [
        (
            f"{link.upper()} queue",
            f"did not drain in {queue.periods:,} controlled periods,"
            f" and held {queue.delay_ms:,.0f} ms of traffic",
        )
        for link, queue in summary.standing_queue.items()
    ]
    return (lines or [("Delay", "unknown: the node gave neither a delay nor a backlog")]) + standing


def _counted(count: CountByControl | None) -> str:
    if count is None:
        return "unknown: the node does not count them"
    return f"{count.controlled:,} under control; {count.uncontrolled:,} in other periods"


def _speed(shares: dict[str, tuple[float, float | None]]) -> str:
    return describe_speed(shares) or "unknown: no controlled period had traffic and a CQI"


def describe_total(total: Total) -> list[tuple[str, str]]:
    """Return the total of all cells as pairs of a label and a text."""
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
    speed = _speed({link: (share, None) for link, share in total.speed_share.items()})
    return [*lines, ("Speed, estimate", speed)]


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


def _carrier(summary: Summary) -> str:
    dl, ul = ("an unknown rate" if bps is None else f"{bps / 1e6:,.1f} Mbit/s" for bps in summary.peak_bps)
    width = f"{summary.prbs} PRBs; " if summary.prbs else ""
    return f"{width}at most {dl} on the DL and {ul} on the UL" if any(summary.peak_bps) else "not declared"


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
    return f"{value:,.{_decimals(value)}f} {unit}"


def _energy_lines(name: str, energy: Energy, summary: Summary) -> list[tuple[str, str]]:
    unit, per_j = _energy_unit(energy.used_j)
    lines = [(f"{name} energy", _amount(energy.used_j * per_j, unit))]
    if energy.joules_per_bit:
        lines.append((f"{name} per bit", _interval(energy.joules_per_bit.scaled(1e6), "µJ/bit")))
    for saving in energy.savings:
        percent = f", or {_interval(saving.percent, '%')}," if saving.percent else ""
        amount = _interval(saving.energy_j.scaled(per_j), unit)
        text = f"{amount}{percent} in {saving.periods:,} periods, against {saving.against}"
        lines.append((f"Saving, {saving.basis}", text if saving.determined else _UNDETERMINED))
    if not energy.savings:
        why = "too few complete readings" if summary.periods_controlled else "no period was controlled"
        if summary.shares_meter_with and energy is summary.metered:
            why = describe_shared_meter(summary.shares_meter_with[0])
        lines.append((f"{name} saving", f"unknown: {why}"))
    return lines


def _interval(figure: ConfidenceInterval, unit: str) -> str:
    digits = 1 if unit == "%" else _decimals(max(abs(figure.low), abs(figure.high)))
    value, low, high = (f"{number:z,.{digits}f}" for number in (figure.value, figure.low, figure.high))
    return f"{value} {unit} [{low} to {high}]"


def _decimals(number: float) -> int:
    """Return the number of decimal places that shows three significant digits of ``number``."""
    return min(max(2 - math.floor(math.log10(number)), 0), 6) if number > 0 else 0
