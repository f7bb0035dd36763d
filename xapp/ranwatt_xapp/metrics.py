"""The xApp's Prometheus metrics. They are read from the cells at each scrape, not updated each period."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Final

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ranwatt_common.measurements import MEASUREMENTS, PARTS, Measurement
from ranwatt_common.messages import Link, Report
from ranwatt_common.radio.carrier import LINKS
from ranwatt_xapp.accounting.live import LiveAccounting, LiveFigures
from ranwatt_xapp.config import GOAL_TYPES
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.control.cell import Cell
from ranwatt_xapp.control.counters import DECISION_BUCKETS_S
from ranwatt_xapp.policy import Mode, reward
from ranwatt_xapp.store.records import Regime, SleepRule, site_key

_CELLS_PER_SCRAPE: Final = 4
"""A scrape first updates the saving and speed of this many cells. Others' are up to five minutes old."""


@dataclass(frozen=True, slots=True)
class _Series:
    """A metric with a sample for each cell or, if it has a ``label``, for each cell and label value."""

    name: str
    help: str
    read: Callable[[Any], Any]
    """Gives the value, or a value for each label, from a :class:`Cell` or from its :class:`LiveFigures`."""
    label: str | None = None
    lasting: bool = False
    """Whether the metric is still exported after the cell has detached."""


def served_share(*links: Link) -> float | None:
    """Return throughput over offered traffic for these links, or ``None`` if it is unknown or none came.

    A link that counts only admitted traffic is left out, because it would always appear fully served.
    """
    offered_bps = served_bps = 0.0
    for link in (link for link in links if not link.arrivals_admitted_only):
        if link.arrivals_bps is None or (link.arrivals_bps and link.throughput_bps is None):
            return None
        offered_bps += link.arrivals_bps
        served_bps += min(link.throughput_bps or 0.0, link.arrivals_bps)
    return served_bps / offered_bps if offered_bps else None


def _report(read: Callable[[Report], Any]) -> Callable[[Cell], Any]:
    return lambda cell: cell.accepted and read(cell.accepted)


def _measured(each: Measurement) -> _Series:
    """Return the gauge for a field of the latest Report. A field of a link gets a ``link`` label."""
    twins = [other for other in MEASUREMENTS if other.spec.metric == each.spec.metric]
    links = {PARTS[twin.part or ""][1]: twin for twin in twins} if len(twins) > 1 else {}

    def scaled(measurement: Measurement, report: Report) -> float | None:
        value = measurement.read(report)
        return None if value is None else value * measurement.spec.metric_scale

    def read(report: Report) -> Any:
        return {link: scaled(twin, report) for link, twin in links.items()} or scaled(each, report)

    return _Series(each.spec.metric or "", each.spec.meaning, _report(read), "link" if links else None)


def _applied(knob: str) -> Callable[[Cell], Any]:
    return _report(lambda report: getattr(report.applied, knob, None))


def _applied_per_link(knob: str) -> Callable[[Cell], Any]:
    return lambda cell: {link: _applied(f"{link}_{knob}")(cell) for link in LINKS}


def _predicted(quantity: str, part: str) -> Callable[[Cell], Any]:
    return lambda cell: getattr(getattr(cell.plan.decision, quantity), part, None)


def _predicted_per_link(part: str) -> Callable[[Cell], Any]:
    return lambda cell: {link: _predicted(f"{link}_throughput_bps", part)(cell) for link in LINKS}


def _one_of(name: str, text: str, label: str, values: Any, path: str) -> _Series:
    return _Series(
        name, text, lambda cell: {value: value == attrgetter(path)(cell) for value in values}, label
    )


def _counter(name: str, text: str, attribute: str, label: str | None = None, *known: str) -> _Series:
    def read(cell: Cell) -> Any:
        value = getattr(cell.counters, attribute)
        return dict.fromkeys(known, 0) | dict(value) if label else value

    return _Series(f"{name}_total", text, read, label, lasting=True)


def _of_sleeper(read: Callable[[Cell], Any]) -> Callable[[Cell], Any]:
    return lambda cell: read(cell) if cell.setup.can_sleep else None


def _saved_j(part: str) -> Callable[[LiveFigures], Any]:
    def read(figures: LiveFigures) -> Any:
        return {
            basis: sum(getattr(saving.energy_j, part) for saving in figures.savings if saving.basis == basis)
            for basis in {saving.basis for saving in figures.savings}
        }

    return read


def _speed(part: str) -> Callable[[LiveFigures], Any]:
    return lambda figures: {link: getattr(kept, part) for link, kept in figures.speed.items()}


def _missed_by(figures: LiveFigures) -> dict[str, float]:
    """Return, for each limit, the share by which it is missed. The worst link and UE count."""
    return {each.key: each.missed_by for each in sorted(figures.limits, key=attrgetter("missed_by"))}


