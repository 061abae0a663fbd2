"""Serves the WebSocket route, which carries a conversation's commands and events as JSON."""

import base64
import json
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import asdict
from typing import Any, Literal

from fastapi import APIRouter, WebSocket, WebSocketDisconnect, status
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.events import ConversationEvent, Failed
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.proto.records import EVENT_NAMES
from cosyvoice_vllm.server.conversation import Command, Signal, converse
from cosyvoice_vllm.server.http.bodies import load_json
from cosyvoice_vllm.server.http.errors import describe
from cosyvoice_vllm.server.http.guard import CurrentSession
from cosyvoice_vllm.server.http.speech_request import resolve_voice
from cosyvoice_vllm.server.session import Session

_PROTOCOL = "cosyvoice"  # a browser that offers its key as a subprotocol needs one chosen


class _Envelope(BaseModel):
    """The fields of every message, which say what it is and which utterance it is for."""

    type: Literal["open", "text", "flush", "end", "cancel"]
    utterance_id: str


class _Bare(_Envelope):
    """A message that may hold no fields but those declared: a flush, an end or a cancel."""

    model_config = ConfigDict(extra="forbid", strict=True, val_json_bytes="base64")


class _Open(_Bare):
    """The message that begins an utterance."""

    options: Options = Field(default_factory=Options)


class _Text(_Bare):
    """The message that adds text to an utterance."""

    text: str


router = APIRouter()


@router.websocket("/v1/audio/conversation")
async def conversation(socket: WebSocket, session: CurrentSession) -> None:
    """Carry a conversation until either side closes the socket."""
    await socket.accept(_PROTOCOL if _PROTOCOL in socket.scope["subprotocols"] else None)
    with suppress(WebSocketDisconnect):
        try:
            await session.slot.wait()
            async with aclosing(converse(session, _commands(socket, session))) as reports:
                async for utterance_id, event in reports:
                    await socket.send_text(event_json(utterance_id, event))
        except InvalidRequestError as error:
            await socket.send_text(error_json(error))
            await socket.close(status.WS_1008_POLICY_VIOLATION)
        except UnavailableError as error:
            await socket.send_text(error_json(error))
            await socket.close(status.WS_1013_TRY_AGAIN_LATER)


async def _commands(socket: WebSocket, session: Session) -> AsyncIterator[Command]:
    async def read() -> Command:  # a function, so that a quiet socket keeps no large message
        message = await socket.receive()
        if message["type"] != "websocket.receive":
            raise WebSocketDisconnect
        text = message.get("text")
        if text is None:
            raise InvalidRequestError("Messages must be JSON in text frames, not binary frames.")
        return await session.intake.parse(len(text), lambda: to_command(text, session))

    while True:
        yield await read()


def to_command(message: str, session: Session) -> Command:
    """Parse a message. It raises InvalidRequestError only if no one utterance is at fault."""
    if not isinstance(fields := load_json(message), dict):
        raise InvalidRequestError("The message must be a JSON object.")
    try:
        envelope = _Envelope.model_validate(fields)
    except ValidationError as error:
        raise _explained(error) from None
    try:
        return Command(envelope.utterance_id, _action(envelope.type, fields, session))
    except ValidationError as error:
        return Command(envelope.utterance_id, _explained(error))
    except CosyVoiceError as error:
        return Command(envelope.utterance_id, error)


def event_json(utterance_id: str, event: ConversationEvent) -> str:
    """Return the message that carries an utterance's event."""
    if isinstance(event, Failed):
        return _dump(type="failed", utterance_id=utterance_id, error=describe(event.error))
    return _dump(type=EVENT_NAMES[type(event)], utterance_id=utterance_id, **asdict(event))


def error_json(error: Exception) -> str:
    """Return the message that precedes the closing of the socket."""
    return _dump(type="error", error=describe(error))


def _action(kind: str, fields: dict[str, Any], session: Session) -> Options | str | Signal:
    if kind == "text":
        return _Text.model_validate(fields).text
    if kind != "open":
        return Signal(_Bare.model_validate(fields).type)
    options = fields.get("options")
    if isinstance(options, dict) and isinstance(options.get("voice"), str):
        has_clip = options.get("reference_audio") is not None
        options["voice"] = resolve_voice(options["voice"], session.voices, has_clip)
    # Only from JSON does pydantic take base64 for bytes, and an object for a dataclass.
    return _Open.model_validate_json(json.dumps(fields)).options


def _explained(error: ValidationError) -> InvalidRequestError:
    problem = error.errors(include_url=False, include_input=False)[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), InvalidRequestError):
        return cause
    place = ".".join(str(part)[:100] for part in problem["loc"][:2]) or "The message"
    return InvalidRequestError(f"{place}: {problem['msg']}.")


def _dump(**fields: Any) -> str:
    return json.dumps(fields, default=lambda data: base64.b64encode(data).decode())
