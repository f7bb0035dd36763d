"""Formats a calibration's results as the tables that ``calibrate`` prints."""

from statistics import median
from typing import Final

from ranwatt_agent.node.calibration.clocks import SAFE_SHARE, lowest_safe
from ranwatt_agent.node.calibration.effects import Effect, mean
from ranwatt_agent.node.calibration.experiment import KnobCalibration
from ranwatt_agent.node.calibration.treatment import Treatment
from ranwatt_agent.node.calibration.verdict import verdict
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.radio.carrier import LINKS

_COLUMNS: Final = {
    "measured_w": ("measured W", 1.0),
    "modelled_w": ("modelled W", 1.0),
    "dl_bps": ("DL Mbit/s", 1e-6),
    "ul_bps": ("UL Mbit/s", 1e-6),
}
"""Each quantity's column heading, and the factor that converts its value to the heading's unit."""
_UNKNOWN: Final = ["unknown", "unknown"]


def describe(calibration: KnobCalibration) -> str:
    """Return the tables that ``calibrate`` prints, ending with a sentence on the default goal's saving."""
    lines = [
        *_aligned(_effects(calibration)),
        "",
        "Each row is the change from the baseline. A column's intervals hold together with 95 % confidence.",
        "",
        *_aligned(_estimates(calibration)),
        "",
        "Capacity is the most that a link could carry, and speed is what one more download would get.",
        "Both are estimated from CQI, MCS and throughput, as shares of the baseline's.",
    ]
    if any(link.may_be_more for one in calibration.treatments for link in one.links.values()):
        lines.append('"Or more" marks a lower bound from a light load. Saturate the downlink to measure it.')
    for clock in CLOCKS:
        if any(one.knob == clock for one in calibration.treatments):
            lines += ["", *_slack(calibration, clock)]
    return "\n".join([*lines, "", verdict(calibration)])


def _effects(calibration: KnobCalibration) -> list[list[str]]:
    means = {name: mean(calibration.baseline, name) for name in _COLUMNS}
    scales = {name: scale for name, (_, scale) in _COLUMNS.items() if means[name] or name.endswith("_bps")}
    usual = [
        "unknown" if (value := means[name]) is None else f"{by * value:.2f}" for name, by in scales.items()
    ]
    rows = [["setting", *(_COLUMNS[name][0] for name in scales), ""], ["baseline", *usual, ""]]
    for one in calibration.treatments:
        cells = [_cell_text(one.effects.get(name), scale) for name, scale in scales.items()]
        rows.append([_setting(calibration, one), *cells, one.note])
    return rows


def _slack(calibration: KnobCalibration, clock: str) -> list[str]:
    seen = calibration.trials.slot_peaks(clock)
    if not seen:
        return [f"No slot was timed, so {clock} was not lowered: `ranwatt-agent doctor --config` says why."]
    rows = [[clock, "slowest slot", "in the median period", "periods"]]
    rows += [[f"{mhz:g}", f"{max(s):.0%}", f"{median(s):.0%}", str(len(s))] for mhz, s in seen.items()]
    safe = lowest_safe(seen)
    if calibration.stopped and safe == min(seen) == calibration.baseline.action[clock]:
        return [*_aligned(rows), f"The run was stopped before any lower {clock} was timed."]
    if safe is None or safe == calibration.baseline.action[clock]:
        return [*_aligned(rows), f"No lower {clock} kept every slot within {SAFE_SHARE:.0%} of its deadline."]
    effects = next(one for one in calibration.treatments if (one.knob, one.level) == (clock, safe)).effects
    watts = (
        f", {_cell_text(effects[k], 1.0)} in {k[:-2]} W" for k in ("measured_w", "modelled_w") if k in effects
    )
    return [
        *_aligned(rows),
        f"The lowest safe constant is {clock} = {safe:g}{''.join(watts)}.",
        "That holds at this load, with any other clock at its top. Saturate both links to confirm it.",
    ]


def _estimates(calibration: KnobCalibration) -> list[list[str]]:
    rows = [["setting"], ["baseline"], *([_setting(calibration, one)] for one in calibration.treatments)]
    for link in LINKS:
        usual = calibration.baseline.links.get(link)
        rows[0] += [f"{link.upper()} capacity", f"{link.upper()} speed"]
        rows[1] += (
            [f"{bps / 1e6:.1f} Mbit/s" for bps in (usual.capacity_bps, usual.speed_bps)]
            if usual
            else _UNKNOWN
        )
        for row, one in zip(rows[2:], calibration.treatments, strict=True):
            if usual and (own := one.links.get(link)):
                shares = own.capacity_bps / usual.capacity_bps, own.speed_share
                row += [f"{100 * share:.0f} %{' or more' * own.may_be_more}" for share in shares]
            else:
                row += _UNKNOWN
    return rows


def _setting(calibration: KnobCalibration, treatment: Treatment) -> str:
    return f"{calibration.name(treatment.knob)} = {treatment.level:.15g}"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cell_text(effect: Effect | None, scale: float) -> str:
    if effect is None:
        return "too few blocks"
    return (
        f"{scale * effect.change:+.2f} ± {scale * effect.margin:.2f}"
        if effect.measurable
        else "no measurable effect"
    )
