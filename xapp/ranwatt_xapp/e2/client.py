"""The xApp's presence on the RIC: its ports, its registration, and the nodes that it follows."""

import contextlib
import json
import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import Final, Self

from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Report
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.undo.journal import cell_journal, stale_cells
from ranwatt_common.undo.watchdog import Heartbeat, watchdog
from ranwatt_xapp.app import XApp
from ranwatt_xapp.e2.codec import WireError, e2ap
from ranwatt_xapp.e2.config import NodeConfig, RicConfig
from ranwatt_xapp.e2.metrics import RicCollector
from ranwatt_xapp.e2.node import E2Node, Services
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.osc.descriptor import describe
from ranwatt_xapp.e2.osc.platform import APP_NAME, CONFIG_PATH, Platform
from ranwatt_xapp.e2.osc.sockets import Response, RmrSender, serve_http, serve_rmr
from ranwatt_xapp.e2.rescue import lift_caps

log = logging.getLogger(__name__)

JOURNAL_FOLDER: Final = "ric-journal"


class RicClient:
    """Feeds the RIC's E2 nodes to ``xapp``, from its construction until it is closed.

    :param on_period: is called in a node's thread with its name, once a period has been answered.
    """

    def __init__(
        self, xapp: XApp, config: RicConfig, on_period: Callable[[str, Report], None] | None = None
    ) -> None:
        self._xapp, self._config = xapp, config
        self._stop = threading.Event()
        self._platform = Platform(config, self._stop)
        self._listed: dict[str, bool] = {}
        self._problems: dict[str, ProblemLog] = defaultdict(lambda: ProblemLog(log))
        self._unregistered: str | None = None
        self._poller = threading.Thread(target=self._poll, name="ric", daemon=True)
        self._heartbeat: Heartbeat | None = None
        self._lifts, self._counting_lifts = 0, threading.Lock()
        self.nodes: dict[str, E2Node] = {}
        """Replaced whole when it grows, so that any thread may walk it."""
        self.problem: str | None = "the E2 manager has not answered yet"
        self.registered = False
        self.strays = 0

        with contextlib.ExitStack() as stack:
            http = stack.enter_context(contextlib.closing(serve_http(config.http, self._route)))
            data = stack.enter_context(contextlib.closing(serve_rmr(config.rmr, self._receive, self._stray)))
            if config.rmr_routes:
                stack.callback(serve_rmr(config.rmr_routes, lambda _: None, self._stray).close)
            self.http_address, self.rmr_address = http.address, data.address
            self._platform.http_port, self._platform.rmr_port = http.port, data.port
            sender = stack.enter_context(contextlib.closing(RmrSender(config.e2term)))
            folder, source = xapp.fleet.config.state / JOURNAL_FOLDER, f"{config.rmr_host}:{data.port}"
            # Only a node that the settings name has an agent, and so can be capped.
            names = [name for name, node in config.nodes.items() if node.control != "off"]
            if journals := [cell_journal(folder, name) for name in names]:
                lift = partial(lift_caps, journals, config.e2term, source)
                self._heartbeat = stack.enter_context(watchdog(journals[0], lift, on_stall=lift))
            self._shared = Services(
                config,
                xapp.fleet,
                self._platform,
                sender,
                source,
                folder,
                self._stop,
                on_period,
                self._count_lifts,
            )
            stack.callback(self._deregister)
            stack.callback(self._stop_nodes)
            left = list(stale_cells(folder))
            for name in dict.fromkeys([*config.nodes, *left]):
                self._add(name)
            for name in left:
                log.warning("%s may still have a cap from an earlier run", name)
            collector = RicCollector(self)
            xapp.registry.register(collector)
            stack.callback(xapp.registry.unregister, collector)
            xapp.readiness_checks.append(self.why_not_ready)
            stack.callback(xapp.readiness_checks.remove, self.why_not_ready)
            self._poller.start()
            self._resources = stack.pop_all()
        log.info("on the RIC with HTTP at %s and RMR at %s", self.http_address, self.rmr_address)

    def close(self) -> None:
        """Restore each node's baseline, unsubscribe and deregister.

        :raises RanwattError: naming the nodes that may still have a cap.
        """
        self._resources.close()
        nodes, self.nodes = self.nodes, {}
        if capped := [name for name, node in nodes.items() if node.steering.restore_pending]:
            raise RanwattError(
                f"{', '.join(capped)} may still have a cap on PRBs, unless it has stopped or restarted. "
                f"The next start with control on lifts it, by the record in {self._shared.journal_folder}"
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def is_wanted(self, node: E2Node) -> bool:
        """Whether the node is named in the settings, has a cap to lift, or was found and is not a CU."""
        return (
            node.name in self._config.nodes
            or node.steering.restore_pending
            or not (node.unsuitable or node.restore_only)
        )

    def why_not_ready(self) -> str | None:
        if problem := self.problem or self._unregistered:
            return problem
        named = self._config.nodes
        nodes = [
            node
            for node in self.nodes.values()
            if node.name in named or (not named and node.connected and not node.unsuitable)
        ]
        if not nodes:
            return f"no DU is connected; {self._listing()}"
        problems = [
            f"{node.name}: {node.problem.text or 'it is not reporting'}"
            if node.connected
            else self._absence(node.name)
            for node in nodes
            if not node.reporting
        ]
        return "; ".join(problems) or None

    def _count_lifts(self) -> int:
        with self._counting_lifts:
            if self._heartbeat and self._heartbeat.watchdog_acted():
                self._lifts += 1
            return self._lifts

    def _why_dead(self) -> str | None:
        if not self._xapp.fleet.store.alive:
            return "the store's thread has died"
        return None if self._poller.is_alive() else "the nodes are not being looked for"

    def _add(self, name: str) -> None:
        named = self._config.nodes
        restore_only = bool(named) and name not in named
        node = E2Node(name, named.get(name, NodeConfig()), self._shared, restore_only=restore_only)
        self.nodes = {**self.nodes, name: node}

    def _poll(self) -> None:
        while not self._stop.is_set():
            self._register()
            try:
                self._listed = self._platform.nodes()
            except RanwattError as error:  # The nodes carry on, since their reports do not pass through it.
                self.problem = f"cannot list the E2 nodes: {error}"
            else:
                if not self._unregistered:  # The route manager makes no route to an xApp that it lacks.
                    self._discover()
                self.problem = None
            self._problems["e2mgr"].note(self.problem)
            self._stop.wait(self._config.poll_s)

    def _register(self) -> None:
        if self._config.appmgr and not self.registered:
            try:
                self._platform.register(self._config.appmgr)
                self.registered, self._unregistered = True, None
            except RanwattError as error:
                self._unregistered = f"not registered with the application manager yet: {error}"
            self._problems["appmgr"].note(self._unregistered)

    def _discover(self) -> None:
        for name, connected in self._listed.items():
            room = len(self.nodes) < self._xapp.fleet.config.max_cells
            if connected and room and name not in self.nodes and not self._config.nodes:
                try:
                    self._add(name)
                except (RanwattError, OSError) as error:
                    self._problems[f"node {name}"].note(f"cannot follow {name!r}: {error}")
        for name, node in self.nodes.items():
            node.set_connected(self._listed.get(name, False))
            if name in self._config.nodes:
                self._problems[f"node {name}"].note(None if node.connected else self._absence(name))

    def _absence(self, name: str) -> str:
        return f"{name} is not connected to the RIC; {self._listing()}"

    def _listing(self) -> str:
        connected = sorted(name for name, connected in self._listed.items() if connected)
        return f"these nodes are: {', '.join(connected)}" if connected else "no node is"

    def _receive(self, frame: rmr.Frame) -> None:
        node = self.nodes.get(frame.meid)
        if node and frame.type in (rmr.Type.INDICATION, rmr.Type.CONTROL_ACK, rmr.Type.CONTROL_FAILURE):
            try:
                pdu = e2ap.decode(frame.payload)
            except WireError as error:
                return node.note_damage(error)
            if isinstance(pdu, e2ap.Indication):
                return node.deliver(frame.subscription, pdu)
            if isinstance(pdu, e2ap.ControlReply) and node.channel.deliver(pdu):
                return None
        self.strays += 1

    def _stray(self, error: WireError) -> None:
        self.strays += 1
        self._problems["rmr"].note("a connection to the RMR port was dropped, since it did not speak RMR")
        log.debug("%s", error)

    def _route(self, method: str, path: str, body: bytes) -> Response:
        match method, path:
            case "POST", "/ric/v1/subscriptions/response":
                self._platform.notify(body)
                return Response.of(HTTPStatus.OK, {})
            case "GET", "/ric/v1/health/alive":
                return _health(self._why_dead())
            case "GET", "/ric/v1/health/ready":
                return _health(self._why_dead() or self.why_not_ready())
            case "GET", "/ric/v1/metrics":
                return Response(HTTPStatus.OK, generate_latest(self._xapp.registry), CONTENT_TYPE_LATEST)
            case "GET", _ if path == CONFIG_PATH:
                descriptor = describe(self._config, self._platform.http_port, self._platform.rmr_port)
                metadata = {"xappName": APP_NAME, "configType": "json"}
                # The application manager needs the descriptor as text.
                return Response.of(HTTPStatus.OK, [{"metadata": metadata, "config": json.dumps(descriptor)}])
        return Response.of(HTTPStatus.NOT_FOUND, {"error": "no such path"})

    def _stop_nodes(self) -> None:
        self._stop.set()
        for node in self.nodes.values():
            node.wake()
        if self._poller.is_alive():
            self._poller.join()
        for node in self.nodes.values():
            node.join()

    def _deregister(self) -> None:
        if self._config.appmgr and self.registered:
            try:
                self._platform.deregister(self._config.appmgr)
            except RanwattError as error:
                log.warning("the application manager may still list the xApp: %s", error)


def _health(problem: str | None) -> Response:
    return Response.of(
        HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK, {"status": problem or "ok"}
    )