# fmt: off
_FIGURE_SERIES: Final = (
    _Series("saved_joules", "Energy saved since the cell attached to this process.", _saved_j("value"),
            "basis", lasting=True),
    _Series("saved_margin_joules", "Half the width of the 95 % confidence interval of the energy saved.",
            _saved_j("margin"), "basis", lasting=True),
    _Series("saved_watts", "Estimated mean power saved in the last 300 periods.",
            attrgetter("saved_w"), "basis"),
    _Series("speed_ratio", "Estimated mean download speed, as a share of the speed without control.",
            _speed("mean_share"), "link"),
    _Series("weakest_speed_ratio", "The weakest UE's estimated speed, as a share of that without control.",
            _speed("weakest_share"), "link"),
    _Series("goal_missed_ratio", "By what share the last 300 periods missed a limit; 0 if they kept it.",
            _missed_by, "key"),
)
_CELL_SERIES: Final = (
    _Series("period_seconds", "The reporting period that the node declared.",
            lambda cell: cell.setup.period_ms / 1000, lasting=True),
    _Series("last_report_timestamp_seconds", "When the latest report arrived, by the xApp's clock.",
            lambda cell: cell.latest and cell.latest.received_unix_ms / 1000, lasting=True),
    _one_of("policy", "1 for the policy in force.", "policy", GOAL_TYPES, "plan.goal.name"),
    _Series("goal_limit", "The value of each limit of the goal.", attrgetter("plan.goal.limits"), "key"),
    _one_of("regime", "1 for the source of the latest period's action.", "regime", Regime, "regime"),
    _Series("site_info", "1 for the cell's site. A cell that names no site gives its own id.",
            lambda cell: {cell.setup.site_id or cell.setup.cell_id: 1}, "site", lasting=True),

    _Series("awake", "1 while the cell serves, and 0 while it is asleep or waking.",
            _of_sleeper(lambda cell: cell.wakefulness.serving if cell.has_reported else None)),
    _Series("sleep_rule", "1 for the rule that decides whether the cell is awake.",
            _of_sleeper(lambda cell: {rule: rule is cell.plan.sleep_rule for rule in SleepRule}), "rule"),
    _Series("wake_failed", "1 while the cell should have woken long ago, and does not serve.",
            _of_sleeper(attrgetter("wakefulness.failed"))),
    _Series("cover_missing", "1 while covered_by names no attached cell of the cell's site.",
            _of_sleeper(attrgetter("cover_missing"))),
    _Series("asleep_seconds_total", "Time for which the cell was asleep or waking.",
            _of_sleeper(attrgetter("counters.asleep_s")), lasting=True),
    _Series("sleeps_total", "Times that the cell was asked to go to sleep.",
            _of_sleeper(attrgetter("counters.sleeps")), lasting=True),

    *{each.spec.metric: _measured(each) for each in MEASUREMENTS if each.spec.metric}.values(),
    _Series("served_ratio", "Throughput over offered traffic, at most 1. Absent if drops are not counted.",
            _report(lambda report: dict(zip(LINKS, map(served_share, report.links), strict=True))), "link"),

    _Series("tx_power_db", "TX power applied, relative to nominal.", _applied("tx_power_db")),
    _Series("mcs_cap", "MCS cap applied.", _applied_per_link("mcs"), "link"),
    _Series("airtime_cap_ratio", "Airtime cap applied.", _applied_per_link("airtime"), "link"),
    _Series("knob_level", "The applied level of each extra knob, such as a CPU clock.",
            _report(lambda report: report.applied and report.applied.more), "knob"),

    _Series("meter_stale", "1 while the meter repeats one reading for far longer than its update interval.",
            attrgetter("meter_stale")),
    _Series("power_cap_watts", "The power cap, if there is one.", lambda cell: cell.plan.goal.power_cap_w),
    _Series("reward", "The sum of log(1 + served ratio) over the links with traffic.", _report(reward)),

    _one_of("decision_mode", "1 for the mode of the latest decision.", "mode", Mode, "plan.decision.mode"),
    _Series("predicted_power_watts", "Power predicted for the chosen action.", _predicted("power_w", "mean")),
    _Series("predicted_power_std_watts", "Standard deviation of the predicted power.",
            _predicted("power_w", "std")),
    _Series("predicted_throughput_bps", "Throughput predicted for the chosen action, in bit/s.",
            _predicted_per_link("mean"), "link"),
    _Series("predicted_throughput_std_bps", "Standard deviation of the predicted throughput.",
            _predicted_per_link("std"), "link"),
    _Series("safe_set_ratio", "Under a cap, the share of all actions that are predicted to be within it.",
            attrgetter("plan.decision.safe_share")),
    _Series("cap_unreachable", "1 while no known action meets the cap.",
            attrgetter("plan.decision.cap_unreachable")),

    _counter("reports", "Reports received, not counting repeats.", "reports"),
    _counter("rejected_reports", "Reports with a value that was missing, impossible or implausible.",
             "rejected_reports"),
    _counter("rejected_values", "Values that were impossible or implausible.", "rejected_fields", "field",
             "power_w"),
    _counter("missing_values", "Values that learning needs and the node left out.", "missing_fields", "field",
             "power_w"),
    _counter("repeated_reports", "Reports received a second time.", "repeated_reports"),
    _counter("late_reports", "Reports that arrived out of order.", "late_reports"),
    _counter("ues_lost", "UEs that left because their link failed.", "ues_lost"),
    _counter("periods_over_cap", "Periods whose reported power was over the cap.", "periods_over_cap"),
    _Series("ignored_settings_total", "Periods in which the node did not apply the level asked for.",
            lambda cell: dict.fromkeys(cell.setup.actions.knobs, 0) | dict(cell.counters.ignored_knobs),
            "knob", lasting=True),
    _counter("decisions", "Decisions made.", "modes", "mode", *Mode),
    _counter("policy_failures", "Errors in the policy, answered with a safe action.", "policy_failures"),
    _counter("metered_energy_joules", "Energy that a meter measured.", "energy_j"),
    _counter("modelled_energy_joules", "Energy that the node modelled, unmeasured.", "modelled_energy_j"),
)
# fmt: on


