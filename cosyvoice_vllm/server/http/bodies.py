"""Parses JSON and forms within limits, and large ones away from the event loop."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.types import Message

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.server.intake import SMALL_MESSAGE_BYTES

_MAX_JSON_VALUES = 10_000  # twice what the most pronunciations take
# Several times what any route takes.
_MAX_FIELDS = 64
_MAX_FILES = 8
_MAX_URL_ENCODED_BYTES = 2 << 20  # it can hold no file, and a field has at most 1 MiB


class BoundedRoute(APIRoute):
    """A FastAPI route that parses its body within limits, and a large one on another thread."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return FastAPI's handler, wrapped so that it reads the body through `_Request`."""
        handle = super().get_route_handler()

        async def handle_bounded(request: Request) -> Response:
            return await handle(_Request(request.scope, request.receive))

        return handle_bounded


class _Request(Request):
    """A request whose JSON and form parsers keep to this module's limits."""

    async def json(self) -> Any:
        """Parse the body as JSON, unless it holds too many values or fields."""
        body = await self.body()
        return await self.scope["session"].intake.parse(len(body), lambda: _json_of(body))

    async def form(self) -> FormData:  # type: ignore[override]
        """Parse the body as a form, unless it holds too many fields, files or bytes."""
        body = b"".join([chunk async for chunk in self.stream()])  # `body()` would keep it
        is_multipart = self.headers.get("content-type", "").lower().startswith("multipart/")
        if len(body) > _MAX_URL_ENCODED_BYTES and not is_multipart:
            raise HTTPException(
                413,
                f"A form without files is over the limit of {_MAX_URL_ENCODED_BYTES >> 20} MiB.",
            )
        if len(body) <= SMALL_MESSAGE_BYTES:
            return await self._form_of(body)
        return await self.scope["session"].intake.parse(
            len(body), lambda: asyncio.run(self._form_of(body))
        )

    async def _form_of(self, body: bytes) -> FormData:
        async def receive() -> Message:
            return {"type": "http.request", "body": body}

        return await Request(self.scope, receive).form(max_files=_MAX_FILES, max_fields=_MAX_FIELDS)


def load_json(text: str, max_values: int = _MAX_JSON_VALUES) -> Any:
    """Parse JSON after counting its values, each of which costs far more than its bytes.

    Unlike pydantic's parser, this keeps half of a surrogate pair, which JavaScript can send.
    """
    if _has_more_values(text, max_values):
        raise InvalidRequestError(f"The JSON holds more than {max_values:,} values.")
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidRequestError(f"Invalid JSON: {error}.") from None


def _has_more_values(text: str, limit: int) -> bool:
    if _count_marks(text) <= limit:
        return False
    max_quotes = 4 * (limit + 1)  # two around each name and two around each value
    pieces = text.replace("\\\\", "").replace('\\"', "").split('"', max_quotes + 1)
    return len(pieces) > max_quotes + 1 or _count_marks("".join(pieces[::2])) > limit


def _count_marks(text: str) -> int:
    """Count commas and opening brackets, one of which precedes each value but the outermost."""
    return sum(map(text.count, ",[{"))


def _json_of(body: bytes) -> Any:
    fields = load_json(body.decode(json.detect_encoding(body), "surrogatepass"))
    if isinstance(fields, dict) and len(fields) > _MAX_FIELDS:  # pydantic would describe each
        raise InvalidRequestError(f"The JSON object has more than {_MAX_FIELDS} fields.")
    return fields
