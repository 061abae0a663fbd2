"""Admits or refuses each HTTP request and WebSocket before its body is read."""

import base64
from contextlib import closing, suppress
from typing import Annotated

from fastapi import Depends
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cosyvoice_vllm.core.errors import CosyVoiceError, OverloadedError
from cosyvoice_vllm.proto.records import MAX_MESSAGE_BYTES
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.http import errors
from cosyvoice_vllm.server.intake import Intake, Reservation
from cosyvoice_vllm.server.listening import connections_per_port
from cosyvoice_vllm.server.model_slot import ModelSlot
from cosyvoice_vllm.server.session import Session

_PROBES = ("/health", "/health/live")
# Static files. A browser cannot send a key for them, and they are the same on every server.
_PAGES = ("/", "/docs", "/openapi.json")
_PAGE_FOLDERS = ("/page/", "/docs/static/")
_KEY_PROTOCOL = "cosyvoice.key."
_SPARE_CONNECTIONS = 16  # for probes and refusals, when all others carry a request


class Guard:
    """Checks the key and the origin, and bounds the open requests and their bodies."""

    def __init__(self, app: ASGIApp, slot: ModelSlot, access: Access, intake: Intake) -> None:
        self._app = app
        self._slot = slot
        self._access = access
        self._intake = intake
        self._max_open = connections_per_port() - _SPARE_CONNECTIONS
        self._num_open = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Refuse a request, or pass it on with its session and a bound on its body."""
        if scope["type"] == "lifespan":  # which Ray Serve runs
            await self._app(scope, receive, send)
            return
        connection = HTTPConnection(scope)
        try:
            self._authenticate(connection)
            self._check_room(connection)
        except CosyVoiceError as error:
            await errors.reply_to(error)(scope, receive, send)
            return
        self._num_open += 1
        try:
            with closing(self._intake.reserve()) as reservation:
                await self._app(scope, _limited(receive, connection, reservation), send)
        finally:
            self._num_open -= 1

    def _check_room(self, connection: HTTPConnection) -> None:
        if self._num_open >= self._max_open and connection.scope["path"] not in _PROBES:
            raise OverloadedError(
                f"The server is full: {self._max_open} HTTP requests and WebSockets are open."
            )

    def _authenticate(self, connection: HTTPConnection) -> None:
        scope = connection.scope
        is_page = scope["path"] in _PAGES or scope["path"].startswith(_PAGE_FOLDERS)
        if self._access.needs_key and (scope["path"] in _PROBES or is_page):
            return
        key = key_in_subprotocols(scope.get("subprotocols", []))
        identify = self._access.admit(connection.headers, key)
        scope["session"] = Session(self._slot, self._intake, identify)


async def _session_of(connection: HTTPConnection) -> Session:
    return connection.scope["session"]


# A route's parameter of this type receives the session that the guard admitted.
CurrentSession = Annotated[Session, Depends(_session_of)]


def key_in_subprotocols(offered: list[str]) -> str | None:
    """Return the key that a browser offers as a subprotocol, the only header that it can set."""
    for name in offered:
        if name.startswith(_KEY_PROTOCOL):
            with suppress(ValueError):
                return base64.urlsafe_b64decode(name.removeprefix(_KEY_PROTOCOL) + "==").decode()
    return None


def _limited(receive: Receive, connection: HTTPConnection, reservation: Reservation) -> Receive:
    """Wrap `receive` to refuse a large body: by its stated length, or else as it arrives."""
    stated = int(connection.headers.get("content-length", 0))

    def check() -> None:
        if max(stated, reservation.size) > MAX_MESSAGE_BYTES:
            raise HTTPException(
                413, f"The body is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB."
            )

    async def receive_within_limit() -> Message:
        check()
        message = await receive()
        reservation.add(len(message.get("body", b"")))
        check()
        return message

    return receive_within_limit if connection.scope["type"] == "http" else receive
