"""Checks a node's config against the running stack, without setting anything."""

import contextlib
import shutil
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from ranwatt_agent.node.config import Config, GnbConfig, SrsenbConfig, load_config
from ranwatt_agent.node.knobs import adjustable
from ranwatt_agent.node.live import LiveStation
from ranwatt_agent.node.site import open_meter, open_station
from ranwatt_agent.node.srsran.gnb_json import GnbDecoder
from ranwatt_agent.node.wiring import Wires
from ranwatt_agent.power.meter import PowerMeter
from ranwatt_agent.power.sampled import PolledMeter
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Report
from ranwatt_common.transport import split_address

_PERIODS: Final = 3


@dataclass(frozen=True, slots=True)
class Finding:
    subject: str
    ok: bool
    detail: str
    remedy: str = ""
    """May be several lines, such as those that the stack's own config lacks."""


def check_config(path: Path) -> list[Finding]:
    """Watch the stack and the meter for a few periods.

    :raises InputError: if the file itself is unusable.
    """
    config, findings = load_config(path), []
    with contextlib.ExitStack() as stack:
        wires = stack.enter_context(contextlib.closing(Wires(config)))
        meter = None
        try:
            meter = stack.enter_context(contextlib.closing(open_meter(config)))
        except RanwattError as error:
            findings.append(Finding("meter", False, str(error)))
        if config.station:
            findings += _check_station(config, wires, meter)
            findings += _check_knobs(config, wires, meter)
        if meter:
            findings.append(_check_meter(config, meter))
    return findings


def stack_lines(config: Config) -> str:
    """Return what the stack's own config needs for this node."""
    station, period_ms = config.station, config.period_ms
    if isinstance(station, SrsenbConfig):
        return (
            "In enb.conf:\n[expert]\nreport_json_enable = true\n"
            f"report_json_filename = {station.report}\nmetrics_period_secs = {period_ms / 1000:g}"
        )
    assert isinstance(station, GnbConfig)
    host, port = split_address(station.websocket or station.udp or "")
    if station.udp:
        where = f"addr: {host}, port: {port}"
        return (
            "In the gNB's YAML, for 24.04 and 24.10:\n"
            f"metrics: {{enable_json_metrics: true, {where}}}\n"
            f"For 25.04:\nmetrics: {{enable_json: true, {where}}}\n"
            "From 25.10 there is no UDP: use station.websocket."
        )
    return (
        "In the gNB's YAML, from 25.10 (before that, use station.udp):\n"
        f"remote_control: {{enabled: true, bind_addr: {host}, port: {port}}}\n"
        "metrics:\n  enable_json: true\n"
        "  layers: {enable_sched: true, enable_rlc: true, enable_app_usage: true}\n"
        f"  periodicity: {{du_report_period: {period_ms}, app_usage_report_period: {period_ms}}}"
    )


def _check_station(config: Config, wires: Wires, meter: PowerMeter | None) -> Iterator[Finding]:
    stack = config.station
    if stack and wires.console:
        try:
            if wires.console.has_reader:
                wires.console.check_reader()
                yield Finding("console", True, f"the stack holds {stack.console}")
            elif isinstance(stack, SrsenbConfig) and stack.launch:
                yield _check_program("srsenb", stack.launch[0], config.folder, "the node will start it")
                return
            else:
                remedy = f"Start the stack with:\nmkfifo {stack.console}\nCOMMAND <> {stack.console}"
                yield Finding("console", False, f"nothing holds {stack.console}", remedy)
        except (RanwattError, OSError) as error:
            yield Finding("console", False, str(error))

    reports: list[Report] = []
    try:
        with contextlib.closing(open_station(config, wires, meter, threading.Event())) as station:
            assert isinstance(station, LiveStation)
            while len(reports) < _PERIODS and (report := station.measure()):
                reports.append(report)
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
        detail = f"it reports every {shortest_ms} ms, and period_ms is {config.period_ms}"
        yield Finding("period", False, detail, stack_lines(config))
    decoder = station.feed.decoder
    if isinstance(decoder, GnbDecoder) and reports[-1].ue_count and "rlc_metrics" not in decoder.kinds:
        remedy = "In the gNB's YAML, from 25.04:\nmetrics:\n  layers: {enable_rlc: true}"
        yield Finding("arrivals", False, "without RLC metrics, downlink drops go unseen", remedy)
    if isinstance(stack, GnbConfig) and stack.slice:
        member = ", ".join(
            f"{k}: {v}" for k, v in stack.slice.model_dump(exclude={"plmn"}, exclude_none=True).items()
        )
        remedy = "Make sure that the gNB's YAML has this, and that the UEs use it:\n"
        remedy += f"cell_cfg:\n  slicing: [{{{member}}}]"
        yield Finding(
            "slice", decoder.cells == 1, f"the gNB has {decoder.cells} cell(s), and the cap needs 1", remedy
        )


def _check_knobs(config: Config, wires: Wires, meter: PowerMeter | None) -> Iterator[Finding]:
    for knob, own in config.knobs.items():
        if own.program:
            yield _check_program(knob, own.program[0], config.folder, "it was not run")
    if wires.shaper:
        try:
            wires.shaper.check()
            yield Finding("shaper", True, "the device has no qdisc of its own")
        except RanwattError as error:
            yield Finding("shaper", False, str(error))
    knobs = adjustable(wires.knobs.space)
    by_console = any(own.console for own in config.knobs.values())
    remedy = "Console lines were not sent: the node tries them when it starts." if by_console else ""
    if "tx_power_db" in knobs and meter and meter.excludes_radio and not config.amplifier:
        knobs.remove("tx_power_db")
        remedy = "tx_power_db stays fixed while the meter cannot see the amplifier: "
        remedy += "add [amplifier], or includes_radio = true for a meter that does."
    yield Finding(
        "knobs", bool(knobs), ", ".join(knobs) or "none can be set, so the node can only observe", remedy
    )


def _check_program(subject: str, program: str, folder: Path, more: str) -> Finding:
    found = shutil.which(folder / program if "/" in program else program)
    return Finding(
        subject, bool(found), f"{found} is there, and {more}" if found else f"cannot run {program}"
    )


def _check_meter(config: Config, meter: PowerMeter) -> Finding:
    for _ in range(_PERIODS):
        time.sleep(min(config.period_ms / 1000, 1.0))
        if reading := meter.read():
            origin = "measured" if reading.modelled_power_w is None else "modelled"
            zones = f" in {', '.join(meter.zones)}" if hasattr(meter, "zones") else ""
            return Finding("meter", True, f"{reading.power_w:.2f} W, {origin}{zones}")
    if config.meter.kind == "gnb":
        remedy = "Let the gNB read RAPL, which is root's alone, and in its YAML, from 25.04:\n"
        remedy += "metrics:\n  layers: {enable_app_usage: true}"
        return Finding("meter", False, "the gNB gives no power, or 0 W", remedy)
    if config.meter.kind == "cpu_time":
        return Finding("meter", False, f"there is not exactly one process called {config.meter.process}")
    complaint = meter.complaint if isinstance(meter, PolledMeter) else None
    return Finding("meter", False, complaint or "it gives no reading")
