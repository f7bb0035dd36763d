"""Opens what a config file describes: the cells' base stations and their meter."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Final

from ranwatt_agent.node import recovery
from ranwatt_agent.node.config import Config, GnbConfig, SrsenbConfig
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.knobs import Knobs
from ranwatt_agent.node.local_stack.comparison import compare_with_stack
from ranwatt_agent.node.local_stack.gnb_slice import check_slice_shares
from ranwatt_agent.node.local_stack.process import stack_pid
from ranwatt_agent.node.meter_identity import meter_id, meter_sources
from ranwatt_agent.node.meters.config import (
    CpuTimeConfig,
    GnbPowerConfig,
    Gpm8213Config,
    PrometheusConfig,
    RaplConfig,
    SiteMeterConfig,
)
from ranwatt_agent.node.meters.cpu_time import CpuTimeMeter
from ranwatt_agent.node.meters.gpm8213 import Gpm8213
from ranwatt_agent.node.meters.meter import OtherNodesMeter, PowerMeter
from ranwatt_agent.node.meters.prometheus import PrometheusQuery
from ranwatt_agent.node.meters.rapl import RaplMeter
from ranwatt_agent.node.meters.sampled import PolledMeter
from ranwatt_agent.node.periods import Feed, PeriodTimer
from ranwatt_agent.node.slack.watch import SrsenbWatch
from ranwatt_agent.node.stack_station import NoStation, StackMeter, StackStation
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.gnb.feed import UdpFeed
from ranwatt_agent.node.stations.launch import Launcher, forward_keyboard
from ranwatt_agent.node.stations.srsenb.feed import SrsenbFeed
from ranwatt_agent.node.stations.srsenb.report_keeper import ReportKeeper
from ranwatt_common.addresses import check_exposure
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Report
from ranwatt_common.undo.journal import Busy, claim

log = logging.getLogger(__name__)

_METER_IN_USE: Final = (
    "another cell's node uses this meter, and one meter serves one node, or its watts would count twice."
    " For cells of one site, give both nodes the same site_id, and leave [meter] out of one."
    " Prometheus queries that share a series are the same meter, and so are the `gnb` and `rapl` meters of"
    " one host. If the gNB is on another machine behind a tunnel, name that machine in meter.host. The other"
    " node may also lower a clock that this stack shares: `node --observe` with [host] prevents that."
)


@dataclass(frozen=True, slots=True)
class CellEquipment:
    """One cell's station, with the meter that it shares with the node's other cells."""

    config: Config
    station: StackStation | NoStation
    meter: PowerMeter
    before_change: Callable[[], None] | None
    """Call this before the first change, to write the undo journal. It is ``None`` when only reading."""

    def await_station(self) -> None:
        """Do what :func:`await_stations` does, for a node's only cell."""
        await_stations([self])


def await_stations(cells: Sequence[CellEquipment], patience_s: float = math.inf) -> list[CellEquipment]:
    """Wait until the cells serve and report. Return those that do, after :func:`prepare_stations`.

    :param patience_s: how long to wait for the other cells, once one cell reports.
    :raises InputError: if a config contradicts the running stack or its files.
    """
    deadline_s = math.inf
    while len(ready := reporting(cells)) < len(cells) and not (ready and time.monotonic() > deadline_s):
        if ready:
            deadline_s = min(deadline_s, time.monotonic() + patience_s)
    prepare_stations(ready, cells)
    return ready


def reporting(cells: Sequence[CellEquipment]) -> list[CellEquipment]:
    """Take a period of each cell, and return the cells that have served and reported in it."""
    return [each for each in cells if _serves(each.station.measure())]


def prepare_stations(ready: Sequence[CellEquipment], cells: Sequence[CellEquipment]) -> None:
    """Check the cells that are ``ready`` against their stacks, and leave out the knobs that those refuse.

    :param cells: all the node's cells.
    :raises InputError: if a config contradicts the running stack or its files.
    """
    for each in reversed(cells):  # The first cell takes the clocks, once it knows the site's stacks.
        try:
            if each in ready and (comparison := compare_with_stack(each.config)) and not comparison.ok:
                raise InputError(comparison.detail)
            if isinstance(station := each.station, StackStation):
                station.knobs.announce(afresh=True)
            if each in ready and each.before_change and isinstance(station, StackStation):
                check_slice_shares(each.config)
                if station.knobs.sleeper:
                    station.knobs.sleeper.method.probe(station.feed.decoder.cells)
                station.knobs.drop_refused()
        except InputError as error:
            raise InputError(f"cell {each.config.cell_id!r}: " * (len(cells) > 1) + str(error)) from None


