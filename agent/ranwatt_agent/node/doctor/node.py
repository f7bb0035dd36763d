"""Checks a node's config against the running stack, without setting anything."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Final

from ranwatt_agent.node.config import Config, GnbConfig, SrsenbConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.doctor.host import check_slack
from ranwatt_agent.node.doctor.meter import check_meter
from ranwatt_agent.node.equipment import open_meter, open_stations
from ranwatt_agent.node.findings import Finding, find_program
from ranwatt_agent.node.knobs import Knobs, adjustable
from ranwatt_agent.node.local_stack.comparison import compare_with_stack
from ranwatt_agent.node.meter_identity import meter_sources
from ranwatt_agent.node.meters.meter import PowerMeter
from ranwatt_agent.node.site_config import load_cells
from ranwatt_agent.node.stack_config.gnb_releases import (
    FIRST_WITH_WEBSOCKET,
    POWERS_A_PERIOD,
    as_yaml,
    metrics_settings,
)
from ranwatt_agent.node.stack_station import StackStation
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.kpi.aggregation import IDLE_BPS
from ranwatt_agent.node.stations.srsenb.report_keeper import check_report
from ranwatt_common.addresses import split_address
from ranwatt_common.errors import RanwattError
from ranwatt_common.knobs import CLOCKS
from ranwatt_common.messages import Report

_PERIODS: Final = 3
_TEST_UE_BACKLOG_BITS: Final = 8 * 10_000_000
"""The backlog that each UE of the gNB's test mode always has. The RLC's metrics do not show that traffic."""


def check_config(path: Path) -> list[Finding]:
    """Check a node's config file by watching its stack and meter for a few periods, and return the findings.

    :raises InputError: if the file itself is unusable.
    """
    configs, findings = load_cells(path), []
    with contextlib.ExitStack() as stack:
        cells = [stack.enter_context(contextlib.closing(Connections(config))) for config in configs]
        first, meter = configs[0], None
        for each in cells if cells[0].host else ():
            if each.site_stack:
                each.site_stack.announce()
        all_knobs = [Knobs(each) for each in cells]
        try:
            _check_gnb_meter(first)
            meter = stack.enter_context(contextlib.closing(open_meter(first)))
        except RanwattError as error:
            findings.append(Finding("meter", False, str(error)))
        for config, knobs in zip(configs, all_knobs, strict=True):
            name = f"{config.cell_id}: " if len(configs) > 1 else ""
            findings += (
                replace(each, subject=name + each.subject) for each in _check_cell(config, knobs, meter)
            )
        if first.meter.kind == "site":
            findings.append(
                Finding("meter", True, f"another node of site {first.site_id} must read the meter")
            )
        elif first.meter.kind == "cpu_time" and cells[0].process and not cells[0].process.running:
            findings.append(
                Finding("meter", True, f"the meter has nothing to read until {cells[0].process.name} runs")
            )
        elif meter:
            findings.append(check_meter(first, meter))
    return findings


def _check_cell(config: Config, knobs: Knobs, meter: PowerMeter | None) -> Iterator[Finding]:
    if config.station:
        yield from _check_station(config, knobs.connections, knobs, meter)
        yield from _check_knobs(config, knobs, meter)
    if isinstance(config.station, SrsenbConfig) and (report := check_report(config.station)):
        yield report
    if comparison := compare_with_stack(config):
        yield comparison


def stack_lines(config: Config) -> str:
    """Return the lines that the stack's own config file needs, so that it sends this node its metrics."""
    station, period_ms = config.station, config.period_ms
    if isinstance(station, SrsenbConfig):
        return (
            "In enb.conf:\n[expert]\nreport_json_enable = true\n"
            f"report_json_filename = {station.report}\nmetrics_period_secs = {period_ms / 1000:g}"
        )
    assert isinstance(station, GnbConfig)
    address = split_address(station.websocket or station.udp or "")

    def lines(release: str) -> str:
        power, latencies = config.meter.kind == "gnb", config.needs_slack
        return as_yaml(metrics_settings(release, address, period_ms, power=power, latencies=latencies))

    if station.udp:
        return (
            f"In the gNB's YAML, for 24.10:\n{lines('24.10')}\nFor 25.04:\n{lines('25.04')}\n"
            "From 25.10 there is no UDP: use station.websocket."
        )
    return f"In the gNB's YAML, from 25.10 (before that, use station.udp):\n{lines(FIRST_WITH_WEBSOCKET)}"


def _check_gnb_meter(config: Config) -> None:
    """Raise the error with which a node would refuse a ``gnb`` meter. Waits a few periods for UDP metrics."""
    if config.meter.kind == "gnb":
        stop = threading.Event()
        timer = threading.Timer(_PERIODS * config.period_ms / 1000, stop.set)
        with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
            timer.start()
            stack.callback(timer.cancel)
            meter_sources(config, stop)


def _power_period(config: Config) -> str:
    return f"app_usage_report_period: {config.period_ms // POWERS_A_PERIOD}"


