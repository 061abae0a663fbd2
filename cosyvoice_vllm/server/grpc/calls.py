"""What every gRPC method does around its own work."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import Any

from grpc.aio import ServicerContext

from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.proto.status import code_of

Context = ServicerContext[Any, Any]

_MAX_DETAILS = 600  # characters; gRPC fails a call whose escaped status message is over 8 kB


@asynccontextmanager
async def serving(engine: Awaitable[Engine], context: Context) -> AsyncIterator[Engine]:
    """Waits for the model to load, and ends the call with the status of any error of ours."""
    async with reporting(context):
        yield await (asyncio.shield(engine) if asyncio.isfuture(engine) else engine)


@asynccontextmanager
async def reporting(context: Context) -> AsyncIterator[None]:
    try:
        yield
    except CosyVoiceError as error:
        await context.abort(code_of(error), str(error)[:_MAX_DETAILS])
