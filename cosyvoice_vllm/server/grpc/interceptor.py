"""Wraps every gRPC method in the key check, the size limits and the error status."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import closing, suppress
from typing import Any

import grpc
from google.protobuf import descriptor_pool
from google.protobuf.descriptor import Descriptor
from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection

from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.proto.status import code_of
from cosyvoice_vllm.proto.tts_pb2 import SynthesizeRequest
from cosyvoice_vllm.server.access import Access, bearer_key
from cosyvoice_vllm.server.grpc.messages import read_message
from cosyvoice_vllm.server.grpc.service import ADMIN_SERVICE, Rpc
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.model_slot import ModelSlot

_Context = grpc.aio.ServicerContext[Any, Any]

_HANDLER_KINDS = ("unary_unary", "unary_stream", "stream_unary", "stream_stream")
_MAX_DETAILS = 600  # characters; gRPC fails a call whose escaped status message is over 8 kB


class Interceptor(grpc.aio.ServerInterceptor):
    """Checks a call's key before any message is read, then parses its messages within limits.

    gRPC itself would parse them on the event loop.
    """

    def __init__(self, slot: ModelSlot, access: Access, intake: Intake) -> None:
        self._slot = slot
        self._access = access
        self._intake = intake

    async def intercept_service(
        self, proceed: Callable[[Any], Awaitable[Any]], details: grpc.HandlerCallDetails
    ) -> Any:
        """Return the method's handler wrapped in those steps, or one that refuses the call."""
        service, _, method = details.method.removeprefix("/").partition("/")
        headers = headers_of(details.invocation_metadata or ())
        try:
            if service == ADMIN_SERVICE:
                self._access.check_admin(bearer_key(headers.get("authorization")))
            identify = None if service == health.SERVICE_NAME else self._access.admit(headers)
        except CosyVoiceError as error:
            return _refusal(error)
        handler = await proceed(details)
        if handler is None or service == reflection.SERVICE_NAME:  # whose method is a generator
            return handler
        handler_kind = next(kind for kind in _HANDLER_KINDS if getattr(handler, kind))
        serve = getattr(handler, handler_kind)
        message_type = _input_type(f"{service}.{method}")

        async def run(incoming: Any, context: _Context) -> Any:
            reservation = self._intake.reserve()

            async def read(data: bytes) -> Any:
                if message_type is not SynthesizeRequest.DESCRIPTOR:  # its utterances reserve
                    reservation.add(len(data))
                parse = handler.request_deserializer
                return await self._intake.parse(
                    len(data), lambda: read_message(data, message_type, parse)
                )

            try:
                with closing(reservation):
                    if handler.request_streaming:
                        request = (await read(data) async for data in incoming)
                    else:
                        request = await read(incoming)
                    if identify is None:  # a health check
                        return await serve(request, context)
                    await self._slot.wait()
                    rpc = Rpc(self._slot, self._intake, identify, context.write)
                    return await serve(request, rpc)
            except CosyVoiceError as error:
                await _abort(context, error)
            except grpc.aio.InternalError:  # a write to a client that has hung up
                raise asyncio.CancelledError from None

        return handler._replace(request_deserializer=None, **{handler_kind: run})


def headers_of(metadata: Iterable[tuple[str, str | bytes]]) -> dict[str, str]:
    """Return a call's metadata as headers."""
    return {name: str(value) for name, value in metadata}


def status_of(error: CosyVoiceError) -> tuple[grpc.StatusCode, str]:
    """Return the status code and the message that report an error."""
    return code_of(error), str(error)[:_MAX_DETAILS]


async def _abort(context: _Context, error: CosyVoiceError) -> None:
    try:
        await context.abort(*status_of(error))
    except grpc.aio.InternalError:  # the client has hung up
        raise asyncio.CancelledError from None


def _refusal(error: CosyVoiceError) -> Any:
    async def refuse(requests: object, context: _Context) -> None:
        await _abort(context, error)

    return grpc.stream_stream_rpc_method_handler(refuse)


def _input_type(method: str) -> Descriptor | None:
    """Return a method's request type, or None for the legacy methods, which declare none."""
    with suppress(KeyError):
        return descriptor_pool.Default().FindMethodByName(method).input_type
    return None
