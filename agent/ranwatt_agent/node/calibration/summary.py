"""A calibration's results, as tables and a verdict."""

from statistics import fmean, median

from ranwatt_agent.node.calibration.clocks import SAFE_SHARE, lowest_safe
from ranwatt_agent.node.calibration.experiment import QUANTITIES, Calibration, Effect, Treatment, block_means
from ranwatt_agent.node.kpi.aggregation import IDLE_BPS
from ranwatt_common.capacity import LINKS
from ranwatt_common.knobs.clocks import CLOCKS


def describe(calibration: Calibration) -> str:
    """Return the effects as a table, and what follows from them."""
    columns = {
        "measured_w": "measured W",
        "modelled_w": "modelled W",
        "dl_bps": "DL Mbit/s",
        "ul_bps": "UL Mbit/s",
    }
    levels = {name: block_means(calibration.baseline, QUANTITIES[name]) for name in columns}
    scales = {
        name: 1e-6 if name.endswith("bps") else 1.0 for name in columns if levels[name] or "bps" in name
    }
    rows = [["setting", *(columns[name] for name in scales), ""]]
    means = {name: scale * fmean(levels[name].values()) for name, scale in scales.items() if levels[name]}
    rows.append(["baseline", *(f"{means[name]:.2f}" if name in means else "unknown" for name in scales), ""])
    for one in calibration.treatments:
        cells = [_cell_text(one.effects.get(name), scale) for name, scale in scales.items()]
        rows.append([_setting(one), *cells, one.note])
    lines = [
        *_aligned(rows),
        "",
        "Changes from the baseline, with 95 % intervals that hold for a whole column at once.",
    ]
    lines += ["", *_aligned(_estimates(calibration)), ""]
    lines.append(
        "Estimated from CQI, MCS and the rates reached: what a link could carry, and a download's speed."
    )
    lines += [_verdict(calibration, name) for name in scales if name.endswith("_w")] or [
        "The meter gave no readings, so nothing is known about power."
    ]
    if means.get("dl_bps", 0) + means.get("ul_bps", 0) < IDLE_BPS / 1e6:
        lines.append("The cell was idle. MCS and airtime act only under load: run this again with traffic.")
    for clock in CLOCKS:
        if any(one.knob == clock for one in calibration.treatments):
            lines += ["", *_slack(calibration, clock)]
    return "\n".join(lines)


def _slack(calibration: Calibration, clock: str) -> list[str]:
    seen = {mhz: shares for mhz, shares in calibration.slot_peaks(clock).items() if shares}
    if not seen:
        return [f"No slot was timed, so {clock} stayed up: `ranwatt-agent doctor --config` says why."]
    rows = [[clock, "slowest slot", "in the median period", "periods"]]
    rows += [[f"{mhz:g}", f"{max(s):.0%}", f"{median(s):.0%}", str(len(s))] for mhz, s in seen.items()]
    safe = lowest_safe(seen)
    if safe is None or safe == calibration.baseline.action[clock]:
        return [*_aligned(rows), f"No lower {clock} kept every slot within {SAFE_SHARE:.0%} of its time."]
    effects = next(one for one in calibration.treatments if (one.knob, one.level) == (clock, safe)).effects
    watts = (
        f", {_cell_text(effects[k], 1.0)} in {k[:-2]} W" for k in ("measured_w", "modelled_w") if k in effects
    )
    return [
        *_aligned(rows),
        f"The lowest safe constant is {clock} = {safe:g}{''.join(watts)}.",
        "That holds for this load, with any other clock up. Fill both links to be sure of it.",
    ]


def _estimates(calibration: Calibration) -> list[list[str]]:
    def figures(one: Treatment) -> list[float | None]:
        return [by_link.get(link) for link in LINKS for by_link in (one.capacity_bps, one.speed_bps)]

    usual = figures(calibration.baseline)
    rows = [["setting", *(f"{link.upper()} {name}" for link in LINKS for name in ("capacity", "speed"))]]
    rows.append(["baseline", *(f"{bps / 1e6:.1f} Mbit/s" if bps else "unknown" for bps in usual)])
    for one in calibration.treatments:
        pairs = zip(figures(one), usual, strict=True)
        rows.append(
            [
                _setting(one),
                *(f"{100 * own / base:.0f} %" if own and base else "unknown" for own, base in pairs),
            ]
        )
    return rows


def _setting(treatment: Treatment) -> str:
    return f"{treatment.knob} = {treatment.level:.15g}"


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


def _safe(calibration: Calibration, treatment: Treatment) -> bool:
    if treatment.knob not in CLOCKS:
        return True
    lowest = lowest_safe(calibration.slot_peaks(treatment.knob))
    return lowest is not None and treatment.level >= lowest


def _verdict(calibration: Calibration, name: str) -> str:
    origin = name.removesuffix("_w")
    effects = [(one.effects[name], one) for one in calibration.treatments if name in one.effects]
    if not effects:
        return f"Too few blocks to judge {origin} power."
    effects = [(effect, one) for effect, one in effects if _safe(calibration, one)]
    if not effects:
        return f"No setting that was measured for {origin} power leaves enough slack."
    savings = [(effect, one) for effect, one in effects if effect.measurable and effect.change < 0]
    if not savings:
        bound_w = max(0.0, *(effect.margin - effect.change for effect, _ in effects))
        return f"No setting measurably saves {origin} power: any saving is under {bound_w:.2f} W."
    effect, one = min(savings, key=lambda saving: saving[0].change)
    costs = any(
        (own := one.effects.get(link)) and own.measurable and own.change < 0 for link in ("dl_bps", "ul_bps")
    )
    usual_bps = calibration.baseline.speed_bps
    shares = [speed_bps / usual_bps[link] for link, speed_bps in one.speed_bps.items() if link in usual_bps]
    price = ", at a cost in throughput" if costs else ""
    speed = (
        f"Users keep an estimated {100 * min(shares):.0f} % of their speed"
        if shares
        else "Users' speed is unknown"
    )
    return f"The most {origin} power is saved by {_setting(one)}: {-effect.change:.2f} W{price}. {speed}."
