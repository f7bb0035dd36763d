"""The line that ``node --verbose`` and ``node --observe`` print for each period."""

from collections.abc import Mapping, Sequence

from ranwatt_agent.node.loop import Period
from ranwatt_common.knobs import AWAKE, CLOCKS
from ranwatt_common.messages import Link, Processing, Report


def period_line(
    period: Period, knobs: Sequence[str], in_force: Mapping[str, float | None] | None, *, metered: bool = True
) -> str:
    """Return one line of text with a period's measurements, and the knobs' levels for the next period.

    :param in_force: the level that each knob now really has, or ``None`` for a node that only observes.
    :param metered: whether this cell usually carries the meter's reading.
    """
    report = period.report
    if report.applied and not report.applied.awake:
        knobs = [knob for knob in knobs if knob in (AWAKE, *CLOCKS)]
        cell = [f"{report.sequence}: {'waking' if period.action.awake else 'asleep'}"]
    else:
        lost = f", {report.ues_lost} lost" if report.ues_lost else ""
        ues = f"{report.sequence}: {'?' if report.ue_count is None else report.ue_count} UE{lost}"
        cell = [ues, f"DL {_link(report.downlink)}", f"UL {_link(report.uplink)}"]
    levels = " ".join(_level(knob, period.action[knob], in_force) for knob in knobs) or "nothing"
    setting = f"{'would set' if in_force is None else 'set'} {levels} ({period.source})"
    return " | ".join(filter(None, (*cell, _power(report, metered), _slots(report.processing), setting)))


def _power(report: Report, metered: bool) -> str:
    modelled_w = report.modelled_power_w
    if metered or report.power_w is not None:
        return f"{_number(report.power_w)} W" + (
            "" if modelled_w is None else f" ({modelled_w:.1f} modelled)"
        )
    return "" if modelled_w is None else f"amplifier {modelled_w:.1f} W (modelled)"


def _link(link: Link) -> str:
    words = [f"CQI {_number(link.cqi_mean)}", f"{_number(link.throughput_bps, 1e-6)} Mbit/s carried"]
    # Where a full queue's drops are not counted, the arrivals cannot show that the cell is short of capacity.
    if link.arrivals_admitted_only or link.arrivals_bps is None:
        words.append("offered unknown")
    else:
        words.append(f"{_number(link.arrivals_bps, 1e-6)} offered")
    if link.backlog_bits:
        words.append(f"{link.backlog_bits / 8000:.1f} kB queued")
    if link.delay_ms is not None:
        words.append(f"delay {link.delay_ms:.0f} ms")
    return ", ".join(words)


def _slots(slots: Processing) -> str:
    words = [] if slots.peak_share is None else [f"slowest slot {slots.peak_share:.0%}"]
    if slots.late_slots:
        words.append(f"{slots.late_slots} late slot(s)")
    return ", ".join(words)


def _level(knob: str, asked: float, in_force: Mapping[str, float | None] | None) -> str:
    level = asked if in_force is None else in_force[knob]
    if level == asked:
        return f"{knob}={asked:.15g}"
    return f"{knob}={'?' if level is None else format(level, '.15g')} [asked for {asked:.15g}]"


def _number(value: float | None, scale: float = 1.0) -> str:
    return "?" if value is None else f"{scale * value:.1f}"
