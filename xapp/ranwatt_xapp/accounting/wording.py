"""A cell's figures in words, for the terminal and the page alike."""

import math
from datetime import UTC, datetime, timedelta

from ranwatt_common.origin import Origin
from ranwatt_xapp.accounting.intervals import Interval
from ranwatt_xapp.accounting.summary import Energy, Summary


def describe(summary: Summary) -> list[tuple[str, str]]:
    """Return the figures as labels and texts. Brackets hold 95 % intervals."""
    first, last = (
        datetime.fromtimestamp(ms / 1000, UTC) for ms in (summary.first_unix_ms, summary.last_unix_ms)
    )
    duration = timedelta(seconds=round(summary.duration_s))
    lines = [
        ("Meter", _meter(summary.origin)),
        ("Received", f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"),
        ("Periods", f"{summary.periods:,} lasting {duration}, of which {_regimes(summary)}"),
        ("Traffic served", _served(summary)),
    ]
    if against := summary.traffic_against_uncontrolled_percent:
        lines.append(("Traffic, measured", f"{_interval(against, '%')} of what uncontrolled blocks carried"))
    if summary.periods_capped:
        over = f"{summary.periods_over_cap:,} of {summary.periods_capped:,} readings, scatter included"
        lines.append(("Over the cap", over))
    if summary.periods_without_power:
        lines.append(
            ("No power reading", f"{summary.periods_without_power:,} periods, left out of energy used")
        )
    if summary.periods_repeating_power > summary.periods / 2:
        count = f"{summary.periods_repeating_power:,} repeat the one before"
        lines.append(("Doubtful readings", f"{count}: if the meter is slow, the saving is understated"))
    metered = "Simulated" if summary.origin.simulated else "Metered"
    for name, energy in ((metered, summary.metered), ("Modelled", summary.modelled)):
        if energy:
            lines += _energy_lines(name, energy, summary)
    return lines


def _meter(origin: Origin) -> str:
    if origin.simulated:
        return "none: the cell is simulated, and so is every figure below"
    kind = origin.meter or "not named"
    if origin.power_excludes_radio:
        return f"{kind}; it cannot see the radio"
    return f"{kind}; a part of the power is modelled" if origin.partly_modelled else kind


def _regimes(summary: Summary) -> str:
    others = {
        "on the node's fallback": summary.periods_on_fallback,
        "overridden by its guard": summary.periods_under_guard,
    }
    return ", ".join(
        [
            f"{summary.periods_controlled:,} controlled",
            *(f"{n:,} {words}" for words, n in others.items() if n),
        ]
    )


def _served(summary: Summary) -> str:
    if summary.traffic_served_percent is None:
        return "unknown, or none came"
    whose = "the node admitted (it counts no drops)" if summary.arrivals_admitted_only else "arrived"
    return f"{_interval(summary.traffic_served_percent, '%')} of what {whose}"


def _energy_lines(name: str, energy: Energy, summary: Summary) -> list[tuple[str, str]]:
    unit, per_j = ("kWh", 1 / 3.6e6) if energy.used_j >= 3.6e7 else ("Wh", 1 / 3600)
    lines = [(f"{name} energy", f"{energy.used_j * per_j:,.{_decimals(energy.used_j * per_j)}f} {unit}")]
    if energy.joules_per_bit:
        lines.append((f"{name} per bit", _interval(energy.joules_per_bit.scaled(1e6), "µJ/bit")))
    for saving in energy.savings:
        percent = f", or {_interval(saving.percent, '%')}," if saving.percent else ""
        amount = _interval(saving.energy_j.scaled(per_j), unit)
        text = f"{amount}{percent} in {saving.periods:,} periods, against {saving.against}"
        lines.append((f"Saving, {saving.basis}", text))
    if not energy.savings:
        why = "too few complete readings" if summary.periods_controlled else "no period was controlled"
        lines.append((f"{name} saving", f"unknown: {why}"))
    return lines


def _interval(figure: Interval, unit: str) -> str:
    digits = 1 if unit == "%" else _decimals(max(abs(figure.low), abs(figure.high)))
    value, low, high = (f"{number:z,.{digits}f}" for number in (figure.value, figure.low, figure.high))
    return f"{value} {unit} [{low} to {high}]"


def _decimals(number: float) -> int:
    """Return the decimals that show three significant digits."""
    return min(max(2 - math.floor(math.log10(number)), 0), 6) if number > 0 else 0
