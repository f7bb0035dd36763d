"""The whole xApp, as an object that a command, a simulation or a test can start."""

import contextlib
import logging
from typing import Self

from prometheus_client import CollectorRegistry, ProcessCollector

from ranwatt_common import addresses
from ranwatt_common.actions import ActionSpace
from ranwatt_common.http import Check, HttpServer
from ranwatt_common.messages import Setup
from ranwatt_xapp.accounting.live import LiveAccounting
from ranwatt_xapp.config import XAppConfig
from ranwatt_xapp.control import Fleet
from ranwatt_xapp.metrics import FleetCollector
from ranwatt_xapp.policy import make_policy
from ranwatt_xapp.rpc.server import RpcServer

log = logging.getLogger(__name__)


class XApp:
    """A running xApp: its cells, store, gRPC server and metrics. It serves from construction until closed."""

    def __init__(self, config: XAppConfig) -> None:
        addresses.check_exposure(config.listen, allowed=config.insecure or config.tls is not None)
        if config.metrics:
            addresses.check_metrics_exposure(config.metrics, allowed=config.insecure or config.expose_metrics)
        self.readiness_checks: list[Check] = []
        """Extra checks for ``GET /readyz``. Each returns why the xApp is not ready, or ``None``."""
        self.registry = CollectorRegistry()
        self.metrics_address: str | None = None
        self._stopping = False

        with contextlib.ExitStack() as stack:
            self.fleet = Fleet(config)
            stack.callback(self.fleet.close)
            _load_models(config)
            accounting = LiveAccounting(self.fleet)
            stack.callback(accounting.close)
            self.registry.register(FleetCollector(self.fleet, accounting))
            ProcessCollector(registry=self.registry)

            server = RpcServer(self.fleet, accounting)
            stack.callback(server.close)
            self.address = server.address

            if config.metrics:
                probes = {"/healthz": self._why_dead, "/readyz": self._why_not_ready}
                http = HttpServer(config.metrics, self.registry, probes)
                stack.callback(http.close)
                self.metrics_address = http.address
            self._resources = stack.pop_all()

    def close(self) -> None:
        """End every node's stream, store the remaining reports, and stop serving."""
        self._stopping = True
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _why_dead(self) -> str | None:
        return None if self.fleet.store.alive else "the store's thread has died"

    def _why_not_ready(self) -> str | None:
        # A database outage does not count: it would make every replica unready, so no node could reconnect.
        problems = (
            "stopping" if self._stopping else self._why_dead(),
            *(ask() for ask in self.readiness_checks),
        )
        return "; ".join(filter(None, problems)) or None


def _load_models(config: XAppConfig) -> None:
    """Build each configured policy once, so that slow imports and errors come at start-up, not later."""
    for cell in {(cell.settings.model, cell.goal.name): cell for cell in config.tables}.values():
        make_policy(Setup("warm-up", ActionSpace.full(), period_ms=1000), cell.goal, cell.settings)
