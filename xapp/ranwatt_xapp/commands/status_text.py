"""The sites' and cells' status as text for a terminal."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from typing import Final

from ranwatt_common.knobs import AWAKE
from ranwatt_common.measurements import PROCESSING
from ranwatt_proto.e2_pb2 import Link, Report
from ranwatt_proto.operator_pb2 import CellStatus, Goal, SiteStatus, SleepStatus, StatusReply
from ranwatt_xapp.accounting.phrases import describe_miss, describe_speed
from ranwatt_xapp.config import describe_goal, make_goal
from ranwatt_xapp.rpc.goal_wire import decode_goal

_SLEEP_STATES: Final = {"failed": "failing to wake"}


def render_status(reply: StatusReply) -> str:
    """Return the text that ``status`` prints: a paragraph for each cell, and one for each site of several."""
    cells, paragraphs = {cell.cell_id: cell for cell in reply.cells}, []
    for site in reply.sites:
        if len(site.cell_ids) != 1:
            members = [cells.pop(cell_id) for cell_id in site.cell_ids if cell_id in cells]
            paragraphs += [
                _site_paragraph(site, members),
                *(_paragraph(cell, alone=False) for cell in members),
            ]
    paragraphs += [_paragraph(cell, alone=True) for cell in cells.values()]
    return "\n\n".join(paragraphs) or "No cell has attached yet."


def describe_order(awake: bool, until_unix_ms: int) -> str:
    """Return an operator's order as text, with its end in local time. An order without an end has 0."""
    end = f"{datetime.fromtimestamp(until_unix_ms / 1000).astimezone():%a %Y-%m-%d %H:%M:%S %Z}"
    return f"to {'stay awake' if awake else 'sleep'} until {end if until_unix_ms else '`wake` or `resume`'}"


def _lay_out(title: str, lines: Mapping[str, object], warnings: Iterable[str]) -> str:
    shown = [*lines.items(), *(("warning", text) for text in warnings)]
    return "\n".join([title, *(f"  {key:8} {text}" for key, text in shown if text)])


def _site_paragraph(site: SiteStatus, cells: list[CellStatus]) -> str:
    by_state: dict[str, list[str]] = {}
    for cell in cells:
        state = cell.state if cell.state in ("detached", "silent") else cell.sleep.state or "awake"
        by_state.setdefault(_SLEEP_STATES.get(state, state), []).append(cell.cell_id)
    states = "; ".join(f"{', '.join(ids)} {state}" for state, ids in by_state.items())
    unknown = "unknown" * any(cell.state != "detached" for cell in cells)
    energy = " + ".join(f"{j / 3600:z,.2f} Wh ({basis})" for basis, j in sorted(site.saved_energy_j.items()))
    lines = {
        "goal": _goal(site),
        "power": unknown and _power(site, site.goal),
        "saving": _saving(site) or unknown,
        "saved": energy and f"{energy}, since the site attached",
        "speed": _speed(site) or unknown,
    }
    unreachable = ["the cap is unreachable"] * any(cell.cap_unreachable for cell in cells)
    title = f"site {site.site_id}{' (paused)' * site.paused}: {states or 'no cell has attached yet'}"
    return _lay_out(title, lines, [*_misses(site), *unreachable])


