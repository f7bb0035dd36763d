"""Connects an emulated gNB to any E2 termination over SCTP, as a real gNB's E2 agent does."""

import contextlib
import itertools
import logging
import socket
import threading
from dataclasses import replace
from typing import Final

from ranwatt_common.errors import RanwattError
from ranwatt_common.problem_log import ProblemLog
from ranwatt_sim.ric.gnb import E2Gnb
from ranwatt_xapp.e2.codec import WireError, e2ap, setup
from ranwatt_xapp.e2.termination import sctp

log = logging.getLogger(__name__)

REDIAL_S: Final = 1.0
MAX_SUBSCRIPTIONS: Final = 256
_NOT_ADMITTED: Final = ("ricRequest", 1)
_UNKNOWN_REQUEST: Final = ("ricRequest", 6)


class E2Agent:
    """Keeps ``gnb`` connected to the E2 termination at ``address``, from its construction until it is closed.

    It connects again whenever the association ends. As on a real gNB, subscriptions are then lost, and PRB
    caps stay. Time passes only by :meth:`tick`.
    """

    def __init__(self, gnb: E2Gnb, address: str) -> None:
        self._gnb, self._address = gnb, address
        self._connection: socket.socket | None = None
        self._lock, self._stop, self._instances = threading.RLock(), threading.Event(), itertools.count(1)
        self._actions: dict[int, tuple[int, int, int]] = {}
        """The requestor, instance and action ids behind each of the gNB's subscriptions."""
        self._problem = ProblemLog(log, f"{gnb.name}: ")
        self._thread = threading.Thread(target=self._run, name=gnb.name, daemon=True)
        self._thread.start()

    def tick(self) -> None:
        """Simulate one period of the gNB, and send its indications."""
        with self._lock:
            for indication in self._gnb.tick():
                requestor, instance, action = self._actions[indication.instance]
                self._send(
                    e2ap.encode(replace(indication, requestor=requestor, instance=instance, action=action))
                )
            if not self._gnb.connected:
                self._hang_up()

    def close(self) -> None:
        self._stop.set()
        self._hang_up()
        self._thread.join()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                if self._gnb.connected:
                    with sctp.connect(self._address) as connection:
                        self._serve(connection)
            except (RanwattError, OSError) as error:
                self._problem.note(None if self._stop.is_set() else f"{error}; trying again every second")
            with self._lock:
                self._connection = None
                self._unsubscribe(list(self._actions))
            self._stop.wait(REDIAL_S)

    def _serve(self, connection: socket.socket) -> None:
        self._connection, reader = connection, sctp.MessageReader(connection)
        self._send(setup.encode_request(self._gnb.description()))
        while not self._stop.is_set():
            try:
                if data := reader.read():
                    self._handle(e2ap.Envelope.unpack(data))
            except WireError as error:
                self._problem.note(f"a message is ignored: {error}", key="damaged")

    def _handle(self, envelope: e2ap.Envelope) -> None:
        if envelope.procedure == e2ap.Procedure.SETUP:
            if envelope.kind != e2ap.SUCCESS:
                raise RanwattError(f"the E2 termination at {self._address} refused the E2 Setup")
            self._problem.note(None)
            return log.info("%s is connected to %s", self._gnb.name, self._address)
        with self._lock:
            if reply := self._answer(e2ap.from_envelope(envelope)):
                self._send(e2ap.encode(reply))

    def _answer(self, request: e2ap.Pdu) -> e2ap.Reply | None:
        ids = request.requestor, request.instance, request.function
        existing = [number for number, each in self._actions.items() if each[:2] == ids[:2]]
        match request:
            case _ if self._gnb.frozen:
                return None
            case e2ap.ControlRequest():
                return self._gnb.control(request)
            case e2ap.SubscriptionRequest():
                admitted = () if existing else self._subscribe(request)
                return e2ap.SubscriptionReply(*ids, None if admitted else _NOT_ADMITTED, admitted)
            case e2ap.DeletionRequest():
                self._unsubscribe(existing)
                return e2ap.DeletionReply(*ids, None if existing else _UNKNOWN_REQUEST)
        return None

    def _subscribe(self, request: e2ap.SubscriptionRequest) -> tuple[int, ...]:
        """Start each of the request's actions that the gNB admits, and return their ids."""
        admitted = []
        for action, definition in request.actions[: MAX_SUBSCRIPTIONS - len(self._actions)]:
            try:
                self._gnb.subscribe(
                    number := next(self._instances), request.function, request.trigger, definition
                )
            except WireError as error:
                self._problem.note(f"a subscription is refused: {error}")
            else:
                self._actions[number] = request.requestor, request.instance, action
                admitted.append(action)
        return tuple(admitted)

    def _unsubscribe(self, numbers: list[int]) -> None:
        for number in numbers:
            self._gnb.unsubscribe(number)
            del self._actions[number]

    def _send(self, data: bytes) -> None:
        if connection := self._connection:
            with contextlib.suppress(OSError):  # The reading thread notices that the association has ended.
                connection.send(data, socket.MSG_DONTWAIT)

    def _hang_up(self) -> None:
        if connection := self._connection:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
