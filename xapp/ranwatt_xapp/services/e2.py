"""The E2 service: a stream for each cell."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator
from concurrent.futures import Executor, Future
from functools import partial

from ranwatt_common import wire
from ranwatt_common.errors import RanwattError
from ranwatt_common.messages import Control
from ranwatt_proto import e2_pb2, e2_pb2_grpc
from ranwatt_xapp.cells import Attachment, Fleet
from ranwatt_xapp.services.access import Access, Context, as_status
from ranwatt_xapp.services.decider import Decider
from ranwatt_xapp.services.inbox import Inbox
from ranwatt_xapp.services.pacing import Pacer

log = logging.getLogger(__name__)


class E2Service(e2_pb2_grpc.E2Servicer):
    """Answers the cells one after another.

    :param waiters: attach cells, which waits for the store.
    :param pacer: the event loop's.
    """

    def __init__(self, fleet: Fleet, access: Access, waiters: Executor, pacer: Pacer) -> None:
        self._fleet, self._access, self._waiters, self._pacer = fleet, access, waiters, pacer
        self._decider: Decider[list[Control]] = Decider(self._pace)

    def _pace(self) -> None:
        self._pacer.deaf_until_s = time.monotonic() + self._fleet.capacity.gathering_s

    # It writes rather than yields: a generator that gRPC abandons would hold its cell until collected.
    async def Attach(  # type: ignore[override]
        self, request_iterator: AsyncIterator[e2_pb2.NodeMessage], context: Context
    ) -> None:
        async with as_status(context):
            try:
                with contextlib.closing(Inbox(request_iterator, self._pacer)) as inbox:
                    await self._converse(inbox, context)
            except RanwattError as error:
                log.info("ended the stream from %s: %s", context.peer(), error)
                raise

    async def _converse(self, inbox: Inbox, context: Context) -> None:
        setup = await inbox.setup()
        self._access.check_node(context, setup.cell_id)
        attaching = self._waiters.submit(self._fleet.attach, setup, inbox.interrupt)
        try:
            attachment = await asyncio.wrap_future(attaching)
            await context.write(wire.encode_control(attachment.first_control))
            while received := await inbox.reports(setup.period_ms):
                for control in await self._decider.run(partial(attachment.answer_all, received)):
                    await context.write(wire.encode_control(control))
        finally:
            attaching.add_done_callback(_detach)  # The node may have left before its cell was ready.


def _detach(attaching: Future[Attachment]) -> None:
    if not (attaching.cancelled() or attaching.exception()):
        attaching.result().close()
