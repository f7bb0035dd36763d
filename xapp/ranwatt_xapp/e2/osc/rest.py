"""The client of the O-RAN SC RIC's REST services: its E2, subscription and application managers."""

import contextlib
import logging
import threading
import time
from http import HTTPStatus
from importlib.metadata import version
from typing import Final, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel, to_pascal

from ranwatt_common.errors import RanwattError
from ranwatt_common.http import HttpResponse
from ranwatt_xapp.e2.codec.e2ap import RanFunction
from ranwatt_xapp.e2.codec.setup import NodeDescription
from ranwatt_xapp.e2.osc.config import RicConfig
from ranwatt_xapp.e2.transport import NotDelivered, RequestRefused

log = logging.getLogger(__name__)

APP_NAME: Final = "ranwatt"
CONFIG_PATH: Final = "/ric/v1/config"
OUTCOME_TIMEOUT_S: Final = 15.0
"""Seconds to wait for a subscription's outcome. The RIC reports a failure after three tries of 2 s each."""
MAX_RESPONSE_BYTES: Final = 1 << 22

_MAX_OUTCOMES: Final = 1024
_Parsed = TypeVar("_Parsed")


def request(address: str, method: str, path: str, value: object = None) -> HttpResponse:
    """Make one plain HTTP request with ``value`` as its JSON body, using no proxy and no redirection."""
    url, body = f"http://{address}{path}", b""
    try:
        # There is no TLS to verify, and loading the CA certificates would slow every request.
        with httpx.stream(method, url, json=value, timeout=5, trust_env=False, verify=False) as response:
            for chunk in response.iter_bytes():
                if len(body := body + chunk) > MAX_RESPONSE_BYTES:
                    raise RanwattError(f"{address} answered with more than {MAX_RESPONSE_BYTES} bytes")
            return HttpResponse(response.status_code, body)
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise NotDelivered(f"no answer from {address}: {error}") from None


class _E2mgr(BaseModel):
    """A JSON object from the RIC's E2 manager, which leaves out every member that has its default value."""

    model_config = ConfigDict(alias_generator=to_camel)


class _NodeState(_E2mgr):
    inventory_name: str
    connection_status: str = ""


class _RanFunctionJson(_E2mgr):
    ran_function_id: int = Field(default=0, ge=0, le=4095)
    ran_function_oid: str = ""
    ran_function_definition: str = ""


class _GlobalId(_E2mgr):
    plmn_id: str = ""
    nb_id: str = ""


class _GnbJson(_E2mgr):
    ran_functions: list[_RanFunctionJson] = []


class _NodeJson(_E2mgr):
    global_nb_id: _GlobalId = _GlobalId()
    gnb: _GnbJson = _GnbJson()


class _Submgr(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal)


class _InstanceJson(_Submgr):
    instance: int = Field(default=0, alias="E2EventInstanceId")
    error_cause: str | None = None
    error_source: str | None = None
    timeout_type: str | None = None

    @property
    def refused(self) -> bool:
        """Whether the E2 node itself refused the subscription, as opposed to a timeout or a lost link."""
        lost = self.timeout_type or self.error_cause == "E2 interface down"
        return self.error_source == "E2Node" and not lost


class _SubscriptionJson(_Submgr):
    subscription_id: str = Field(min_length=1, max_length=256)
    subscription_instances: list[_InstanceJson] | None = None


