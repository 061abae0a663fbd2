"""Holds each gRPC call to the server's bounds before its method sees a message."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress
from functools import partial
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor
from grpc_reflection.v1alpha import reflection

from cosyvoice_vllm.proto.tts_pb2 import SynthesizeRequest
from cosyvoice_vllm.server.grpc.calls import Context, reporting
from cosyvoice_vllm.server.grpc.messages import read_message
from cosyvoice_vllm.server.held_bytes import Claim
from cosyvoice_vllm.server.intake import Intake

_BEHAVIOURS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")


class BoundsInterceptor(grpc.aio.ServerInterceptor):
    """It takes the parsing over from gRPC, which would do it on the event loop."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    async def intercept_service(
        self, proceed: Callable[[Any], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        handler = await proceed(details)
        method = details.method.removeprefix("/").replace("/", ".")
        if handler is None or method.startswith(reflection.SERVICE_NAME):  # it is a generator
            return handler
        name = next(name for name in _BEHAVIOURS if getattr(handler, name))
        serve = getattr(handler, name)
        receive = partial(self._receive, _input_of(method), handler.request_deserializer)

        async def run(incoming: Any, context: Context) -> Any:
            try:
                with closing(self._intake.claim()) as claim:
                    if handler.request_streaming:
                        return await serve(_each(partial(receive, claim), incoming), context)
                    async with reporting(context):
                        request = await receive(claim, incoming)
                    return await serve(request, context)
            except grpc.aio.InternalError:  # a write to a caller who has hung up
                raise asyncio.CancelledError from None

        return handler._replace(request_deserializer=None, **{name: run})

    async def _receive(
        self, kind: Descriptor | None, parse: Callable[[bytes], Any], claim: Claim, data: bytes
    ) -> Any:
        if kind is not SynthesizeRequest.DESCRIPTOR:  # there each utterance has its own claim
            claim.add(len(data))
        return await self._intake.parse(len(data), partial(read_message, data, kind, parse))


async def _each(
    receive: Callable[[bytes], Awaitable[Any]], messages: AsyncIterator[bytes]
) -> AsyncIterator[Any]:
    async for data in messages:
        yield await receive(data)


def _input_of(method: str) -> Descriptor | None:
    """None for the legacy methods, which take bytes."""
    with suppress(KeyError):
        return descriptor_pool.Default().FindMethodByName(method).input_type
    return None
