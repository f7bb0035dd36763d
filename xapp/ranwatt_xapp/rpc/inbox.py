"""Queues the messages that arrive on one node's gRPC stream."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Final, cast

from google.protobuf.message import DecodeError

from ranwatt_common import wire
from ranwatt_common.errors import InputError
from ranwatt_common.messages import Setup
from ranwatt_proto import e2_pb2
from ranwatt_xapp import defaults
from ranwatt_xapp.control import Received
from ranwatt_xapp.errors import LimitReached

_QUIET_S: Final = 0.02
"""A backlog is complete once no Report has arrived for this long, or for a quarter of a short period."""


class Inbox:
    """Reads a node's stream in a background task, so that a backlog of Reports can be answered as one batch.

    It belongs to the event loop on which it was made, and reads until it is closed.
    """

    def __init__(self, messages: AsyncIterator[e2_pb2.NodeMessage]) -> None:
        self._queue: asyncio.Queue[Setup | Received | Exception | None] = asyncio.Queue()
        self._queued_reports = 0
        self._interruption: Exception | None = None
        self._reading = asyncio.create_task(self._read(messages))

    async def setup(self) -> Setup:
        """Wait for the stream's first message, which must be a Setup."""
        try:
            async with asyncio.timeout(defaults.SETUP_TIMEOUT_S):
                first = await self._get()
        except TimeoutError:
            raise InputError(f"setup must come within {defaults.SETUP_TIMEOUT_S:g} s") from None
        if not isinstance(first, Setup):
            raise InputError("setup must be the first message")
        return first

    async def reports(self, period_ms: int) -> list[Received]:
        """Wait for a Report, and return it with any backlog behind it. An empty list ends the stream."""
        first = await self._get()
        if not isinstance(first, Received):
            return []
        seen = 1
        while self._queued_reports > seen:
            seen = self._queued_reports
            await asyncio.sleep(min(_QUIET_S, period_ms / 4000))
        if self._interruption:
            raise self._interruption
        later, self._queued_reports = self._queued_reports - 1, 0
        return [first, *(cast(Received, self._queue.get_nowait()) for _ in range(later))]

    def interrupt(self, error: Exception) -> None:
        """Make the next read raise ``error``, even if messages are queued. Any thread may call this."""
        self._interruption = error
        self._reading.get_loop().call_soon_threadsafe(self._queue.put_nowait, error)

    def close(self) -> None:
        self._reading.cancel()

    async def _get(self) -> Setup | Received | None:
        item = self._interruption or await self._queue.get()
        if isinstance(item, Exception):
            raise item
        return item

    async def _read(self, messages: AsyncIterator[e2_pb2.NodeMessage]) -> None:
        put, expected = self._queue.put_nowait, "setup"
        try:
            async for message in messages:
                if self._queued_reports > (limit := defaults.MAX_UNANSWERED):
                    error = LimitReached(f"more than {limit} reports are unanswered: wait for each Control")
                    return self.interrupt(error)
                if message.WhichOneof("body") != expected:
                    raise InputError("setup must be the first message, and every later one a report")
                if expected == "setup":
                    put(wire.decode_setup(message.setup))
                else:
                    put(Received(wire.decode_report(message.report), time.monotonic()))
                    self._queued_reports += 1
                expected = "report"
        except DecodeError:
            put(InputError("message is not a NodeMessage of e2.proto"))
        except Exception as error:
            put(error)
        else:
            put(None)
