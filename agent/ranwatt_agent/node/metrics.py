"""The node's own Prometheus metrics. What is unknown is left out, never shown as zero."""

import contextlib
import logging
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from ranwatt_agent.node.knobs import adjustable
from ranwatt_agent.node.loop import Node, NodeCell, Period
from ranwatt_agent.node.stack_station import StackStation
from ranwatt_common.guard import Trouble
from ranwatt_common.http import HttpServer
from ranwatt_common.knobs import CLOCKS

log = logging.getLogger(__name__)


class NodeMetrics(Collector):
    """Collects the metrics of a node's cells for Prometheus, given their stations by cell id."""

    def __init__(self, stations: Mapping[str, StackStation]) -> None:
        self._cells = {cell_id: _CellMetrics(cell_id, station) for cell_id, station in stations.items()}
        self._node: Node | None = None

    def follow(self, node: Node) -> None:
        """Add the metrics of the control loop, for each cell from the time that it joins the loop."""
        self._node = node

    def note(self, period: Period) -> None:
        self._cells[period.cell_id].note(period)

    def collect(self) -> Iterator[Metric]:
        families: dict[str, Metric] = {}
        running = self._node.by_id if self._node else {}
        for cell_id, cell in self._cells.items():
            for family in cell.collect(running.get(cell_id)):
                if (first := families.setdefault(family.name, family)) is not family:
                    first.samples += family.samples
        yield from families.values()


class _CellMetrics:
    def __init__(self, cell_id: str, station: StackStation) -> None:
        self._cell_id, self._station = cell_id, station
        self._last: Period | None = None
        self._late_slots: int | None = None

    def note(self, period: Period) -> None:
        self._last = period
        if (late := period.report.processing.late_slots) is not None:
            self._late_slots = (self._late_slots or 0) + late

    def collect(self, node: NodeCell | None) -> Iterator[Metric]:
        station = self._station
        reporting = node is not None and station.complaint is None
        stream = node.stream if node else None
        yield self._one("station_up", "Whether the base station is reporting, or the cell sleeps.", reporting)
        yield self._one("xapp_up", "Whether the xApp is answering.", bool(stream and stream.connected))
        yield self._one("periods_total", "Periods reported.", self._last.report.sequence if self._last else 0)
        yield self._one(
            "malformed_records_total", "Unreadable records from the stack.", station.feed.decoder.malformed
        )
        if sleeper := station.knobs.sleeper:
            failing = sleeper.wake_problem is not None
            yield self._one(
                "awake", "Whether the cell serves, and is neither asleep nor waking.", sleeper.serving
            )
            yield self._one(
                "wake_failing", "Whether the cell has failed to wake, and is still trying.", failing
            )
            yield self._one(
                "wake_failures_total", "Tries to wake the cell that failed.", sleeper.wake_failures
            )
            yield self._one("sleep_failures_total", "Tries to sleep that failed.", sleeper.sleep_failures)
        if node is None or stream is None:
            return
        cell, guard = node.cell, node.cell.guard
        yield self._one("unmetered_periods_total", "Periods without a power reading.", cell.unmetered_periods)
        if reporting and cell.metered is not None:
            yield self._one("meter_up", "Whether the last period had a power reading.", cell.metered)
        yield self._one("xapp_connections_total", "Streams that the xApp accepted.", stream.connections)
        yield self._one(
            "dropped_reports_total", "Reports dropped while the xApp did not answer.", stream.dropped
        )
        yield self._one(
            "setting_failures_total", "Settings that were refused or undeliverable.", guard.failures
        )
        yield self._one(
            "observe_only", "Whether the node only observes, and sets no knob.", cell.setup.observe_only
        )
        troubles = {trouble.value: guard.troubles[trouble] for trouble in Trouble}
        yield self._each(
            "guard_restores_total", "Times that the guard overrode the xApp's action.", "reason", troubles
        )
        idle = {*guard.ineffective, *station.knobs.given_up}
        flags = {knob: knob in idle for knob in adjustable(cell.setup.actions)}
        yield self._each("setting_without_effect", "Whether the stack ignores the knob.", "knob", flags)
        if not set(CLOCKS).isdisjoint(flags):
            raises = station.knobs.host.raises
            yield self._one("clock_raises_total", "Times that the node raised the clocks by itself.", raises)
        if self._late_slots is not None:
            yield self._one("late_slots_total", "Slots that missed their deadline.", self._late_slots)
        if reporting and self._last:
            yield from self._period(self._last)

    def _period(self, period: Period) -> Iterator[Metric]:
        report = period.report
        sources = {source: source == period.source for source in ("xapp", "fallback", "guard", "baseline")}
        yield self._each("action_source", "Who chose the action.", "source", sources)
        yield self._each(
            "chosen", "Each knob's level chosen for this period.", "knob", dict(period.action.items())
        )
        if report.applied:
            yield self._each(
                "applied",
                "Each knob's level in force in the last period.",
                "knob",
                dict(report.applied.items()),
            )
        modelled_w = report.modelled_power_w
        parts = {"modelled": modelled_w} if modelled_w is not None else {}
        if report.power_w is not None and modelled_w != report.power_w:
            parts["measured"] = report.power_w - (modelled_w or 0.0)
        if parts:
            yield self._each("power_watts", "Mean power in the last period.", "origin", parts)
        if (peak := report.processing.peak_share) is not None:
            yield self._one("slot_peak_ratio", "The slowest slot's time over the time allowed.", peak)
        if (mean := report.processing.mean_share) is not None:
            yield self._one("slot_mean_ratio", "The mean slot's time over the time allowed.", mean)
        if report.ue_count is not None:
            yield self._one("ues", "UEs that the base station lists.", report.ue_count)

    def _one(self, name: str, description: str, value: float) -> Metric:
        family = _family(name, description, ["cell"])
        family.add_metric([self._cell_id], value)
        return family

    def _each(self, name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
        family = _family(name, description, ["cell", label])
        for key, value in values.items():
            family.add_metric([self._cell_id, key], value)
        return family


def _family(name: str, description: str, labels: list[str]) -> CounterMetricFamily | GaugeMetricFamily:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    return kind(f"ranwatt_node_{name}", description, labels=labels)


@contextlib.contextmanager
def serve_metrics(metrics: NodeMetrics, address: str) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(metrics)
    ProcessCollector(registry=registry)
    with contextlib.closing(HttpServer(address, registry)) as server:
        log.info("metrics are at http://%s/metrics", server.address)
        yield