def _serves(report: Report | None) -> bool:
    return report is not None and (report.applied is None or report.applied.awake)


@contextlib.contextmanager
def open_equipment(
    config: Config, journal: Path, stop: threading.Event, *, control: bool, insecure: bool = False
) -> Iterator[CellEquipment]:
    """Do what :func:`open_cells` does, for a node's only cell."""
    with open_cells([config], journal, stop, control=control, insecure=insecure) as (equipment,):
        yield equipment


@contextlib.contextmanager
def open_cells(
    configs: Sequence[Config],
    journal: Path,
    stop: threading.Event,
    *,
    control: bool,
    insecure: bool = False,
    reports_to_xapp: bool = False,
) -> Iterator[list[CellEquipment]]:
    """Open the meter and each cell's station, launching the stacks if the configs say so.

    :param control: lock the cells and their meter for this process, and restore their baselines on exit.
    :param reports_to_xapp: whether the cells' slots reach the xApp, so that another node of the site may
        lower the clocks under their stacks.
    """
    for config in configs:
        if control and config.station is None:
            raise InputError("the config needs a [station] table")
        if isinstance(config.station, GnbConfig) and config.station.udp:
            check_exposure(config.station.udp, allowed=insecure)
    with contextlib.ExitStack() as stack:
        all_knobs: list[Knobs] = []
        before_changes: list[Callable[[], None] | None] = []
        for config in configs:
            connections = stack.enter_context(contextlib.closing(Connections(config)))
            first, others = next(iter(all_knobs), None), [each.cell_id for each in configs[1:]]
            if control:
                in_charge = recovery.in_charge(journal, connections, first=first, others=others)
                knobs, before_change = stack.enter_context(in_charge)
            else:
                knobs, before_change = Knobs(connections, first=first), None
            # A stack that is only observed needs its clocks too.
            knobs.claims_cpus = reports_to_xapp or (first or knobs).connections.host is not None
            all_knobs.append(knobs)
            before_changes.append(before_change)
        sources = meter_sources(configs[0], stop)
        try:
            for source in sources if control else ():
                stack.enter_context(claim(journal, f"meter {source}"))
        except Busy:
            raise RanwattError(_METER_IN_USE) from None
        meter = stack.enter_context(contextlib.closing(open_meter(configs[0])))
        stations = stack.enter_context(
            open_stations(configs, all_knobs, meter, stop, meter_id(sources) or None)
        )
        launched = []
        for station, siblings in _by_stack(stations).items():
            if process := station.knobs.connections.process:
                stack.callback(Launcher(process, partial(_meant_to_end, siblings)).close)
                launched.append(process)
            if isinstance(enb := station.knobs.connections.config.station, SrsenbConfig):
                stack.callback(ReportKeeper(enb).close)
        if launched:
            forward_keyboard(launched, stop)
        cells = zip(configs, stations, before_changes, strict=True)
        yield [
            CellEquipment(config, station, meter, before_change) for config, station, before_change in cells
        ]


def launch_stacks(configs: Sequence[Config], stop: threading.Event) -> None:
    """Start each stack that has ``launch`` unless it is running, wait for its first report, and leave it.

    :raises RanwattError: if a stack exits before its first report.
    """
    configs = [config for config in configs if config.station and config.station.launch]
    if not configs:
        raise InputError("only a station with `launch` can be launched")
    with contextlib.ExitStack() as stack:
        all_knobs = [Knobs(stack.enter_context(contextlib.closing(Connections(each)))) for each in configs]
        stations = _by_stack(stack.enter_context(open_stations(configs, all_knobs, None, stop)))
        processes = [each.knobs.connections.process for each in stations if each.knobs.connections.process]
        for station, process in zip(stations, processes, strict=True):
            stack.callback(Launcher(process, partial(_meant_to_end, [station]), restarts=False).close)
            if isinstance(enb := station.knobs.connections.config.station, SrsenbConfig):
                stack.callback(ReportKeeper(enb).close)
        while None in [station.measure() for station in stations]:
            for process in processes:
                if not process.running:
                    raise RanwattError(f"{process.name} ended before its first report")