def _check_station(
    config: Config, connections: Connections, knobs: Knobs, meter: PowerMeter | None
) -> Iterator[Finding]:
    stack = config.station
    if stack and connections.console:
        try:
            if connections.console.has_reader:
                connections.console.check_reader()
                yield Finding("console", True, f"the stack has {stack.console} open")
            elif stack.launch:
                later = "`ranwatt-agent launch` starts it, so that its metrics can be checked too"
                yield find_program(stack.kind, stack.launch[0], config.folder, later)
                yield from _check_sleep(config, knobs, None)
                return
            else:
                remedy = f"Start the stack with:\nmkfifo -m 600 {stack.console}\nCOMMAND <> {stack.console}"
                yield Finding("console", False, f"no process has {stack.console} open", remedy)
        except (RanwattError, OSError) as error:
            yield Finding("console", False, str(error))

    reports: list[Report] = []
    try:
        with open_stations([config], [knobs], meter, threading.Event()) as (station,):
            assert isinstance(station, StackStation)
            while len(reports) < _PERIODS and (report := station.measure()):
                reports.append(report)
            slack = check_slack(station, reports)
    except (RanwattError, OSError) as error:
        yield Finding("metrics", False, str(error), stack_lines(config))
        return
    if len(reports) < _PERIODS:
        yield Finding(
            "metrics", False, f"the base station is silent: {station.complaint}", stack_lines(config)
        )
        return
    yield Finding("metrics", True, f"the base station reports, with {reports[-1].ue_count} UE(s)")
    shortest_ms = min(report.duration_ms or 0 for report in reports[1:])
    if shortest_ms > 1.4 * config.period_ms:
        detail = f"the stack reports every {shortest_ms} ms, and period_ms is {config.period_ms}"
        yield Finding("period", False, detail, stack_lines(config))
    if isinstance(decoder := station.feed.decoder, GnbDecoder):
        yield from _check_layers(config, decoder, reports[-1])
        if mismatch := decoder.carrier_watch.problem.text:
            yield Finding(
                "carrier", False, mismatch, "Make station.prbs and [station.nr] match the gNB's YAML."
            )
    if config.needs_slack:
        yield slack
    yield from _check_sleep(config, knobs, station.feed.decoder.cells)


def _check_sleep(config: Config, knobs: Knobs, cells: int | None) -> Iterator[Finding]:
    """Check a cell's way to sleep without trying it. ``cells`` is the number that its running stack has."""
    if not (config.sleep and knobs.sleeper):
        return
    yield from knobs.sleeper.method.check()
    try:
        if cells is not None:
            knobs.sleeper.method.probe(cells)
    except RanwattError as error:
        yield Finding("sleep", False, str(error))
        return
    cover = config.sleep.covered_by
    when = (
        f"while {cover} can take its users"
        if cover
        else "only by the clock or by an order, as it has no cover"
    )
    detail = f'the cell can sleep by "{config.sleep.by}", {when}'
    yield Finding("sleep", True, detail, "doctor did not try it: `ranwatt-agent calibrate --sleep` does.")


def _check_layers(config: Config, decoder: GnbDecoder, report: Report) -> Iterator[Finding]:
    if "rlc_metrics" not in decoder.kinds:
        remedy = "In the gNB's YAML, from 25.04:\nmetrics:\n  layers: {enable_rlc: true}"
        if (report.downlink.throughput_bps or 0) < IDLE_BPS:
            yield Finding("arrivals", True, "RLC metrics cannot be checked without downlink traffic")
        elif report.downlink.backlog_bits == _TEST_UE_BACKLOG_BITS * (report.ue_count or 0):
            yield Finding("arrivals", True, "the UEs are the gNB's test mode, which gives no RLC metrics")
        else:
            yield Finding("arrivals", False, "without RLC metrics, downlink drops go unseen", remedy)
    if config.meter.kind == "gnb" and "app_resource_usage" in decoder.kinds:
        power_ms = 1000 * decoder.power_cadence.usual_s
        if power_ms > 2 * config.period_ms / POWERS_A_PERIOD:  # Twice leaves room for jitter.
            detail = f"the gNB gives its power every {power_ms:.0f} ms, so a reading mixes two actions"
            remedy = f"In the gNB's YAML:\nmetrics:\n  periodicity: {{{_power_period(config)}}}"
            yield Finding("power period", False, detail, remedy)


def _check_knobs(config: Config, knobs: Knobs, meter: PowerMeter | None) -> Iterator[Finding]:
    for actuator in knobs.actuators:
        yield from actuator.check()
    names = adjustable(knobs.space)
    for clock in (config.host.clocks or CLOCKS[:1]) if config.host and config.host.clocks != () else ():
        if clock not in names:
            yield Finding(clock, False, "[host] asks for this clock, but the host cannot set it")
    by_console = any(own.console for own in config.knobs.values())
    remedy = "Console lines were not sent: the node tries them when it starts." if by_console else ""
    if "tx_power_db" in names and meter and meter.excludes_radio and not config.amplifier:
        names.remove("tx_power_db")
        remedy = "tx_power_db stays fixed while the meter cannot see the amplifier: "
        remedy += "add [amplifier], or includes_radio = true for a meter that does."
    detail = ", ".join(names) or "none can be set, so the node can only observe"
    yield Finding("knobs", bool(names) or config.site_id is not None, detail, remedy)  # A cover needs none.
