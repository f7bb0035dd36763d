"""An emulator of what an xApp sees of the O-RAN SC RIC: its REST services and its RMR port."""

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
from ranwatt_common.http import HttpResponse, HttpServer
from ranwatt_sim.ric.faults import Fault
from ranwatt_sim.ric.gnb import E2Gnb
from ranwatt_xapp.e2.codec import WireError, e2ap
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.osc import rmr
from ranwatt_xapp.e2.osc.rest import request
from ranwatt_xapp.e2.osc.rmr_sockets import RmrSender, serve_rmr

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _RestSubscription:
    body: bytes
    gnb: E2Gnb
    instance: int
    route: str


class EmulatedRic:
    """An emulated O-RAN SC RIC in front of emulated gNBs. It serves from its construction, on loopback only.

    All REST paths share one port. Time passes only by :meth:`tick`. Closing the RIC closes the gNBs.
    """

    def __init__(self, gnbs: Sequence[E2Gnb], http: str = "127.0.0.1:0", e2term: str = "127.0.0.1:0") -> None:
        self.gnbs = {gnb.name: gnb for gnb in gnbs}
        self.subscriptions: dict[str, _RestSubscription] = {}
        self.registered: dict[str, Any] = {}
        """The descriptor of each registered xApp, by the xApp's name."""
        self._lock = threading.Lock()
        self._instances = itertools.count(1)
        self._senders: dict[str, RmrSender] = {}
        with contextlib.ExitStack() as stack:
            for gnb in gnbs:
                stack.callback(gnb.close)
            rest = HttpServer(_local(http), None, route=self._route, purpose="REST calls (--http)")
            stack.callback(rest.close)
            data = stack.enter_context(
                contextlib.closing(serve_rmr(_local(e2term), self._control, log.warning))
            )
            self.http_address, self.rmr_address = rest.address, data.address
            self._resources = stack.pop_all()

    def settings(self) -> dict[str, Any]:
        """Return the settings with which ``serve --ric`` controls these gNBs."""
        return {
            **dict.fromkeys(("e2mgr", "submgr", "appmgr"), self.http_address),
            "e2term": self.rmr_address,
            **dict.fromkeys(("http", "rmr"), "127.0.0.1:0"),
            "period_ms": next(iter(self.gnbs.values())).setup.period_ms,
            "nodes": {name: gnb.xapp_settings() for name, gnb in self.gnbs.items()},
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
            sender.disconnect()

    def _send(self, address: str, kind: int, payload: bytes, gnb: E2Gnb, instance: int = -1) -> None:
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

    def _route(self, method: str, path: str, body: bytes) -> HttpResponse | None:
        try:
            return self._answer(method, path.strip("/").split("/"), body)
        except (LookupError, TypeError, RanwattError) as error:
            return HttpResponse.of_json(HTTPStatus.BAD_REQUEST, {"error": repr(error)})

    def _answer(self, method: str, path: list[str], body: bytes) -> HttpResponse | None:
        match method, *path:
            case "GET", "v1", "nodeb", "states":
                states = [
                    {
                        "inventoryName": name,
                        "connectionStatus": "CONNECTED" if gnb.connected else "DISCONNECTED",
                    }
                    for name, gnb in self.gnbs.items()
                ]
                return HttpResponse.of_json(HTTPStatus.OK, states)
            case "GET", "v1", "nodeb", name if name in self.gnbs:
                return HttpResponse.of_json(HTTPStatus.OK, _as_json(self.gnbs[name].description()))
            case "POST", "ric", "v1", "subscriptions":
                return self._subscribe(body)
            case "DELETE", "ric", "v1", "subscriptions", key:
                with self._lock:
                    if gone := self.subscriptions.pop(key, None):
                        gone.gnb.unsubscribe(gone.instance)
            case "POST", "ric", "v1", "register":
                if any(Fault.NO_APPMGR in gnb.faults for gnb in self.gnbs.values()):
                    return HttpResponse(HTTPStatus.SERVICE_UNAVAILABLE)
                asked = json.loads(body)
                answer = request(_local(asked["httpEndpoint"]), "GET", asked["configPath"])
                self.registered[asked["appName"]] = json.loads(json.loads(answer.body)[0]["config"])
                return HttpResponse(HTTPStatus.CREATED)
            case "POST", "ric", "v1", "deregister":
                del self.registered[json.loads(body)["appName"]]
            case "POST" | "DELETE", "imitation", "faults", name:
                for gnb in self.gnbs.values():
                    (gnb.faults.add if method == "POST" else gnb.faults.discard)(Fault(name))
            case _:
                return None
        return HttpResponse(HTTPStatus.NO_CONTENT)

    def _subscribe(self, body: bytes) -> HttpResponse | None:
        asked = json.loads(body)
        gnb, client = self.gnbs.get(asked["Meid"]), asked["ClientEndpoint"]
        if gnb is None or not gnb.connected or Fault.UNAVAILABLE in gnb.faults:
            return HttpResponse(HTTPStatus.SERVICE_UNAVAILABLE)
        (details,) = asked["SubscriptionDetails"]
        (action,) = details["ActionToBeSetupList"]
        trigger, definition = bytes(details["EventTriggers"]), bytes(action["ActionDefinition"])
        http, route = (_local(f"{client['Host']}:{client[port]}") for port in ("HTTPPort", "RMRPort"))
        with self._lock:
            key = next((key for key, old in self.subscriptions.items() if old.body == body), uuid.uuid4().hex)
            made = self.subscriptions.setdefault(
                key, _RestSubscription(body, gnb, next(self._instances), route)
            )
        outcome = {"XappEventInstanceId": details["XappEventInstanceId"], "E2EventInstanceId": made.instance}
        if not (failure := self._own_failure(gnb)):
            try:
                gnb.subscribe(made.instance, asked["RANFunctionID"], trigger, definition)
            except WireError as error:
                failure = {"ErrorCause": str(error), "ErrorSource": "E2Node"}
        if failure:
            outcome |= {"E2EventInstanceId": 0, **failure}
        # The outcome is posted before the request is answered, as can happen on the real RIC.
        notice = {"SubscriptionId": key, "SubscriptionInstances": [outcome]}
        request(http, "POST", "/ric/v1/subscriptions/response", notice)
        return HttpResponse.of_json(
            HTTPStatus.CREATED, {"SubscriptionId": key, "SubscriptionInstances": None}
        )

    def _own_failure(self, gnb: E2Gnb) -> dict[str, str] | None:
        """Return the error with which the RIC itself fails a subscription under an injected fault, if any."""
        if Fault.NO_ROUTE in gnb.faults or (Fault.NO_APPMGR in gnb.faults and not self.registered):
            return {"ErrorCause": "no route was made", "ErrorSource": "RTMGR"}
        if Fault.E2_TIMEOUT in gnb.faults or gnb.frozen:
            return {"ErrorCause": "no answer in time", "ErrorSource": "SUBMGR", "TimeoutType": "E2-Timeout"}
        return None


def _as_json(node: NodeDescription) -> dict[str, Any]:
    """Return an E2 node's description in the form that the RIC's E2 manager gives it."""
    functions = [
        {
            "ranFunctionId": each.id,
            "ranFunctionOid": each.oid,
            "ranFunctionDefinition": each.definition.hex().upper(),
        }
        for each in node.functions
    ]
    return {
        "globalNbId": {"plmnId": node.plmn.hex().upper(), "nbId": node.gnb_id},
        "gnb": {"ranFunctions": functions},
    }


def _local(address: str) -> str:
    if not is_loopback(address):
        raise InputError(f"the emulated RIC keeps to loopback, and {address} is not on it")
    return address
