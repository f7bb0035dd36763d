"""One cell's gRPC stream to the xApp, which a background thread keeps connected."""

import bisect
import logging
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Final

import grpc

from ranwatt_common import transport, wire
from ranwatt_common.callers import XAPP_ACCOUNT, check_server
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Control, Report, Setup
from ranwatt_proto import e2_pb2, e2_pb2_grpc

log = logging.getLogger(__name__)

MAX_UNANSWERED: Final = 1000
"""How many unanswered Reports are kept for resending. Past this number, the oldest are dropped."""
MAX_LAG: Final = 3
"""A Control is out of date, and is not followed, if more than this many newer Reports are unanswered."""
FIRST_RETRY_S: Final = 0.1
LONGEST_RETRY_S: Final = 5.0
_FINAL: Final = (
    grpc.StatusCode.INVALID_ARGUMENT,
    grpc.StatusCode.PERMISSION_DENIED,
    grpc.StatusCode.UNAUTHENTICATED,
)


@dataclass(frozen=True, slots=True)
class Answer:
    control: Control
    received_s: float
    """When the Control arrived, in seconds on the monotonic clock."""


class Stream:
    """Sends a cell's Reports to the xApp. It reconnects with back-off, and resends unanswered Reports.

    :param on_break: is called from the stream's own thread, as soon as a stream that had an answer ends.
    """

    def __init__(
        self,
        address: str,
        setup: Setup,
        tls_dir: Path | None = None,
        on_break: Callable[[], None] = lambda: None,
    ) -> None:
        self._address, self._setup, self._tls_dir, self._on_break = address, setup, tls_dir, on_break
        self._changed = threading.Condition()
        self._unanswered: deque[Report] = deque()
        self._closed = threading.Event()
        self._refusal: RanwattError | None = None
        self._channel = transport.open_channel(address, tls_dir)
        self.answer: Answer | None = None
        """The newest Control that was not out of date when it arrived."""
        self.connected = False
        self.complaint = "no answer"
        self.connections = 0
        self.dropped = 0
        self._retry = threading.Event()
        self._thread = threading.Thread(target=self._keep_attached, name="xapp-stream", daemon=True)
        self._thread.start()

    def send(self, report: Report) -> None:
        """Queue a Report for the xApp, without blocking. Sequence numbers must rise from call to call."""
        with self._changed:
            self._unanswered.append(report)
            if len(self._unanswered) > MAX_UNANSWERED:
                self._unanswered.popleft()
                self.dropped += 1
            self._changed.notify_all()

    def wait(self, timeout_s: float) -> bool:
        """Wait up to ``timeout_s`` for the xApp to answer the latest Report, and return whether it has.

        :raises RanwattError: if the xApp has refused the cell for good.
        """
        with self._changed:
            self._changed.wait_for(lambda: self._refusal or self._caught_up(), timeout_s)
            if self._refusal:
                raise self._refusal
            return self._caught_up()

    def retry_now(self) -> None:
        """End the pause before the next try to connect, because another cell has found the xApp."""
        self._retry.set()

    def close(self) -> None:
        with self._changed:
            self._closed.set()
            self._retry.set()
            self._changed.notify_all()
        if self.connected:
            self._thread.join(1.0)  # The xApp answers what is left, and ends the stream.
        with self._changed:
            self._channel.close()
        self._thread.join()

    def _caught_up(self) -> bool:
        return self.answer is not None and not self._unanswered

    def _keep_attached(self) -> None:
        retry_s = FIRST_RETRY_S
        while True:
            started_s = time.monotonic()
            complaint = self._attach()
            if self._closed.is_set() or self._refusal:
                return
            if self.connected or complaint != self.complaint:
                log.warning("%s: no xApp at %s (%s); retrying", self._setup.cell_id, self._address, complaint)
            if self.connected and time.monotonic() - started_s > FIRST_RETRY_S:
                retry_s = FIRST_RETRY_S
            was_connected, self.connected, self.complaint = self.connected, False, complaint
            if was_connected:
                self._on_break()
            self._retry.wait(retry_s * random.uniform(0.5, 1.0))
            self._retry.clear()
            retry_s = min(2 * retry_s, LONGEST_RETRY_S)
            self._renew_channel()

    def _renew_channel(self) -> None:
        """Replace the gRPC channel, to reset gRPC's back-off, reread certificates and try other replicas."""
        with self._changed:
            if not self._closed.is_set():
                try:
                    old, self._channel = self._channel, transport.open_channel(self._address, self._tls_dir)
                    old.close()
                except OSError as error:
                    log.warning("%s: keeping the old certificates: %s", self._setup.cell_id, error)

    def _attach(self) -> str:
        """Open a stream to the xApp, receive its Controls until the stream ends, and return why it ended."""
        ended = threading.Event()
        try:
            with self._changed:
                if self._closed.is_set():
                    return "closed"
                controls = e2_pb2_grpc.E2Stub(self._channel).Attach(self._messages(ended))
            for message in controls:
                if not self.connected and self._tls_dir is None:
                    check_server(self._address, XAPP_ACCOUNT)
                self._receive(wire.decode_control(message))
            return "the xApp ended the stream"
        except InputError as error:
            return f"the xApp sent an unusable Control: {error}"
        except RanwattError as error:
            return str(error)
        except grpc.RpcError as error:
            if error.code() in _FINAL:
                self._refusal = RanwattError(f"the xApp refused {self._setup.cell_id}: {error.details()}")
            return f"{error.code().name}: {error.details()}"
        finally:
            with self._changed:
                ended.set()
                self._changed.notify_all()

    def _messages(self, ended: threading.Event) -> Iterator[e2_pb2.NodeMessage]:
        yield e2_pb2.NodeMessage(setup=wire.encode_setup(self._setup))
        sent = 0
        while True:
            with self._changed:
                while not ended.is_set():
                    # No Report leaves before the first Control has shown who is listening.
                    if self.connected and (report := _next_after(self._unanswered, sent)):
                        sent = report.sequence
                        break
                    if self._closed.is_set():
                        return
                    self._changed.wait()
                else:
                    return
            yield e2_pb2.NodeMessage(report=wire.encode_report(report))

    def _receive(self, control: Control) -> None:
        with self._changed:
            if not self.connected:
                self.connected = True
                self.connections += 1
                if self.connections > 1 or self.complaint != "no answer":
                    log.info("%s: attached to the xApp at %s", self._setup.cell_id, self._address)
            while self._unanswered and self._unanswered[0].sequence <= control.sequence:
                self._unanswered.popleft()
            if len(self._unanswered) <= MAX_LAG:
                self.answer = Answer(control, time.monotonic())
            self._changed.notify_all()


def _next_after(reports: deque[Report], sequence: int) -> Report | None:
    index = bisect.bisect_right(reports, sequence, key=attrgetter("sequence"))
    return reports[index] if index < len(reports) else None
