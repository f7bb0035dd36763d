"""The E2 manager, subscription manager, application manager and E2 termination, as an xApp sees them."""

import contextlib
import itertools
import json
import logging
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from ranwatt_common.addresses import is_loopback
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.gnb import Gnb
from ranwatt_xapp.e2.codec import WireError, e2ap
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.osc.sockets import Response, RmrSender, request, serve_http, serve_rmr

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Subscription:
    body: bytes
    gnb: Gnb
    instance: int
    route: str


class ImitationRic:
    """Serves from its construction, with all REST paths on one port. It listens and dials on loopback only.

    Time passes only by :meth:`tick`. Closing it closes the gNBs.
    """

    def __init__(self, gnbs: Sequence[Gnb], http: str = "127.0.0.1:0", e2term: str = "127.0.0.1:0") -> None:
        self.gnbs = {gnb.name: gnb for gnb in gnbs}
        self.subscriptions: dict[str, _Subscription] = {}
        self.registered: dict[str, Any] = {}
        """Each xApp's descriptor, by its name."""
        self._lock = threading.Lock()
        self._instances = itertools.count(1)
        self._senders: dict[str, RmrSender] = {}
        with contextlib.ExitStack() as stack:
            for gnb in gnbs:
                stack.callback(gnb.close)
            rest = stack.enter_context(contextlib.closing(serve_http(_local(http), self._route)))
            data = stack.enter_context(
                contextlib.closing(serve_rmr(_local(e2term), self._control, log.warning))
            )
            self.http_address, self.rmr_address = rest.address, data.address
            self._resources = stack.pop_all()

    def settings(self) -> dict[str, Any]:
        """Return what ``serve --ric`` needs to control these gNBs."""
        return {
            **dict.fromkeys(("e2mgr", "submgr", "appmgr"), self.http_address),
            "e2term": self.rmr_address,
            **dict.fromkeys(("http", "rmr"), "127.0.0.1:0"),
            "period_ms": next(iter(self.gnbs.values())).setup.period_ms,
            "nodes": {
                name: {"agent": gnb.agent.address, "prbs": gnb.setup.prbs} for name, gnb in self.gnbs.items()
            },
        }

    def tick(self) -> None:
        """Run one period of every gNB, and send its indications."""
        for gnb in self.gnbs.values():
            indications = gnb.tick()
            routes = {each.instance: each.route for each in list(self.subscriptions.values())}
            for indication in indications:
                instance, pdu = indication.instance, e2ap.encode(indication)
                spoiled = (
                    [(instance, pdu[:-9]), (instance + 1000, pdu)] if Fault.GARBAGE in gnb.faults else []
                )
                for number, payload in (*spoiled, (instance, pdu)) if instance in routes else ():
                    self._send(routes[instance], rmr.Type.INDICATION, payload, gnb, number)

    def close(self) -> None:
        self._resources.close()
        for sender in list(self._senders.values()):
            sender.renew()

    def _send(self, address: str, kind: int, payload: bytes, gnb: Gnb, instance: int = -1) -> None:
        with contextlib.suppress(RanwattError):  # RMR drops what it cannot deliver.
            sender = self._senders.setdefault(address, RmrSender(_local(address)))
            sender.send(rmr.Frame(kind, payload, gnb.name, instance, self.rmr_address))

    def _control(self, frame: rmr.Frame) -> None:
        gnb = self.gnbs.get(frame.meid)
        if frame.type != rmr.Type.CONTROL_REQUEST or gnb is None or not gnb.connected:
            return
        pdu = e2ap.decode(frame.payload)
        if isinstance(pdu, e2ap.ControlRequest) and (reply := gnb.control(pdu)):
            kind = rmr.Type.CONTROL_FAILURE if reply.cause else rmr.Type.CONTROL_ACK
            self._send(frame.source, kind, e2ap.encode(reply), gnb)

    def _route(self, method: str, path: str, body: bytes) -> Response:
        try:
            return self._answer(method, path.strip("/").split("/"), body)
        except (LookupError, TypeError, RanwattError) as error:
            return Response.of(HTTPStatus.BAD_REQUEST, {"error": repr(error)})

    def _answer(self, method: str, path: list[str], body: bytes) -> Response:
        match method, *path:
            case "GET", "v1", "nodeb", "states":
                states = [
                    {"inventoryName": name, "connectionStatus": gnb.describe()["connectionStatus"]}
                    for name, gnb in self.gnbs.items()
                ]
                return Response.of(HTTPStatus.OK, states)
            case "GET", "v1", "nodeb", name if name in self.gnbs:
                return Response.of(HTTPStatus.OK, self.gnbs[name].describe())
            case "POST", "ric", "v1", "subscriptions":
                return self._subscribe(body)
            case "DELETE", "ric", "v1", "subscriptions", key:
                with self._lock:
                    if gone := self.subscriptions.pop(key, None):
                        gone.gnb.unsubscribe(gone.instance)
            case "POST", "ric", "v1", "register":
                if any(Fault.NO_APPMGR in gnb.faults for gnb in self.gnbs.values()):
                    return Response(HTTPStatus.SERVICE_UNAVAILABLE)
                asked = json.loads(body)
                answer = request(_local(asked["httpEndpoint"]), "GET", asked["configPath"])
                self.registered[asked["appName"]] = json.loads(json.loads(answer.body)[0]["config"])
                return Response(HTTPStatus.CREATED)
            case "POST", "ric", "v1", "deregister":
                del self.registered[json.loads(body)["appName"]]
            case "POST" | "DELETE", "imitation", "faults", name:
                for gnb in self.gnbs.values():
                    (gnb.faults.add if method == "POST" else gnb.faults.discard)(Fault(name))
            case _:
                return Response.of(HTTPStatus.NOT_FOUND, {"error": "no such path"})
        return Response(HTTPStatus.NO_CONTENT)

    def _subscribe(self, body: bytes) -> Response:
        asked = json.loads(body)
        gnb, client = self.gnbs.get(asked["Meid"]), asked["ClientEndpoint"]
        if gnb is None or not gnb.connected or Fault.UNAVAILABLE in gnb.faults:
            return Response(HTTPStatus.SERVICE_UNAVAILABLE)
        (details,) = asked["SubscriptionDetails"]
        (action,) = details["ActionToBeSetupList"]
        trigger, definition = bytes(details["EventTriggers"]), bytes(action["ActionDefinition"])
        http, route = (_local(f"{client['Host']}:{client[port]}") for port in ("HTTPPort", "RMRPort"))
        with self._lock:
            key = next((key for key, old in self.subscriptions.items() if old.body == body), uuid.uuid4().hex)
            made = self.subscriptions.setdefault(key, _Subscription(body, gnb, next(self._instances), route))
        outcome = {"XappEventInstanceId": details["XappEventInstanceId"], "E2EventInstanceId": made.instance}
        if not (failure := self._own_failure(gnb)):
            try:
                gnb.subscribe(made.instance, asked["RANFunctionID"], trigger, definition)
            except WireError as error:
                failure = {"ErrorCause": str(error), "ErrorSource": "E2Node"}
        if failure:
            outcome |= {"E2EventInstanceId": 0, **failure}
        # The outcome beats the answer, as it can on the real platform.
        notice = {"SubscriptionId": key, "SubscriptionInstances": [outcome]}
        request(http, "POST", "/ric/v1/subscriptions/response", notice)
        return Response.of(HTTPStatus.CREATED, {"SubscriptionId": key, "SubscriptionInstances": None})

    def _own_failure(self, gnb: Gnb) -> dict[str, str] | None:
        """Why a subscription fails before the node has said anything, if it does."""
        if Fault.NO_ROUTE in gnb.faults or (Fault.NO_APPMGR in gnb.faults and not self.registered):
            return {"ErrorCause": "no route was made", "ErrorSource": "RTMGR"}
        if Fault.E2_TIMEOUT in gnb.faults or gnb.frozen:
            return {"ErrorCause": "no answer in time", "ErrorSource": "SUBMGR", "TimeoutType": "E2-Timeout"}
        return None


def _local(address: str) -> str:
    if not is_loopback(address):
        raise InputError(f"the imitation keeps to loopback, and {address} is not on it")
    return address
