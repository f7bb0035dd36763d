"""The gRPC server. It runs on an asyncio event loop, so that an open stream needs no thread."""

import asyncio
import threading
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Final, TypeVar

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from ranwatt_common import addresses, transport
from ranwatt_proto import e2_pb2_grpc, operator_pb2_grpc
from ranwatt_xapp.accounting.live import LiveAccounting
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.rpc.access import Access
from ranwatt_xapp.rpc.malformed import RefuseMalformed
from ranwatt_xapp.rpc.nodes import E2Service
from ranwatt_xapp.rpc.operator import OperatorService

SERVICES: Final = ("ranwatt.v1.E2", "ranwatt.v1.Operator")
_SPARE_CALLS: Final = 64
_GRACE_S: Final = 2.0
T = TypeVar("T")


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """Return the process's one event loop. It is never closed, as gRPC keeps using any loop it has seen."""
    loop = asyncio.new_event_loop()
    # Keeps gRPC's poller open. Otherwise whichever thread frees the last server would close it mid-use.
    loop.call_soon(grpc.aio.init_grpc_aio)
    threading.Thread(target=loop.run_forever, name="grpc", daemon=True).start()
    return loop


def _run(coroutine: Coroutine[Any, Any, T]) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, _event_loop()).result()


class RpcServer:
    """Serves nodes and operators from its construction until it is closed."""

    def __init__(self, fleet: Fleet, accounting: LiveAccounting) -> None:
        self._fleet, self._accounting = fleet, accounting
        # Each cell may have a new stream while its old one is still being ended.
        self._max_calls = 2 * fleet.config.max_cells + _SPARE_CALLS
        self._workers = ThreadPoolExecutor(self._max_calls, "worker")
        self._deciders = ThreadPoolExecutor(self._max_calls, "decider")
        self.address = _run(self._start())

    def close(self) -> None:
        """End every node's stream with UNAVAILABLE, and stop serving."""
        _run(self._health.enter_graceful_shutdown())
        self._fleet.end_all()
        _run(self._server.stop(_GRACE_S))
        self._workers.shutdown(wait=False)
        self._deciders.shutdown(wait=False)

    async def _start(self) -> str:
        fleet, config = self._fleet, self._fleet.config
        self._server = grpc.aio.server(
            interceptors=[RefuseMalformed()],
            options=transport.SERVER_OPTIONS,
            maximum_concurrent_rpcs=self._max_calls,
        )
        self._health = health.aio.HealthServicer()
        for name in SERVICES:
            await self._health.set(name, health_pb2.HealthCheckResponse.SERVING)
        access = Access(config.tls is not None, addresses.is_loopback(config.listen), self._workers)
        nodes = E2Service(fleet, access, self._workers, self._deciders)
        operators = OperatorService(fleet, self._accounting, access, self._workers)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        e2_pb2_grpc.add_E2Servicer_to_server(nodes, self._server)
        operator_pb2_grpc.add_OperatorServicer_to_server(operators, self._server)
        address = transport.bind(self._server, config.listen, SERVICES, config.tls)
        _, access.port = addresses.split_address(address)
        await self._server.start()
        return address
