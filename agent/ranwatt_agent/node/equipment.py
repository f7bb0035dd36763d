"""Opens what a config file describes: the base station and its meter."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Final

from ranwatt_agent.node import recovery
from ranwatt_agent.node.config import (
    Config,
    CpuTimeConfig,
    GnbConfig,
    GnbPowerConfig,
    Gpm8213Config,
    PrometheusConfig,
    RaplConfig,
    SrsenbConfig,
)
from ranwatt_agent.node.connections import Connections
from ranwatt_agent.node.knobs import Knobs
from ranwatt_agent.node.local_stack.comparison import compare_with_stack
from ranwatt_agent.node.local_stack.gnb_slice import check_slice_shares
from ranwatt_agent.node.local_stack.process import stack_pid
from ranwatt_agent.node.meter_identity import meter_id, meter_sources
from ranwatt_agent.node.meters.cpu_time import CpuTimeMeter
from ranwatt_agent.node.meters.gpm8213 import Gpm8213
from ranwatt_agent.node.meters.meter import PowerMeter
from ranwatt_agent.node.meters.prometheus import PrometheusQuery
from ranwatt_agent.node.meters.rapl import RaplMeter
from ranwatt_agent.node.meters.sampled import PolledMeter
from ranwatt_agent.node.slack.watch import SrsenbWatch
from ranwatt_agent.node.stack_station import Feed, NoStation, StackMeter, StackStation
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.gnb.feed import UdpFeed
from ranwatt_agent.node.stations.srsenb.feed import SrsenbFeed
from ranwatt_agent.node.stations.srsenb.launch import Launcher
from ranwatt_agent.node.stations.srsenb.report_keeper import ReportKeeper
from ranwatt_common.addresses import check_exposure
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.undo.journal import Busy, claim

log = logging.getLogger(__name__)

_METER_IN_USE: Final = (
    "another cell's node uses this meter, and one meter serves one cell, or its watts would count twice."
    " Prometheus queries that share a series are the same meter, and so are the `gnb` and `rapl` meters of"
    " one host. If the gNB is on another machine behind a tunnel, name that machine in meter.host. The other"
    " node may also lower a clock that this stack shares: `node --observe` with [host] prevents that."
)


@dataclass(frozen=True, slots=True)
class Equipment:
    config: Config
    station: StackStation | NoStation
    meter: PowerMeter
    before_change: Callable[[], None] | None
    """Call this before the first change, to write the undo journal. It is ``None`` when only reading."""

    def await_station(self) -> None:
        """Wait for the stack's first report, and leave out the knobs that it then refuses.

        :raises InputError: if the config contradicts the running stack's own files.
        """
        while self.station.measure() is None:
            pass
        if (comparison := compare_with_stack(self.config)) and not comparison.ok:
            raise InputError(comparison.detail)
        if self.before_change and isinstance(self.station, StackStation):
            check_slice_shares(self.config)
            self.station.knobs.drop_refused()


@contextlib.contextmanager
def open_equipment(
    config: Config, journal: Path, stop: threading.Event, *, control: bool, insecure: bool = False
) -> Iterator[Equipment]:
    """Open the meter and the station, launching srsenb if the config says so.

    :param control: lock the cell and its meter for this process, and restore the cell's baseline on exit.
    """
    if control and config.station is None:
        raise InputError("the config needs a [station] table")
    if isinstance(config.station, GnbConfig) and config.station.udp:
        check_exposure(config.station.udp, allowed=insecure)
    with contextlib.ExitStack() as stack:
        connections = stack.enter_context(contextlib.closing(Connections(config)))
        if control:
            knobs, before_change = stack.enter_context(recovery.in_charge(journal, connections))
        else:
            knobs, before_change = Knobs(connections), None
            knobs.claims_cpus = True  # A stack that is only observed needs its clocks too.
        sources = meter_sources(config, stop)
        try:
            for source in sources if control else ():
                stack.enter_context(claim(journal, f"meter {source}"))
        except Busy:
            raise RanwattError(_METER_IN_USE) from None
        meter = stack.enter_context(contextlib.closing(open_meter(config)))
        station = open_station(config, connections, knobs, meter, stop, meter_id(sources))
        stack.callback(station.close)
        if launches_srsenb(config):
            stack.callback(_launcher(config, connections, station, stop).close)
        elif isinstance(config.station, SrsenbConfig):
            stack.callback(ReportKeeper(config.station).close)
        yield Equipment(config, station, meter, before_change)


def launches_srsenb(config: Config) -> bool:
    return isinstance(config.station, SrsenbConfig) and config.station.launch is not None


def launch_srsenb(config: Config, stop: threading.Event) -> None:
    """Start the config's srsenb unless it is running, wait for its first report, and leave it running.

    :raises RanwattError: if srsenb exits before its first report.
    """
    if not launches_srsenb(config):
        raise InputError('only a station of kind "srsenb" with `launch` can be launched')
    with (
        contextlib.closing(Connections(config)) as connections,
        contextlib.closing(open_station(config, connections, Knobs(connections), None, stop)) as station,
        contextlib.closing(_launcher(config, connections, station, stop, attend=False)),
    ):
        while station.measure() is None:
            if connections.console and not connections.console.has_reader:
                raise RanwattError("srsenb ended before its first report")


def _launcher(
    config: Config,
    connections: Connections,
    station: StackStation | NoStation,
    stop: threading.Event,
    *,
    attend: bool = True,
) -> Launcher:
    assert isinstance(config.station, SrsenbConfig) and isinstance(station, StackStation)
    feed, period_s = station.feed, config.period_ms / 1000
    assert connections.console and isinstance(feed, SrsenbFeed)
    return Launcher(
        config.station,
        period_s,
        config.folder,
        connections.console,
        lambda: feed.decoder.stopped,
        stop,
        attend=attend,
    )


def open_station(
    config: Config,
    connections: Connections,
    knobs: Knobs,
    meter: PowerMeter | None,
    stop: threading.Event,
    device: str | None = None,
) -> StackStation | NoStation:
    """Open the base station's feed of metrics. ``device`` is the ``meter_id`` for the cell's Setup."""
    station, period_s = config.station, config.period_ms / 1000
    declared = replace(knobs.declare(config.initial_safe), meter=config.meter.kind, meter_id=device)
    feed: Feed
    if isinstance(station, SrsenbConfig) and connections.console:
        feed = SrsenbFeed(station.report, connections.console, station.pci, period_s, knobs.invalidate)
    elif isinstance(station, GnbConfig) and station.udp:
        feed = UdpFeed(station.udp, GnbDecoder(station.pci, period_s, carrier=config.carrier))
    elif connections.websocket:
        feed = connections.websocket
    else:
        return NoStation(declared, stop)
    on_power = meter.take if isinstance(meter, StackMeter) else None
    watch = None
    if isinstance(station, SrsenbConfig) and config.needs_slack:
        watch = SrsenbWatch(partial(stack_pid, config), config.slot_deadline_us, knobs.host.note_slots)
    return StackStation(declared, feed, knobs, stop, on_power, watch)


def open_meter(config: Config) -> PowerMeter:
    match config.meter:
        case RaplConfig() as own:
            rapl = RaplMeter(own.root, dram=own.dram)
            log.info("power is the sum of the RAPL zones %s", ", ".join(rapl.zones))
            return rapl
        case CpuTimeConfig() as own:
            return CpuTimeMeter(own.process, own.idle_w, own.core_w)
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
