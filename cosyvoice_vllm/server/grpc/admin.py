"""The methods of cosyvoice_vllm.v1.Admin. The server's interceptor asks for the admin key."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager

from cosyvoice_vllm.core.rollout import DEFAULT_WAIT_SECONDS
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.engine.training.calls import Training
from cosyvoice_vllm.proto import tts_pb2, tts_pb2_grpc
from cosyvoice_vllm.server.grpc.calls import Context, serving

SERVICE_NAME = tts_pb2.DESCRIPTOR.services_by_name["Admin"].full_name


class Admin(tts_pb2_grpc.AdminServicer):
    """A change that has begun is completed, even if its caller hangs up."""

    def __init__(self, engine: Awaitable[Engine]) -> None:
        self._engine = engine

    async def LoadAdapter(
        self, request: tts_pb2.LoadAdapterRequest, context: Context
    ) -> tts_pb2.LoadAdapterResponse:
        async with self._training(context) as training:
            await asyncio.to_thread(training.load_adapter, request.name, request.path)
            return tts_pb2.LoadAdapterResponse()

    async def UnloadAdapter(
        self, request: tts_pb2.UnloadAdapterRequest, context: Context
    ) -> tts_pb2.UnloadAdapterResponse:
        async with self._training(context) as training:
            await asyncio.to_thread(training.unload_adapter, request.name)
            return tts_pb2.UnloadAdapterResponse()

    async def ListAdapters(
        self, request: tts_pb2.ListAdaptersRequest, context: Context
    ) -> tts_pb2.ListAdaptersResponse:
        async with self._training(context) as training:
            return tts_pb2.ListAdaptersResponse(names=training.adapters())

    async def LoadWeights(
        self, request: tts_pb2.LoadWeightsRequest, context: Context
    ) -> tts_pb2.LoadWeightsResponse:
        async with self._training(context) as training:
            wait = (
                request.wait_seconds if request.HasField("wait_seconds") else DEFAULT_WAIT_SECONDS
            )
            version = await asyncio.to_thread(training.load_weights, request.path, wait)
            return tts_pb2.LoadWeightsResponse(weights_version=version)

    @asynccontextmanager
    async def _training(self, context: Context) -> AsyncIterator[Training]:
        async with serving(self._engine, context) as engine:
            yield engine.training