def _paragraph(cell: CellStatus, *, alone: bool) -> str:
    """Return a cell's paragraph. Unless the cell is ``alone``, its site's paragraph has what they share."""
    state = cell.state + (", to be paused" if cell.paused and cell.state != "paused" else "")
    if cell.HasField("report_age_s"):
        age_s = cell.report_age_s
        age = f"{age_s:.1f} s" if age_s < 60 else timedelta(seconds=int(age_s))
        state += f", last report {age} ago"
    else:
        state += ", no report yet"
    unknown = "unknown" if cell.HasField("report") and cell.state != "detached" else ""
    serves = cell.HasField("report") and cell.report.applied.more.get(AWAKE, 1)
    lines = {
        "goal": alone and _goal(cell),
        "sleep": cell.HasField("sleep") and _sleep(cell.sleep),
        "order": cell.sleep.order
        and describe_order(cell.sleep.order == "wake", cell.sleep.order_until_unix_ms),
        "action": cell.HasField("action") and cell.action.more.get(AWAKE, 1) and _action(cell),
        "power": alone and cell.HasField("report") and _power(cell.report, cell.goal),
        "saving": alone and (_saving(cell) or unknown),
        "speed": alone and (_speed(cell) or unknown),
        "traffic": serves and _traffic(cell),
        "slots": _slots(cell),
        "why": cell.mode and cell.action.more.get(AWAKE, 1) and _why(cell),
        "expects": cell.action.more.get(AWAKE, 1) and _expectations(cell, alone=alone),
    }
    return _lay_out(f"{cell.cell_id}: {state}", lines, _warnings(cell, alone=alone))


def _goal(owner: CellStatus | SiteStatus) -> str:
    return (
        describe_goal(make_goal(decode_goal(owner.goal))) + " (set by an operator)" * owner.goal_from_operator
    )


def _sleep(sleep: SleepStatus) -> str:
    text = _SLEEP_STATES.get(sleep.state, sleep.state or "unknown")
    if sleep.reason:
        text += f": {sleep.reason}"
    elif sleep.rule and sleep.state != "unknown":
        text += f", by the rule `{sleep.rule}`"
    if sleep.sleeps:
        times = "once" if sleep.sleeps == 1 else f"{sleep.sleeps:,} times"
        text += f"; it has slept {times}, for {sleep.asleep_s / 3600:.2f} h in all"
    return text


def _misses(owner: CellStatus | SiteStatus) -> Iterator[str]:
    for each in owner.missed_limits:
        miss = describe_miss(each.key, each.link, each.limit, each.value, each.weakest_ue)
        yield f"the goal is missed: {miss}"


def _warnings(cell: CellStatus, *, alone: bool) -> Iterator[str]:
    if cell.sleep.state == "failed":
        yield f"the cell has failed to wake for {cell.sleep.waking_s:,.0f} s: see its node's log"
    if cell.sleep.cover_missing:
        yield f"the cell cannot sleep until a cell {cell.sleep.covered_by!r} is attached to its site"
    yield from _misses(cell)
    if cell.late_slots:
        yield f"{cell.late_slots:,} slot(s) recently missed their deadline while a clock was lowered"
    if cell.ues_lost:
        yield f"{cell.ues_lost:,} {'UE was' if cell.ues_lost == 1 else 'UEs were'} lost recently"
    for link, queue in sorted(cell.standing_queue.items()):
        yield (
            f"the {link.upper()} queue has not drained for {queue.periods:,} periods, and holds"
            f" {queue.delay_ms:,.0f} ms of traffic; the cell may be dropping packets"
        )
    if cell.cap_unreachable and alone:
        yield "the cap is unreachable"
    for knob in cell.ignored_knobs:
        yield f"the node does not apply {knob}"
    yield cell.meter_warning


def _action(cell: CellStatus) -> str:
    action = cell.action
    return (
        f"TX {action.tx_power_db:g} dB; DL MCS {action.dl_mcs}, airtime {action.dl_airtime:g};"
        f" UL MCS {action.ul_mcs}, airtime {action.ul_airtime:g}"
    ) + "".join(f"; {knob} {level:g}" for knob, level in sorted(action.more.items()) if knob != AWAKE)


def _slots(cell: CellStatus) -> str:
    given = {field.name: value for field, value in cell.report.processing.ListFields()}
    return ", ".join(
        f"{each.name.replace('_', ' ')} {round(given[each.name], 2)}"
        for each in PROCESSING
        if each.name in given
    )