class RicRestClient:
    """Calls the O-RAN SC RIC's REST services. Any thread may use it, and failures raise ``RanwattError``."""

    def __init__(self, config: RicConfig, stop: threading.Event) -> None:
        self._config, self._stop = config, stop
        self._outcomes: dict[str, _InstanceJson] = {}
        self._notified = threading.Condition()
        self.http_port = self.rmr_port = 0

    def nodes(self) -> dict[str, bool]:
        """Return whether each E2 node is connected."""
        response = request(self._config.e2mgr, "GET", "/v1/nodeb/states")
        states = _parse(list[_NodeState], response, HTTPStatus.OK, "the E2 manager")
        return {state.inventory_name: state.connection_status == "CONNECTED" for state in states}

    def describe(self, node: str) -> NodeDescription:
        response = request(self._config.e2mgr, "GET", f"/v1/nodeb/{quote(node, safe='')}")
        info = _parse(_NodeJson, response, HTTPStatus.OK, "the E2 manager")
        functions = tuple(
            RanFunction(each.ran_function_id, each.ran_function_oid, _from_hex(each.ran_function_definition))
            for each in info.gnb.ran_functions
        )
        return NodeDescription(functions, _from_hex(info.global_nb_id.plmn_id), info.global_nb_id.nb_id)

    def subscribe(self, node: str, function: int, trigger: bytes, action: bytes) -> tuple[str, int]:
        """Subscribe to one report action, and wait until the node has agreed.

        The request is the same at every start, so it takes over a subscription that a crash left behind.

        :return: the key that deletes the subscription, and the RMR subscription id of its indications.
        """
        setup = {"ActionID": 1, "ActionType": "report", "ActionDefinition": list(action)}
        details = {"XappEventInstanceId": 1, "EventTriggers": list(trigger), "ActionToBeSetupList": [setup]}
        endpoint = {"Host": self._config.host, "HTTPPort": self.http_port, "RMRPort": self.rmr_port}
        body = {
            "ClientEndpoint": endpoint,
            "Meid": node,
            "RANFunctionID": function,
            "SubscriptionDetails": [details],
        }
        response = request(self._config.submgr, "POST", "/ric/v1/subscriptions", body)
        if response.status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise RanwattError("the subscription manager says that the node is down or resetting (503)")
        key = _parse(
            _SubscriptionJson, response, HTTPStatus.CREATED, "the subscription manager"
        ).subscription_id
        outcome = self._await_outcome(key)
        if outcome and outcome.instance:
            return key, outcome.instance
        self.unsubscribe(key)
        if outcome:
            cause = f"{outcome.error_source}: {outcome.error_cause}"[:200]
            if outcome.refused:
                raise RequestRefused(f"the subscription was rejected: {cause!r}")
            raise RanwattError(f"the RIC could not subscribe, and will be asked again: {cause!r}")
        raise RanwattError(
            f"the subscription was never confirmed: can the RIC reach {self._config.host}:{self.http_port}?"
        )

    def notify(self, body: bytes) -> None:
        """Record a subscription's outcome as the RIC posts it, which may be before the request returns."""
        outcome = _SubscriptionJson.model_validate_json(body)
        with self._notified:
            for instance in outcome.subscription_instances or ():
                self._outcomes[outcome.subscription_id] = instance
            if len(self._outcomes) > _MAX_OUTCOMES:
                del self._outcomes[next(iter(self._outcomes))]
            self._notified.notify_all()

    def unsubscribe(self, key: str) -> None:
        """Delete a subscription. A failure is only logged, since subscribing again takes the old one over."""
        try:
            path = f"/ric/v1/subscriptions/{quote(key, safe='')}"
            _expect(request(self._config.submgr, "DELETE", path), HTTPStatus.NO_CONTENT, "the RIC")
        except RanwattError as error:
            log.warning("the subscription manager may still hold subscription %r: %s", key, error)

    def register(self, appmgr: str) -> None:
        body = {
            "appName": APP_NAME,
            "appInstanceName": APP_NAME,
            "appVersion": version("ranwatt"),
            "httpEndpoint": f"{self._config.host}:{self.http_port}",
            "rmrEndpoint": f"{self._config.rmr_host}:{self.rmr_port}",
            "configPath": CONFIG_PATH,
        }
        _expect(
            request(appmgr, "POST", "/ric/v1/register", body), HTTPStatus.CREATED, "the application manager"
        )

    def deregister(self, appmgr: str) -> None:
        body = {"appName": APP_NAME, "appInstanceName": APP_NAME}
        _expect(
            request(appmgr, "POST", "/ric/v1/deregister", body),
            HTTPStatus.NO_CONTENT,
            "the application manager",
        )

    def _await_outcome(self, key: str) -> _InstanceJson | None:
        deadline_s = time.monotonic() + OUTCOME_TIMEOUT_S
        with self._notified:
            while key not in self._outcomes and time.monotonic() < deadline_s and not self._stop.is_set():
                self._notified.wait(0.1)
            return self._outcomes.pop(key, None)


def _from_hex(text: str) -> bytes:
    with contextlib.suppress(ValueError):
        return bytes.fromhex(text)
    return b""


def _expect(response: HttpResponse, status: HTTPStatus, who: str) -> None:
    if response.status != status:
        raise RanwattError(
            f"{who} answered {response.status} {response.body[:200].decode(errors='replace')!r}"
        )


def _parse(model: type[_Parsed], response: HttpResponse, status: HTTPStatus, who: str) -> _Parsed:
    _expect(response, status, who)
    try:
        return TypeAdapter(model).validate_json(response.body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise RanwattError(f"{who} gave an answer that is not understood ({where}: {first['msg']})") from None
