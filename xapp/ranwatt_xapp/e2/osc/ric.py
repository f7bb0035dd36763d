"""The O-RAN SC RIC as an E2 transport: subscriptions go by REST, and indications and controls by RMR."""

import contextlib
import itertools
import json
import logging
import queue
import random
import threading
from collections.abc import Iterator, Sequence
from functools import partial
from http import HTTPStatus
from pathlib import Path

from prometheus_client import CollectorRegistry, Gauge

from ranwatt_common.errors import RanwattError
from ranwatt_common.http import Check, HttpResponse, HttpServer
from ranwatt_common.problem_log import ProblemLog
from ranwatt_common.undo.journal import cell_journal
from ranwatt_common.undo.watchdog import Heartbeat, watchdog
from ranwatt_xapp.e2.codec import WireError, e2ap
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.osc.config import RicConfig
from ranwatt_xapp.e2.osc.descriptor import describe
from ranwatt_xapp.e2.osc.rescue import lift_caps
from ranwatt_xapp.e2.osc.rest import APP_NAME, CONFIG_PATH, RicRestClient
from ranwatt_xapp.e2.osc.rmr_sockets import RmrSender, serve_rmr
from ranwatt_xapp.e2.transport import NoReply, OnIndication

log = logging.getLogger(__name__)


class OscRic:
    """The :class:`E2Transport` for the O-RAN SC RIC. It listens from its construction until it is closed.

    A watchdog process lifts the PRB caps recorded under ``journal_folder`` if the xApp dies or is suspended.
    """

    survives_refusals = True

    def __init__(
        self,
        config: RicConfig,
        on_indication: OnIndication,
        journal_folder: Path,
        stop: threading.Event,
        registry: CollectorRegistry,
        why_dead: Check,
        why_not_ready: Check,
    ) -> None:
        self._config, self._on_indication = config, on_indication
        self._rest = RicRestClient(config, stop)
        self._registration, self._rmr_problem = ProblemLog(log), ProblemLog(log)
        # The ids start at random, so that a late reply to the previous process matches no request of ours.
        self._requestors = itertools.count(random.randrange(1 << 16))
        self._awaited: dict[tuple[str, int], queue.SimpleQueue[e2ap.ControlReply]] = {}
        self._heartbeat: Heartbeat | None = None
        self._rescues, self._counting_rescues = 0, threading.Lock()
        self.registered, self.strays = False, 0

        with contextlib.ExitStack() as stack:
            probes: dict[str, Check] = {
                "/ric/v1/health/alive": why_dead,
                "/ric/v1/health/ready": lambda: why_dead() or why_not_ready(),
            }
            http = HttpServer(config.http, registry, probes, self._route, "the RIC's REST calls (http)")
            stack.callback(http.close)
            data = stack.enter_context(contextlib.closing(serve_rmr(config.rmr, self._receive, self._drop)))
            if config.rmr_routes:
                stack.callback(serve_rmr(config.rmr_routes, lambda _: None, self._drop).close)
            self.http_address, self.rmr_address = http.address, data.address
            self._rest.http_port, self._rest.rmr_port = http.port, data.port
            self._source = f"{config.rmr_host}:{data.port}"
            self.silence_hint = f"does the RIC route indications to {self._source}?"
            self._sender = stack.enter_context(contextlib.closing(RmrSender(config.e2term)))
            # Only a node that the settings name has a host agent, and so can be capped.
            names = [name for name, node in config.nodes.items() if node.control != "off"]
            if journals := [cell_journal(journal_folder, name) for name in names]:
                lift = partial(lift_caps, journals, config.e2term, self._source)
                self._heartbeat = stack.enter_context(watchdog(journals[0], lift, on_stall=lift))
            gauge = Gauge("ranwatt_ric_registered", "1 once appmgr has the xApp.", registry=registry)
            gauge.set_function(lambda: self.registered)
            stack.callback(registry.unregister, gauge)
            stack.callback(self._deregister)
            self._resources = stack.pop_all()
        log.info("on the RIC with HTTP at %s and RMR at %s", self.http_address, self.rmr_address)

    def nodes(self) -> dict[str, bool]:
        if self._config.appmgr and not self.registered:
            self._register(self._config.appmgr)
        return self._rest.nodes()

    def describe(self, node: str) -> NodeDescription:
        return self._rest.describe(node)

    @contextlib.contextmanager
    def subscribe(self, node: str, function: int, trigger: bytes, action: bytes) -> Iterator[int]:
        key, instance = self._rest.subscribe(node, function, trigger, action)
        try:
            yield instance
        finally:
            self._rest.unsubscribe(key)

    def control(self, node: str, request: e2ap.ControlAction) -> e2ap.ControlReply:
        requestor = next(self._requestors) % 0xFFFF + 1
        replies = self._awaited[node, requestor] = queue.SimpleQueue()
        try:
            self._sender.send(rmr.control_frame(node, self._source, requestor, request))
            return replies.get(timeout=self._config.reply_s)
        except queue.Empty:
            self._sender.disconnect()
            raise NoReply(f"no reply to a control: does the RIC route replies to {self._source}?") from None
        finally:
            del self._awaited[node, requestor]

    def leave_lifts(self, node: str, lifts: Sequence[e2ap.ControlAction]) -> None:
        """Do nothing, since the watchdog builds the same controls from the undo journal."""

    def rescues(self) -> int:
        with self._counting_rescues:
            self._rescues += bool(self._heartbeat and self._heartbeat.watchdog_acted())
            return self._rescues

    def why_not_ready(self) -> str | None:
        return self._registration.text  # The route manager makes no route to an unregistered xApp.

    def close(self) -> None:
        self._resources.close()

    def _register(self, appmgr: str) -> None:
        try:
            self._rest.register(appmgr)
            self.registered = True
            self._registration.note(None)
        except RanwattError as error:
            self._registration.note(f"the xApp is not registered with the RIC yet: {error}")

    def _deregister(self) -> None:
        if self._config.appmgr and self.registered:
            try:
                self._rest.deregister(self._config.appmgr)
            except RanwattError as error:
                log.warning("the RIC may still list the xApp as registered: %s", error)

    def _receive(self, frame: rmr.Frame) -> None:
        if frame.type == rmr.Type.INDICATION:
            return self._on_indication(frame.meid, frame.subscription, frame.payload)
        with contextlib.suppress(WireError, KeyError):
            if isinstance(reply := e2ap.decode(frame.payload), e2ap.ControlReply):
                return self._awaited[frame.meid, reply.requestor].put(reply)
        self.strays += 1

    def _drop(self, error: WireError) -> None:
        self.strays += 1
        self._rmr_problem.note("a connection to the RMR port was dropped, since it did not speak RMR")
        log.debug("%s", error)

    def _route(self, method: str, path: str, body: bytes) -> HttpResponse | None:
        if (method, path) == ("POST", "/ric/v1/subscriptions/response"):
            self._rest.notify(body)
            return HttpResponse.of_json(HTTPStatus.OK, {})
        if (method, path) == ("GET", CONFIG_PATH):
            # The application manager needs the descriptor as text.
            descriptor = json.dumps(describe(self._config, self._rest.http_port, self._rest.rmr_port))
            metadata = {"xappName": APP_NAME, "configType": "json"}
            return HttpResponse.of_json(HTTPStatus.OK, [{"metadata": metadata, "config": descriptor}])
        return None