def _why(cell: CellStatus) -> str:
    chosen = f"{cell.mode}: {cell.reason}"
    override = {
        "paused": "paused",
        "uncontrolled": "at the baseline for a random block of periods, to measure the saving",
        "observed": "the node only observes, and applies nothing",
        "fallback": "no decision reached the node in time, so it ran its fallback",
        "guard": "the node's guard overrode the xApp",
    }
    return f"{override[cell.state]}; the policy's choice was {chosen}" if cell.state in override else chosen


def _power(report: Report | SiteStatus, goal: Goal) -> str:
    text = f"{report.power_w:.2f} W" if report.HasField("power_w") else "unknown"
    if report.modelled_power_w:
        text += f" ({report.modelled_power_w:.2f} W of it modelled)"
    if cap_w := goal.power_cap_w:
        text += f", {'OVER' if report.power_w > cap_w else 'against'} a cap of {cap_w:g} W"
    return text


def _saving(cell: CellStatus | SiteStatus) -> str:
    parts = [f"{cell.saved_power_w:z.2f} W (estimate)"] * cell.HasField("saved_power_w")
    parts += [f"{cell.saved_modelled_power_w:z.2f} W (modelled)"] * cell.HasField("saved_modelled_power_w")
    return ", ".join(parts)


def _speed(cell: CellStatus | SiteStatus) -> str:
    shares = {
        link: (kept.mean_share, kept.weakest_share if kept.HasField("weakest_share") else None)
        for link, kept in cell.speed.items()
    }
    return f"{describe_speed(shares)} (estimate)" if shares else ""


def _rate_unit(rate_bps: float) -> tuple[str, float]:
    """Return the unit in which to show a rate, such as Mbit/s, and that unit's size in bit/s."""
    units = (("Gbit/s", 1e9), ("Mbit/s", 1e6), ("kbit/s", 1e3))
    return next(((unit, size) for unit, size in units if rate_bps >= size), ("bit/s", 1))


def _link(link: Link) -> str:
    unit, size = _rate_unit(max(link.throughput_bps, link.arrivals_bps))
    carried, offered = (
        f"{getattr(link, field) / size:.2f}" if link.HasField(field) else "?"
        for field in ("throughput_bps", "arrivals_bps")
    )
    text = f"{carried} {unit}" if link.arrivals_admitted_only else f"{carried} of {offered} {unit}"
    seen = [f"delay {link.delay_ms:.0f} ms"] * link.HasField("delay_ms")
    seen += [f"BLER {100 * link.bler:.1f} %"] * link.HasField("bler")
    return f"{text} ({', '.join(seen)})" if seen else text


def _traffic(cell: CellStatus) -> str:
    downlink, uplink = cell.report.downlink, cell.report.uplink
    whose = " on the UL" * downlink.arrivals_admitted_only + " on the DL" * uplink.arrivals_admitted_only
    served = f"{100 * cell.served_share:.1f} % served{whose}; " if cell.HasField("served_share") else ""
    uncounted = downlink.arrivals_admitted_only and uplink.arrivals_admitted_only
    unknown = "; the share served is unknown, as the node cannot count drops" * uncounted
    return f"{served}DL {_link(downlink)}, UL {_link(uplink)}{unknown}"


def _expectations(cell: CellStatus, *, alone: bool) -> str:
    estimates = (
        ("" if alone else "the site at ", "predicted_power", "w", "W", 1),
        ("DL ", "predicted_dl_throughput", "bps", *_rate_unit(cell.predicted_dl_throughput_bps)),
        ("UL ", "predicted_ul_throughput", "bps", *_rate_unit(cell.predicted_ul_throughput_bps)),
    )
    present = {field.name: value for field, value in cell.ListFields()}
    parts = [
        f"{label}{present[mean] / scale:.2f} ± {present[std] / scale:.2f} {unit}"
        for label, stem, suffix, unit, scale in estimates
        if (mean := f"{stem}_{suffix}") in present and (std := f"{stem}_std_{suffix}") in present
    ]
    if cell.HasField("safe_share"):
        parts.append(f"{100 * cell.safe_share:.1f} % of actions within the cap")
    return ", ".join(parts)