class FleetCollector(Collector):
    """Gives Prometheus the metrics of all cells and of the store. An unknown value has no sample."""

    def __init__(self, fleet: Fleet, accounting: LiveAccounting) -> None:
        self._fleet, self._accounting = fleet, accounting

    def collect(self) -> Iterator[Metric]:
        cells = self._fleet.cells()
        figures = self._accounting.figures(dict(cells), refresh=_CELLS_PER_SCRAPE)
        yield from _cell_families(cells, _once_a_site(cells, figures))
        store, attached_count = self._fleet.store, sum(attached for _, attached in cells)
        for name, text, value in (
            ("cells", "Cells attached to this process.", attached_count),
            ("max_cells", "The most cells that this process accepts.", self._fleet.config.max_cells),
            ("store_up", "1 while the store can be written.", store.error is None),
            ("store_unwritten_reports", "Reports that wait in memory to be stored.", store.writer.unwritten),
        ):
            yield GaugeMetricFamily(f"ranwatt_{name}", text, value)
        yield CounterMetricFamily(
            "ranwatt_store_dropped_reports",
            "Reports that were lost because the store could not take them.",
            store.writer.dropped,
        )


def _once_a_site(
    cells: list[tuple[Cell, bool]], figures: Mapping[Cell, LiveFigures]
) -> dict[Cell, LiveFigures]:
    """Keep each site's figures under one cell: the first by id that is attached and has no cover."""
    chosen: dict[str, Cell] = {}
    for cell, _ in sorted(
        cells, key=lambda each: (not each[1], bool(each[0].setup.covered_by), each[0].setup.cell_id)
    ):
        chosen.setdefault(site_key(cell.setup), cell)
    return {cell: figures[cell] for cell in chosen.values() if cell in figures}


def _cell_families(cells: list[tuple[Cell, bool]], figures: Mapping[Cell, LiveFigures]) -> Iterator[Metric]:
    states = GaugeMetricFamily("ranwatt_attached", "1 while the cell's stream is open.", labels=["cell"])
    times = HistogramMetricFamily("ranwatt_decision_seconds", "Time to answer a report.", labels=["cell"])
    bounds = [floatToGoString(bound) for bound in (*DECISION_BUCKETS_S, math.inf)]
    for cell, attached in cells:
        states.add_metric([cell.setup.cell_id], attached)
        buckets = list(zip(bounds, itertools.accumulate(list(cell.counters.decision_counts)), strict=True))
        times.add_metric([cell.setup.cell_id], buckets, cell.counters.decision_total_s)
    yield from (states, times)
    for table, sources in ((_CELL_SERIES, {cell: cell for cell, _ in cells}), (_FIGURE_SERIES, figures)):
        for series in table:
            shown = [cell for cell, attached in cells if (attached or series.lasting) and cell in sources]
            yield _family(series, {cell.setup.cell_id: sources[cell] for cell in shown})


def _family(series: _Series, cells: Mapping[str, object]) -> Metric:
    kind = CounterMetricFamily if series.name.endswith("_total") else GaugeMetricFamily
    family = kind(f"ranwatt_{series.name}", series.help, labels=["cell", *filter(None, [series.label])])
    for cell_id, source in cells.items():
        reading = series.read(source)
        values = reading if isinstance(reading, Mapping) else {None: reading}
        for key, value in values.items():
            if value is not None and math.isfinite(value):
                family.add_metric([cell_id, *([str(key)] if key else [])], float(value))
    return family