def _by_stack(stations: Sequence[StackStation | NoStation]) -> dict[StackStation, list[StackStation]]:
    """Return all the cells of each stack, under that stack's first cell."""
    stacks: dict[StackStation, list[StackStation]] = {}
    for station in (each for each in stations if isinstance(each, StackStation)):
        config = station.knobs.connections.config
        siblings = (each for each in stacks if config.shares_stack_with(each.knobs.connections.config))
        stacks.setdefault(next(siblings, station), []).append(station)
    return stacks


def _meant_to_end(cells: Sequence[StackStation]) -> bool:
    """Return whether the stack of ``cells`` has announced its shutdown, or all its cells are switched off."""
    if all(each.knobs.sleeper and each.knobs.sleeper.excuses_stack for each in cells):
        return True
    return isinstance(feed := cells[0].feed, SrsenbFeed) and feed.decoder.stopped


@contextlib.contextmanager
def open_stations(
    configs: Sequence[Config],
    all_knobs: Sequence[Knobs],
    meter: PowerMeter | None,
    stop: threading.Event,
    device: str | None = None,
) -> Iterator[list[StackStation | NoStation]]:
    """Open each cell's feed of metrics, with periods that end together.

    :param device: the ``meter_id`` for the cells' Setups.
    """
    periods, stations = PeriodTimer(configs[0].period_ms / 1000, stop), list[StackStation | NoStation]()
    on_power = meter.take if isinstance(meter, StackMeter) else None
    watches: dict[Path, SrsenbWatch] = {}
    with contextlib.ExitStack() as stack:
        for config, knobs in zip(configs, all_knobs, strict=True):
            kind = None if config.meter.kind == "site" else config.meter.kind
            declared = replace(knobs.declare(config.initial_safe), meter=kind, meter_id=device)
            if (feed := _open_feed(knobs.connections)) is None:
                stations.append(NoStation(declared, stop))
                continue
            watch = None
            if isinstance(enb := config.station, SrsenbConfig) and config.needs_slack:
                if enb.console not in watches:
                    cells = [each for each in all_knobs if each.connections.config.shares_stack_with(config)]
                    watches[enb.console] = stack.enter_context(contextlib.closing(_watch(config, cells)))
                watch = watches[enb.console]
            stations.append(StackStation(declared, feed, knobs, periods, on_power, watch))
            stack.callback(stations[-1].close)
        real = [each for each in stations if isinstance(each, StackStation)]
        for station in real:
            station.covered = [each for each in real if each.setup().covered_by == station.setup().cell_id]
        yield stations


def _watch(config: Config, cells: Sequence[Knobs]) -> SrsenbWatch:
    """Time the subframes of one srsenb, for all of its ``cells``."""

    def note_slots(peak_share: float | None) -> None:
        for knobs in cells:
            knobs.note_slots(peak_share)

    return SrsenbWatch(partial(stack_pid, config), config.slot_deadline_us, note_slots)


def _open_feed(connections: Connections) -> Feed | None:
    config = connections.config
    station, period_s = config.station, config.period_ms / 1000
    if isinstance(station, SrsenbConfig) and connections.console:
        return SrsenbFeed(
            station.report, connections.console, station.pci, period_s, connections.restarted.set
        )
    if isinstance(station, GnbConfig) and station.udp:
        return UdpFeed(station.udp, GnbDecoder(station.pci, period_s, carrier=config.carrier))
    return connections.websocket


def open_meter(config: Config) -> PowerMeter:
    match config.meter:
        case RaplConfig() as own:
            rapl = RaplMeter(own.root, dram=own.dram)
            log.info("power is the sum of the RAPL zones %s", ", ".join(rapl.zones))
            return rapl
        case CpuTimeConfig() as own:
            return CpuTimeMeter(own.process, own.idle_w, own.core_w, any_number=config.site is not None)
        case SiteMeterConfig() as own:
            return OtherNodesMeter(excludes_radio=not own.includes_radio)
        case GnbPowerConfig():
            return StackMeter()
        case Gpm8213Config() | PrometheusConfig() as own:
            instrument = (
                PrometheusQuery(own.url, own.query)
                if isinstance(own, PrometheusConfig)
                else Gpm8213(str(own.device or f"socket://{own.address}"), own.baud)
            )
            interval_ms = own.interval_ms or min(config.period_ms / 2, 1000)
            return PolledMeter(instrument, interval_ms / 1000, excludes_radio=not own.includes_radio)
