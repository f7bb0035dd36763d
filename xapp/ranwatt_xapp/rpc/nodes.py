"""The gRPC service to which nodes attach, with one stream for each cell."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, Future
from typing import Final, TypeVar

from ranwatt_common import wire
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Control
from ranwatt_proto import e2_pb2, e2_pb2_grpc
from ranwatt_xapp.control import Attachment, Fleet
from ranwatt_xapp.rpc.access import Access, Context, as_status
from ranwatt_xapp.rpc.inbox import Inbox

log = logging.getLogger(__name__)

_SLOW_S: Final = 0.05
"""The longest that the event loop waits for one cell's answer before it goes on with the other cells."""
T = TypeVar("T")


class E2Service(e2_pb2_grpc.E2Servicer):
    """The gRPC service that receives each node's Reports and answers them with Controls.

    Each answer is computed in a thread. The event loop waits up to 50 ms for that thread before it turns to
    the next cell, so quick answers never overlap, and a slow policy does not hold up the other cells.
    Overlapping answers would compete for Python's interpreter lock, and cost up to a quarter more CPU time.

    :param workers: the thread pool that attaches cells.
    :param deciders: the thread pool that answers Reports. A separate pool lets one thread, whose CPU caches
        are warm, compute most answers.
    """

    def __init__(self, fleet: Fleet, access: Access, workers: Executor, deciders: Executor) -> None:
        self._fleet, self._access, self._workers, self._deciders = fleet, access, workers, deciders
        self._turn, self._slow_turn = asyncio.Lock(), asyncio.Lock()

    # Not a generator: one that gRPC abandons would keep its cell attached until it is garbage-collected.
    async def Attach(  # type: ignore[override]
        self, request_iterator: AsyncIterator[e2_pb2.NodeMessage], context: Context
    ) -> None:
        async with as_status(context):
            try:
                with contextlib.closing(Inbox(request_iterator)) as inbox:
                    await self._converse(inbox, context)
            except RanwattError as error:
                log.info("ended the stream from %s: %s", context.peer(), error)
                raise

    async def _converse(self, inbox: Inbox, context: Context) -> None:
        setup = await inbox.setup()
        await self._access.check_node(context, setup.cell_id)
        attaching = self._workers.submit(self._fleet.attach, setup, inbox.interrupt)
        try:
            attachment = await asyncio.wrap_future(attaching)
            await context.write(wire.encode_control(attachment.first_control))
            await self._answer_reports(attachment, inbox, context)
        finally:
            attaching.add_done_callback(_detach)  # The node may have left before its cell was ready.

    async def _answer_reports(self, attachment: Attachment, inbox: Inbox, context: Context) -> None:
        """Answer a cell's Reports until its stream ends.

        A cell whose last answer was slow is awaited without blocking the event loop. Such cells queue behind
        a lock of their own, because on a busy host they would otherwise keep each other slow.
        """
        slow = False
        while received := await inbox.reports(attachment.setup.period_ms):
            async with self._slow_turn if slow else self._turn:
                await asyncio.sleep(0)  # Between two answers, the loop reads, writes and takes other calls.
                start_s, answering = (
                    time.monotonic(),
                    self._deciders.submit(_survive, attachment.submit, received),
                )
                with contextlib.suppress(TimeoutError):
                    if slow:
                        await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(answering)), _SLOW_S)
                    else:
                        answering.exception(_SLOW_S)
            controls = answering.result() if answering.done() else await asyncio.wrap_future(answering)
            slow = time.monotonic() - start_s >= _SLOW_S
            if not controls.done():
                await self._await_site(attachment, controls, attachment.patience_s(received))
            for control in controls.result():
                await context.write(wire.encode_control(control))

    async def _await_site(
        self, attachment: Attachment, controls: Future[list[Control]], patience_s: float
    ) -> None:
        """Wait until the site's other cells have reported, or else get the Controls without them."""
        await asyncio.wait([asyncio.wrap_future(controls)], timeout=patience_s)
        if not controls.done():
            await asyncio.wrap_future(self._deciders.submit(_survive, attachment.stop_waiting))


def _survive(call: Callable[..., T], *arguments: object) -> T:
    try:
        return call(*arguments)
    except (SystemExit, KeyboardInterrupt) as error:  # These would stop the event loop, and every cell.
        raise RuntimeError("the cell's policy tried to end the process") from error


def _detach(attaching: Future[Attachment]) -> None:
    if not (attaching.cancelled() or attaching.exception()):
        attaching.result().close()
