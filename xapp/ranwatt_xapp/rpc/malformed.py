"""Answers undecodable requests with INVALID_ARGUMENT, where gRPC would say UNKNOWN and log a traceback."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from ranwatt_xapp.rpc.access import Context


class RefuseMalformed(grpc.aio.ServerInterceptor):
    """Refuses a unary call whose request is not valid protobuf. :class:`Inbox` checks the streams."""

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        details: grpc.HandlerCallDetails,
    ) -> Any:
        handler = await continuation(details)
        if handler is None or handler.unary_unary is None:
            return handler

        async def call(data: bytes, context: Context) -> Any:
            try:
                request = handler.request_deserializer(data)
            except DecodeError:
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"not a request of {details.method}")
            return await handler.unary_unary(request, context)

        return grpc.unary_unary_rpc_method_handler(call, response_serializer=handler.response_serializer)
