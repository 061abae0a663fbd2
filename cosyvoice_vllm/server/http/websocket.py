"""A conversation over a WebSocket."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing, suppress

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status

from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.server.conversation import Command, converse
from cosyvoice_vllm.server.http.conversation import error_json, event_json, to_command
from cosyvoice_vllm.server.intake import Intake

_PROTOCOL = "cosyvoice"  # a browser that offers its key as a subprotocol needs one chosen


def make_router(engine: Awaitable[Engine]) -> APIRouter:
    router = APIRouter()

    @router.websocket("/v1/audio/conversation")
    async def conversation(socket: WebSocket) -> None:
        await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)
        with suppress(WebSocketDisconnect):
            await _serve(engine, socket)

    return router


class _Voices:
    """The names that the engine has. It is asked only at need, since it may have been unloaded."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def __contains__(self, name: object) -> bool:
        return name in self._engine.voices

    def is_bundled(self, name: str) -> bool:
        return self._engine.voices.is_bundled(name)


async def _serve(engine: Awaitable[Engine], socket: WebSocket) -> None:
    intake = socket.app.state.intake
    try:
        ready = await asyncio.shield(engine)
        async with aclosing(converse(ready, _commands(ready, socket, intake), intake)) as reports:
            async for report in reports:
                await socket.send_text(event_json(*report))
    except InvalidRequestError as error:
        await socket.send_text(error_json(error))
        await socket.close(status.WS_1008_POLICY_VIOLATION)
    except UnavailableError as error:
        await socket.send_text(error_json(error))
        await socket.close(status.WS_1013_TRY_AGAIN_LATER)


async def _commands(engine: Engine, socket: WebSocket, intake: Intake) -> AsyncIterator[Command]:
    while True:
        yield await _next_command(engine, socket, intake)


async def _next_command(engine: Engine, socket: WebSocket, intake: Intake) -> Command:
    if (message := await socket.receive())["type"] != "websocket.receive":
        raise WebSocketDisconnect
    if (text := message.get("text")) is None:
        raise InvalidRequestError("Messages must be JSON in text frames, not binary frames.")
    return await intake.parse(len(text), lambda: to_command(text, _Voices(engine)))
