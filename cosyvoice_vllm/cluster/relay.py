"""Runs the gRPC service's own methods under Ray Serve.

They write their responses to the call, where Serve wants a generator.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from ray.serve.grpc_util import RayServegRPCContext

from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.server.grpc.interceptor import headers_of, status_of
from cosyvoice_vllm.server.grpc.service import Rpc, TextToSpeech


def relayed_methods() -> dict[str, Callable[..., Any]]:
    """Return the methods for a replica's class, which has `slot`, `intake` and `access`."""
    methods = tts_pb2.DESCRIPTOR.services_by_name["TextToSpeech"].methods
    return {method.name: _relay(method.name, method.server_streaming) for method in methods}


async def _run(
    replica: Any,
    name: str,
    request: Any,
    context: RayServegRPCContext,
    responses: asyncio.Queue[Any],
) -> Any:
    async def write(response: Any) -> None:
        responses.put_nowait(response)
        await responses.join()

    try:
        identify = replica.access.admit(headers_of(context.invocation_metadata()))
        rpc = Rpc(replica.slot, replica.intake, identify, write)
        return await getattr(TextToSpeech(), name)(request, rpc)
    except CosyVoiceError as error:
        code, details = status_of(error)
        context.set_code(code)
        context.set_details(details)
        raise RuntimeError(details) from None


def _relay(name: str, is_streaming: bool) -> Callable[..., Any]:
    # Serve passes its context only to a parameter named `grpc_context`.
    async def unary(self: Any, request: Any, grpc_context: RayServegRPCContext) -> Any:
        return await _run(self, name, request, grpc_context, asyncio.Queue())

    async def streaming(
        self: Any, request: Any, grpc_context: RayServegRPCContext
    ) -> AsyncIterator[Any]:
        responses: asyncio.Queue[Any] = asyncio.Queue()
        call = asyncio.create_task(_run(self, name, request, grpc_context, responses))
        call.add_done_callback(lambda _: responses.put_nowait(None))
        try:
            while (response := await responses.get()) is not None:
                yield response
                responses.task_done()
            await call
        finally:
            call.cancel()

    return streaming if is_streaming else unary
