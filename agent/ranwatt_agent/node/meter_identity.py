"""Identifies the device that a node's meter reads, so that two nodes that read one device get one id."""

import contextlib
import hashlib
import os
import re
import socket
import sys
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from ranwatt_agent.linux.clocks.restore import BOOT_ID
from ranwatt_agent.node.config import (
    Config,
    CpuTimeConfig,
    GnbConfig,
    GnbPowerConfig,
    Gpm8213Config,
    PrometheusConfig,
    RaplConfig,
)
from ranwatt_agent.node.meters.prometheus import PrometheusQuery, split_login
from ranwatt_common.addresses import is_loopback, split_address
from ranwatt_common.errors import RanwattError

_ROOT: Final = Path("/")
_STRING: Final = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"""
_LABELS: Final = rf"""\{{(?:{_STRING}|[^}}"'`])*\}}"""
_TOKEN: Final = re.compile(
    rf"""{_STRING} | \#.* | \[[^\]]*\] | \d[\w.]*
    | \b(?:by|without|on|ignoring|group_left|group_right)\s*\([^)]*\)
    | [a-z_][\w:]*(?=\s*(?:\(|(?:by|without)\s*\())
    | \b(?:and|or|unless|bool|offset|atan2|group_left|group_right|inf|nan)(?![\w:])
    | (?P<selector>[a-z_:][\w:]*(?:\s*{_LABELS})? | {_LABELS})""",
    re.VERBOSE | re.IGNORECASE,
)
"""Matches PromQL's tokens. Only the group ``selector`` is used: the other branches skip all else."""
_MATCHER: Final = re.compile(rf"(\w+)\s*(=~|!~|!=|=)\s*({_STRING})")


def meter_id(config: Config) -> str:
    """Return the id of the config's meter, for the cell's Setup. The id is a hash, to hide any address."""
    return hashlib.sha256(repr(_device(config)).encode()).hexdigest()[:32]


def _device(config: Config) -> tuple[object, ...]:
    match config.meter, config.station:
        case RaplConfig(root=root), _:
            # A host has one set of counters, wherever a container mounts them. sysfs has no blocks.
            in_sysfs = root.exists() and os.statvfs(root).f_blocks == 0
            return ("rapl", _this_host()) if in_sysfs else ("rapl", _this_host(), str(root.resolve()))
        case GnbPowerConfig(), GnbConfig(websocket=str(address)):  # The gNB reads its own host's RAPL.
            ip = _resolve(split_address(address)[0])
            return "rapl", _this_host() if _is_own(ip) or _is_container(ip) else ip
        case GnbPowerConfig(), GnbConfig(
            udp=str(address)
        ):  # Only this host reaches its loopback or its bridges.
            host, port = split_address(address)
            return (
                ("rapl", _this_host())
                if is_loopback(address) or _is_container(_resolve(host))
                else ("udp", _this_host(), host, port)
            )
        case Gpm8213Config(device=Path() as device), _:
            return "device", _this_host(), str(device.resolve())
        case Gpm8213Config(address=str(address)), _:
            return "socket", *_endpoint(*split_address(address))
        case PrometheusConfig(url=url, query=query), _:
            server = urlsplit(split_login(url)[0])
            port = server.port or (443 if server.scheme == "https" else 80)
            return (
                "series",
                *_endpoint(server.hostname or "", port),
                server.path.rstrip("/"),
                _series(url, query),
            )
        case CpuTimeConfig(process=process), _:
            return "process", _this_host(), Path("/proc/self/ns/pid").readlink(), process
    return "cell", config.cell_id


def _series(url: str, query: str) -> list[object]:
    """Return the labels of each series that a query reads, whatever it then computes from them.

    If the server has no series for a selector, the selector itself is used, without spacing and quoting.
    """
    server = PrometheusQuery(url, query)
    found: set[str] = set()
    for selector in filter(None, (token["selector"] for token in _TOKEN.finditer(query))):
        try:
            series = [sorted(labels.items()) for labels in server.series(selector) if labels]
        except (RanwattError, OSError):
            series = []
        matchers = [(label, sign, text[1:-1]) for label, sign, text in _MATCHER.findall(selector)]
        if name := selector.partition("{")[0].strip():
            matchers.append(("__name__", "=", name))
        found.update(map(repr, series or [sorted(matchers)]))
    return [*sorted(found)] or [query]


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


def _is_own(ip: str) -> bool:
    """Return whether an IP address belongs to this host, by trying to bind a socket to it."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True


def _is_container(ip: str) -> bool:
    """Tell whether an IPv4 address is on a bridge that joins only this host's containers, as Docker's do."""
    with contextlib.suppress(OSError):
        address = int.from_bytes(socket.inet_pton(socket.AF_INET, ip), sys.byteorder)
        for route in (_ROOT / "proc/net/route").read_text().splitlines()[1:]:
            interface, network, gateway, _, _, _, _, mask, *_ = route.split()
            ports = _ROOT / "sys/class/net" / interface / "brif"
            if address & int(mask, 16) == int(network, 16) and not int(gateway, 16) and ports.is_dir():
                return all(port.name.startswith("veth") for port in ports.iterdir())
    return False
