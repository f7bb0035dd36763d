"""The E2 service: a stream for each cell."""

import logging
import queue
import threading
from collections.abc import Iterator

import grpc

from ranwatt_common import wire
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_common.messages import Report, Setup
from ranwatt_proto import e2_pb2, e2_pb2_grpc
from ranwatt_xapp import defaults
from ranwatt_xapp.cells import Fleet
from ranwatt_xapp.errors import LimitReached
from ranwatt_xapp.services.access import Access, as_status

log = logging.getLogger(__name__)


class _Inbox:
    """Reads a stream ahead of its answers.

    That shows a node that does not wait for its Controls, and lets the xApp end a stream that has gone quiet.
    """

    def __init__(self, messages: Iterator[e2_pb2.NodeMessage]) -> None:
        self._queue: queue.SimpleQueue[Setup | Report | RanwattError | None] = queue.SimpleQueue()
        self._interruption: RanwattError | None = None
        threading.Thread(target=self._read, args=[messages], name="stream", daemon=True).start()

    def get(self, timeout_s: float | None = None) -> Setup | Report | None:
        """Return the next message, or ``None`` at the end of the stream."""
        try:
            item = self._interruption or self._queue.get(timeout=timeout_s)
        except queue.Empty:
            raise InputError(f"setup must come within {timeout_s:g} s") from None
        if isinstance(item, RanwattError):
            raise item
        return item

    def interrupt(self, error: RanwattError) -> None:
        """Make :meth:`get` raise now, ahead of any message that waits."""
        self._interruption = error
        self._queue.put(error)

    def _read(self, messages: Iterator[e2_pb2.NodeMessage]) -> None:
        try:
            for index, message in enumerate(messages):
                if self._queue.qsize() > defaults.MAX_UNANSWERED:
                    limit = (
                        f"more than {defaults.MAX_UNANSWERED} reports are unanswered: wait for each Control"
                    )
                    return self.interrupt(LimitReached(limit))
                if message.WhichOneof("body") != ("report" if index else "setup"):
                    raise InputError("setup must be the first message, and every later one a report")
                self._queue.put(
                    wire.decode_report(message.report) if index else wire.decode_setup(message.setup)
                )
        except InputError as error:
            self._queue.put(error)
        except grpc.RpcError:
            pass  # The node has gone.
        finally:
            self._queue.put(None)


class E2Service(e2_pb2_grpc.E2Servicer):
    def __init__(self, fleet: Fleet, access: Access) -> None:
        self._fleet, self._access = fleet, access

    def Attach(
        self, request_iterator: Iterator[e2_pb2.NodeMessage], context: grpc.ServicerContext
    ) -> Iterator[e2_pb2.Control]:
        inbox = _Inbox(request_iterator)
        with as_status(context):
            try:
                yield from self._converse(inbox, context)
            except RanwattError as error:
                log.info("ended the stream from %s: %s", context.peer(), error)
                raise

    def _converse(self, inbox: _Inbox, context: grpc.ServicerContext) -> Iterator[e2_pb2.Control]:
        setup = inbox.get(defaults.SETUP_TIMEOUT_S)
        if not isinstance(setup, Setup):
            raise InputError("setup must be the first message")
        self._access.check_node(context, setup.cell_id)
        with self._fleet.attach(setup, inbox.interrupt) as attachment:
            # A generator that gRPC abandons is closed only when it is collected, which is too late.
            context.add_callback(attachment.close)
            yield wire.encode_control(attachment.first_control)
            while isinstance(report := inbox.get(), Report) and context.is_active():
                yield wire.encode_control(attachment.answer(report))
