"""Routes whose bodies are parsed within limits, and away from the event loop."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.types import Message

from cosyvoice_vllm.server.http.json_text import load_json
from cosyvoice_vllm.server.intake import SMALL_MESSAGE_BYTES

_T = TypeVar("_T")

# Several times what any route takes.
_MAX_JSON_VALUES = 256
_MAX_FIELDS = 64
_MAX_FILES = 8
_MAX_URL_ENCODED_BYTES = 2 << 20  # it can hold no file, and a field has at most 1 MiB


class BoundedRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_bounded(request: Request) -> Response:
            return await handle(_Request(request.scope, request.receive))

        return handle_bounded


class _Request(Request):
    async def json(self) -> Any:
        body = await self.body()
        return await self._parse(body, _json_of)

    def form(self) -> Awaitable[FormData]:  # type: ignore[override]
        return self._read_form()

    async def _read_form(self) -> FormData:
        body = b"".join([chunk async for chunk in self.stream()])  # `body()` would keep it
        is_multipart = self.headers.get("content-type", "").lower().startswith("multipart/")
        if len(body) > _MAX_URL_ENCODED_BYTES and not is_multipart:
            raise HTTPException(
                413,
                f"A form without files is over the limit of {_MAX_URL_ENCODED_BYTES >> 20} MiB.",
            )
        if len(body) <= SMALL_MESSAGE_BYTES:
            return await self._form_of(body)
        return await self._parse(body, lambda body: asyncio.run(self._form_of(body)))

    async def _form_of(self, body: bytes) -> FormData:
        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        return await Request(self.scope, receive).form(max_files=_MAX_FILES, max_fields=_MAX_FIELDS)

    async def _parse(self, body: bytes, parse: Callable[[bytes], _T]) -> _T:
        return await self.app.state.intake.parse(len(body), lambda: parse(body))


def _json_of(body: bytes) -> Any:
    return load_json(body.decode(json.detect_encoding(body), "surrogatepass"), _MAX_JSON_VALUES)
