"""The RIC's REST services: the E2 manager, the subscription manager and the application manager."""

import logging
import threading
import time
from dataclasses import dataclass
from http import HTTPStatus
from importlib.metadata import version
from typing import Final, TypeVar
from urllib.parse import quote

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel, to_pascal

from ranwatt_common.errors import RanwattError
from ranwatt_xapp.e2.config import RicConfig
from ranwatt_xapp.e2.osc.sockets import Response, request

log = logging.getLogger(__name__)

APP_NAME: Final = "ranwatt"
CONFIG_PATH: Final = "/ric/v1/config"
OUTCOME_TIMEOUT_S: Final = 15.0
"""The subscription manager gives a node 2 s, three times over, before it reports a failure."""

_MAX_OUTCOMES: Final = 1024
_Model = TypeVar("_Model")


class Rejected(RanwattError):
    """The node itself refused a subscription, so the same request would fail again."""


class _E2mgr(BaseModel):
    """The E2 manager leaves out every member that has its default value."""

    model_config = ConfigDict(alias_generator=to_camel)


class _State(_E2mgr):
    inventory_name: str
    connection_status: str = ""


class RanFunction(_E2mgr):
    ran_function_id: int = Field(default=0, ge=0, le=4095)
    ran_function_oid: str = ""
    ran_function_definition: str = ""
    """In hexadecimal."""


class _GlobalId(_E2mgr):
    plmn_id: str = ""
    nb_id: str = ""


class _Gnb(_E2mgr):
    ran_functions: list[RanFunction] = []


class NodeInfo(_E2mgr):
    global_nb_id: _GlobalId = _GlobalId()
    gnb: _Gnb = _Gnb()


class _Submgr(BaseModel):
    model_config = ConfigDict(alias_generator=to_pascal)


class _Instance(_Submgr):
    instance: int = Field(default=0, alias="E2EventInstanceId")
    error_cause: str | None = None
    error_source: str | None = None
    timeout_type: str | None = None

    @property
    def refused(self) -> bool:
        """The manager also fails for want of a route or an answer, and blames the node for a lost link."""
        lost = self.timeout_type or self.error_cause == "E2 interface down"
        return self.error_source == "E2Node" and not lost


class _Outcome(_Submgr):
    subscription_id: str = Field(min_length=1, max_length=256)
    subscription_instances: list[_Instance] | None = None


@dataclass(frozen=True, slots=True)
class Subscription:
    id: str
    instance: int
    """What its indications carry as their RMR subscription id."""


class Platform:
    """Any thread may use it. Each method raises :class:`RanwattError` with what went wrong."""

    def __init__(self, config: RicConfig, stop: threading.Event) -> None:
        self._config, self._stop = config, stop
        self._outcomes: dict[str, _Instance] = {}
        self._notified = threading.Condition()
        self.http_port = self.rmr_port = 0

    def nodes(self) -> dict[str, bool]:
        """Return whether each E2 node is connected."""
        response = request(self._config.e2mgr, "GET", "/v1/nodeb/states")
        states = _parse(list[_State], response, HTTPStatus.OK, "the E2 manager")
        return {state.inventory_name: state.connection_status == "CONNECTED" for state in states}

    def describe(self, node: str) -> NodeInfo:
        response = request(self._config.e2mgr, "GET", f"/v1/nodeb/{quote(node, safe='')}")
        return _parse(NodeInfo, response, HTTPStatus.OK, "the E2 manager")

    def subscribe(self, node: str, function: int, trigger: bytes, action: bytes) -> Subscription:
        """Subscribe to one report action, and wait until the node has agreed.

        The request is the same at every start, so that it takes over what a crash left behind.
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
        key = _parse(_Outcome, response, HTTPStatus.CREATED, "the subscription manager").subscription_id
        outcome = self._await_outcome(key)
        if outcome and outcome.instance:
            return Subscription(key, outcome.instance)
        self.unsubscribe(key)
        if outcome:
            cause = f"{outcome.error_source}: {outcome.error_cause}"[:200]
            if outcome.refused:
                raise Rejected(f"the subscription was rejected: {cause!r}")
            raise RanwattError(f"the RIC could not subscribe, and will be asked again: {cause!r}")
        raise RanwattError(
            f"the subscription was never confirmed: can the RIC reach {self._config.host}:{self.http_port}?"
        )

    def notify(self, body: bytes) -> None:
        """Take the outcome of a subscription, which may come before the answer to its request."""
        outcome = _Outcome.model_validate_json(body)
        with self._notified:
            for instance in outcome.subscription_instances or ():
                self._outcomes[outcome.subscription_id] = instance
            if len(self._outcomes) > _MAX_OUTCOMES:
                del self._outcomes[next(iter(self._outcomes))]
            self._notified.notify_all()

    def unsubscribe(self, key: str) -> None:
        """Only logs a failure, since the next subscription takes the old one over."""
        try:
            path = f"/ric/v1/subscriptions/{quote(key, safe='')}"
            _expect(request(self._config.submgr, "DELETE", path), HTTPStatus.NO_CONTENT, "it")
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
        _expect(request(appmgr, "POST", "/ric/v1/register", body), HTTPStatus.CREATED, "it")

    def deregister(self, appmgr: str) -> None:
        body = {"appName": APP_NAME, "appInstanceName": APP_NAME}
        _expect(request(appmgr, "POST", "/ric/v1/deregister", body), HTTPStatus.NO_CONTENT, "it")

    def _await_outcome(self, key: str) -> _Instance | None:
        deadline_s = time.monotonic() + OUTCOME_TIMEOUT_S
        with self._notified:
            while key not in self._outcomes and time.monotonic() < deadline_s and not self._stop.is_set():
                self._notified.wait(0.1)
            return self._outcomes.pop(key, None)


def _expect(response: Response, status: HTTPStatus, who: str) -> None:
    if response.status != status:
        raise RanwattError(
            f"{who} answered {response.status} {response.body[:200].decode(errors='replace')!r}"
        )


def _parse(model: type[_Model], response: Response, status: HTTPStatus, who: str) -> _Model:
    _expect(response, status, who)
    try:
        return TypeAdapter(model).validate_json(response.body)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the body"
        raise RanwattError(f"{who} gave an answer that is not understood ({where}: {first['msg']})") from None
