"""How every gRPC service listens and every client connects: on loopback, or with mutual TLS."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Final

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from ranwatt_common.addresses import check_exposure, split_address
from ranwatt_common.errors import RanwattError

MAX_MESSAGE_BYTES: Final = 64 * 1024
_MAX_REPLY_BYTES: Final = 64 * 2**20  # The status of a large fleet.
_KEEPALIVE: Final = (("grpc.keepalive_time_ms", 10_000), ("grpc.keepalive_timeout_ms", 10_000))
SERVER_OPTIONS: Final = (
    *_KEEPALIVE,
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # A second process on the port must fail, not take half the calls.
)


def _read_pems(tls_dir: Path) -> tuple[bytes, bytes, bytes]:
    authority, key, certificate = ((tls_dir / name).read_bytes() for name in ("ca.crt", "tls.key", "tls.crt"))
    return authority, key, certificate


def _server_credentials(tls_dir: Path) -> grpc.ServerCredentials:
    """Return TLS credentials that reread their files for each connection, so renewal needs no restart."""

    def current() -> grpc.ServerCertificateConfiguration:
        authority, key, certificate = _read_pems(tls_dir)
        return grpc.ssl_server_certificate_configuration([(key, certificate)], authority)

    # While the files are unreadable or do not match, gRPC logs that and keeps the last good ones.
    return grpc.dynamic_ssl_server_credentials(current(), current, require_client_authentication=True)


def open_channel(address: str, tls_dir: Path | None = None) -> grpc.Channel:
    """Return a channel to ``address``, with mutual TLS if ``tls_dir`` is given."""
    split_address(address)
    options = (
        *_KEEPALIVE,
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_receive_message_length", _MAX_REPLY_BYTES),
    )
    if tls_dir is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*_read_pems(tls_dir)), options)


def make_server(max_calls: int) -> grpc.Server:
    """Return a gRPC server that handles ``max_calls`` calls at once, and refuses any more."""
    return grpc.server(
        ThreadPoolExecutor(max_calls), options=SERVER_OPTIONS, maximum_concurrent_rpcs=max_calls
    )


def bind(
    server: grpc.Server | grpc.aio.Server, address: str, services: Iterable[str], tls_dir: Path | None
) -> str:
    """Give a server gRPC reflection and a port, and return the address in use. Port 0 picks a free port."""
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        if tls_dir is None:
            port = server.add_insecure_port(address)
        else:
            port = server.add_secure_port(address, _server_credentials(tls_dir))
    except RuntimeError:
        raise RanwattError(f"cannot listen on {address}: is the port in use, or a TLS file bad?") from None
    return f"{address.rpartition(':')[0]}:{port}"


def start_server(
    server: grpc.Server,
    address: str,
    services: Sequence[str],
    tls_dir: Path | None = None,
    *,
    insecure: bool = False,
) -> tuple[str, health.HealthServicer]:
    """Add gRPC's health and reflection services for the named ``services``, and start the server.

    :return: the address in use, and the health service.
    """
    check_exposure(address, allowed=insecure or tls_dir is not None)
    status = health.HealthServicer()
    for name in services:
        status.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    address = bind(server, address, services, tls_dir)
    server.start()
    return address, status
