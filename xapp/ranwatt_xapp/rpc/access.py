"""Checks who may make which gRPC call, and turns errors into gRPC statuses.

With TLS, a client's rights are its certificate's URI names: ``ranwatt://operator``, or ``ranwatt://cell/ID``
for each cell, with the id percent-encoded. A final ``*`` grants every id with that prefix.
"""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import Executor
from typing import Any, Final, TypeAlias
from urllib.parse import quote, unquote

import grpc

from ranwatt_common.addresses import is_loopback
from ranwatt_common.callers import (
    AGENT_ACCOUNT,
    Untrusted,
    check_client,
    is_root_or_own_user,
    peer_address,
    peer_uris,
)
from ranwatt_common.errors import InputError, RanwattError
from ranwatt_xapp.errors import AlreadyAttached, LimitReached, Superseded

OPERATOR_URI: Final = "ranwatt://operator"
CELL_URI: Final = "ranwatt://cell/"

Context: TypeAlias = grpc.aio.ServicerContext[Any, Any]
"""The context of a gRPC call. Use it only in that call's task, because gRPC frees it when the task ends."""


class Forbidden(RanwattError):
    """The caller is not allowed to make this call."""


class UnknownCell(RanwattError):
    """No cell or site of this id has attached or is configured."""


class CapTooLow(RanwattError):
    """The power cap asked for is below the lowest power that the cell is known to reach."""


class CannotSleep(RanwattError):
    """The cell cannot be sent to sleep or woken, as when its node declares no way to sleep."""


_CODES: Final = {
    CannotSleep: grpc.StatusCode.FAILED_PRECONDITION,
    CapTooLow: grpc.StatusCode.FAILED_PRECONDITION,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    Untrusted: grpc.StatusCode.PERMISSION_DENIED,
    UnknownCell: grpc.StatusCode.NOT_FOUND,
    AlreadyAttached: grpc.StatusCode.ALREADY_EXISTS,
    Superseded: grpc.StatusCode.ABORTED,
    LimitReached: grpc.StatusCode.RESOURCE_EXHAUSTED,
}


@contextlib.asynccontextmanager
async def as_status(context: Context) -> AsyncIterator[None]:
    """Turn a :class:`RanwattError` in the body into the matching gRPC status, which ends the call."""
    try:
        yield
    except RanwattError as error:
        await context.abort(_CODES.get(type(error), grpc.StatusCode.UNAVAILABLE), str(error)[:1000])


def grants_cell(uris: Iterable[str], cell_id: str) -> bool:
    patterns = (uri.removeprefix(CELL_URI) for uri in uris if uri.startswith(CELL_URI))
    return any(
        cell_id.startswith(unquote(pattern[:-1])) if pattern.endswith("*") else cell_id == unquote(pattern)
        for pattern in patterns
    )


class Access:
    """Checks a caller's certificate or, without TLS, which local user it is.

    :param local: whether the server listens on loopback only. Otherwise a node's user cannot be checked.
    :param workers: the threads that look up a node's user.
    """

    def __init__(self, tls: bool, local: bool = True, workers: Executor | None = None) -> None:
        self._tls, self._local, self._workers = tls, local, workers
        self.port = 0
        """The server's TCP port. It is set once the server is bound."""

    async def check_node(self, context: Context, cell_id: str) -> None:
        if self._tls and not grants_cell(peer_uris(context), cell_id):
            needed = CELL_URI + quote(cell_id, safe="")
            raise Forbidden(f"to attach this cell, the certificate needs the URI name {needed}")
        if self._local and not self._tls:
            loop, peer = asyncio.get_running_loop(), peer_address(context)
            await loop.run_in_executor(self._workers, check_client, peer, self.port, AGENT_ACCOUNT)

    def check_operator(self, context: Context) -> None:
        if self._tls and OPERATOR_URI not in peer_uris(context):
            raise Forbidden(f"for operators' calls, the certificate needs the URI name {OPERATOR_URI}")
        if not self._tls and not is_loopback(peer_address(context)):
            raise Forbidden("without TLS, operators' calls are taken only from the xApp's own host")

    async def check_may_change(self, context: Context) -> None:
        """Without TLS, let only root and the xApp's own user give orders that change something."""
        if not (self._tls or await asyncio.to_thread(is_root_or_own_user, peer_address(context), self.port)):
            raise Forbidden(
                f"without TLS, only root and the xApp's own user (uid {os.geteuid()}) may run this command"
            )
