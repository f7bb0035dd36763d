"""Parses ``HOST:PORT`` addresses, and refuses to listen where other hosts could connect unchecked."""

import ipaddress
import socket
from urllib.parse import urlsplit

from ranwatt_common.errors import InputError


def split_address(address: str) -> tuple[str, int]:
    """Return the host and port of ``HOST:PORT`` or ``[IPv6]:PORT``."""
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port is not None:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"{address!r} is not HOST:PORT, such as 127.0.0.1:50051")


def is_loopback(address: str) -> bool:
    """Tell whether ``HOST:PORT`` can be reached from this host only."""
    host, _ = split_address(address)
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def is_own(ip: str) -> bool:
    """Return whether an IP address belongs to this host, by trying to bind a socket to it."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in ip else socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True


def check_exposure(address: str, *, allowed: bool) -> None:
    """Refuse to listen on an address other than loopback, unless TLS or ``--insecure`` has allowed it."""
    if not (is_loopback(address) or allowed):
        raise InputError(f"{address} is reachable from other hosts: give --tls DIR, or --insecure")


def check_metrics_exposure(address: str, *, allowed: bool) -> None:
    """Refuse to serve metrics beyond loopback, unless an explicit flag has ``allowed`` it."""
    if not (is_loopback(address) or allowed):
        raise InputError(f"metrics have no TLS, and {address} is open to other hosts: give --expose-metrics")
