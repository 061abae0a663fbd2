"""Runs the gRPC service's own methods under Ray Serve.

They write to a gRPC context and abort through it. Serve wants generators and exceptions.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, NoReturn

import grpc
from ray.serve.grpc_util import RayServegRPCContext

from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.status import code_of
from cosyvoice_vllm.server.grpc.interceptor import key_and_origin


class _Context:
    def __init__(self, context: RayServegRPCContext) -> None:
        self._context = context
        self.responses: asyncio.Queue[Any] = asyncio.Queue()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    async def write(self, response: Any) -> None:
        self.responses.put_nowait(response)
        await self.responses.join()

    async def abort(self, code: grpc.StatusCode, details: str = "") -> NoReturn:
        self._context.set_code(code)
        self._context.set_details(details)
        raise RuntimeError(details)


def relayed_methods() -> dict[str, Callable[..., Any]]:
    """One for each method of the service, for a class that has `service` and `access`."""
    methods = tts_pb2.DESCRIPTOR.services_by_name["TextToSpeech"].methods
    return {method.name: _relay(method.name, method.server_streaming) for method in methods}


async def _run(replica: Any, name: str, request: Any, context: _Context) -> Any:
    try:
        replica.access.check(*key_and_origin(context.invocation_metadata()))
    except CosyVoiceError as error:
        await context.abort(code_of(error), str(error))
    return await getattr(replica.service, name)(request, context)


def _relay(name: str, is_streaming: bool) -> Callable[..., Any]:
    # Serve passes its context only to a parameter named `grpc_context`.
    async def unary(self: Any, request: Any, grpc_context: RayServegRPCContext) -> Any:
        return await _run(self, name, request, _Context(grpc_context))

    async def streaming(
        self: Any, request: Any, grpc_context: RayServegRPCContext
    ) -> AsyncIterator[Any]:
        context = _Context(grpc_context)
        call = asyncio.create_task(_run(self, name, request, context))
        call.add_done_callback(lambda _: context.responses.put_nowait(None))
        try:
            while (response := await context.responses.get()) is not None:
                yield response
                context.responses.task_done()
            await call
        finally:
            call.cancel()

    return streaming if is_streaming else unary
