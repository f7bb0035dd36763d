"""Identifies what a node's meter reads, so that two cells never count the same watts."""

import contextlib
import hashlib
import logging
import os
import socket
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from ranwatt_agent.linux.clocks.restore import BOOT_ID
from ranwatt_agent.linux.clocks.topology import packages
from ranwatt_agent.linux.machine import Machine
from ranwatt_agent.node.config import Config, GnbConfig
from ranwatt_agent.node.meters.config import (
    CpuTimeConfig,
    GnbPowerConfig,
    Gpm8213Config,
    PrometheusConfig,
    RaplConfig,
    SiteMeterConfig,
)
from ranwatt_agent.node.meters.prometheus import PrometheusQuery, split_login
from ranwatt_agent.node.meters.promql import matchers, selectors
from ranwatt_agent.node.stations.base_station import Stopped
from ranwatt_agent.node.stations.gnb.decoder import GnbDecoder
from ranwatt_agent.node.stations.gnb.feed import UdpFeed
from ranwatt_common.addresses import is_loopback, is_own, split_address
from ranwatt_common.callers import Untrusted
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import MAX_ID_LENGTH

log = logging.getLogger(__name__)

_HASH_DIGITS: Final = 12
_MAX_SOURCES: Final = 256
"""The most sources of one meter that a node locks. Each lock keeps a file open."""


def meter_sources(config: Config, stop: threading.Event) -> list[str]:
    """Return a hash for each source that the config's meter reads: a device, or each Prometheus series.

    A gNB that sends UDP metrics from beyond loopback is known only by their sender, so this waits for them.

    :raises Stopped: if ``stop`` is set during that wait.
    :raises InputError: for the ``gnb`` meter of a gNB on this host, if the host has several CPU packages.
    """
    hashes = {hashlib.sha256(repr(source).encode()).hexdigest() for source in _sources(config, stop)}
    return sorted(digest[:_HASH_DIGITS] for digest in hashes)[:_MAX_SOURCES]


def meter_id(sources: Sequence[str]) -> str:
    """Return the ``meter_id`` for a cell's Setup: as many of the sources as fit, joined by ``+``."""
    return "+".join(sources[: MAX_ID_LENGTH // (_HASH_DIGITS + 1)])


def _sources(config: Config, stop: threading.Event) -> list[tuple[object, ...]]:
    match config.meter, config.station:
        case RaplConfig(root=root), _:
            # A host has one set of counters, wherever a container mounts them. sysfs has no blocks.
            in_sysfs = root.exists() and os.statvfs(root).f_blocks == 0
            return [("rapl", _this_host()) if in_sysfs else ("rapl", _this_host(), str(root.resolve()))]
        case GnbPowerConfig(host=host), GnbConfig() as gnb:  # The gNB reads its own host's RAPL.
            ip = _resolve(host or _gnb_host(gnb, stop))
            if not (is_own(ip) or _is_container(ip)):
                return [("rapl", ip)]
            _check_one_package()
            return [("rapl", _this_host())]
        case Gpm8213Config(device=Path() as device), _:
            return [("device", _this_host(), str(device.resolve()))]
        case Gpm8213Config(address=str(address)), _:
            return [("socket", *_endpoint(*split_address(address)))]
        case PrometheusConfig(url=url, query=query), _:
            server = urlsplit(split_login(url)[0])
            port = server.port or (443 if server.scheme == "https" else 80)
            place = *_endpoint(server.hostname or "", port), server.path.rstrip("/")
            return [("series", *place, labels) for labels in _series(url, query)]
        case SiteMeterConfig(), _:
            return []
        case CpuTimeConfig(process=process), _:
            return [("process", _this_host(), Path("/proc/self/ns/pid").readlink(), process)]
    return [("cell", config.cell_id)]


def _host_root() -> Path:
    """Return the folder that holds this host's ``sys`` and ``proc``."""
    return Path(os.environ.get("RANWATT_HOST_ROOT", "/"))


def _check_one_package() -> None:
    """Refuse the ``gnb`` meter if this host has several CPU packages, since a gNB reads only the first."""
    machine, count = Machine(_host_root()), 0
    with contextlib.suppress(OSError):  # A container may hide the CPUs' topology.
        count = len(packages(machine, machine.online_cpus()))
    if count > 1:
        raise InputError(
            f"the `gnb` meter reads only the first of this host's {count} CPU packages: set meter.kind to "
            '"rapl", which reads them all. If the gNB is on another machine behind a tunnel, name that '
            "machine in meter.host"
        )


def _gnb_host(gnb: GnbConfig, stop: threading.Event) -> str:
    """Return the name or address of the gNB's host, as this node sees it."""
    if gnb.udp is None or is_loopback(gnb.udp):
        return split_address(gnb.websocket or gnb.udp or "")[0]
    log.info("waiting for the gNB's metrics on %s, to learn whose power they hold", gnb.udp)
    with contextlib.closing(UdpFeed(gnb.udp, GnbDecoder(gnb.pci))) as feed:
        while not stop.is_set():
            with contextlib.suppress(Untrusted):  # The feed has logged the sender that it refused.
                if feed.poll(0.25) or feed.decoder.kinds:
                    return feed.sender
    raise Stopped


def _series(url: str, query: str) -> list[object]:
    """Return the labels of each series that a query reads, whatever it then computes from them.

    If the server has no series for a selector, the selector itself is used, without spacing and quoting.
    """
    server = PrometheusQuery(url, query)
    found: list[object] = []
    for selector in selectors(query):
        try:
            series = [sorted(labels.items()) for labels in server.series(selector) if labels]
        except (RanwattError, OSError):
            series = []
        found += series or [matchers(selector)]
    return found or [query]


def _this_host() -> str:
    """Return an id for this host: the kernel's boot id, which all of the host's containers share."""
    return Path("/", BOOT_ID).read_text()


def _endpoint(host: str, port: int) -> tuple[object, ...]:
    ip = _resolve(host)
    if not is_loopback(f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"):
        return ip, port
    return _this_host(), Path("/proc/self/ns/net").readlink(), port


def _resolve(host: str) -> str:
    """Return a host's first address in sorted order, or the name itself if it has none."""
    try:
        return min(str(address[0]) for *_, address in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return host


def _is_container(ip: str) -> bool:
    """Tell whether an IPv4 address is on a bridge that joins only this host's containers, as Docker's do."""
    with contextlib.suppress(OSError):
        address = int.from_bytes(socket.inet_pton(socket.AF_INET, ip), sys.byteorder)
        for route in (_host_root() / "proc/net/route").read_text().splitlines()[1:]:
            interface, network, gateway, _, _, _, _, mask, *_ = route.split()
            ports = _host_root() / "sys/class/net" / interface / "brif"
            if address & int(mask, 16) == int(network, 16) and not int(gateway, 16) and ports.is_dir():
                return all(port.name.startswith("veth") for port in ports.iterdir())
    return False
