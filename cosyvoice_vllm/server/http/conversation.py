"""A conversation's commands and events as JSON."""

import base64
import json
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Cancelled,
    ConversationEvent,
    Failed,
    Finished,
    Segment,
    SpeechTokens,
)
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.server.conversation import Command, Signal
from cosyvoice_vllm.server.http.errors import describe

_TYPES = {
    AudioChunk: "audio",
    SpeechTokens: "tokens",
    Segment: "segment",
    Finished: "finished",
    Cancelled: "cancelled",
}


class _Envelope(BaseModel):
    type: Literal["open", "text", "flush", "end", "cancel"]
    utterance_id: str


class _Bare(_Envelope):
    model_config = ConfigDict(extra="forbid", strict=True, val_json_bytes="base64")


class _Open(_Bare):
    options: Options = Field(default_factory=Options)


class _Text(_Bare):
    text: str


def to_command(message: str) -> Command:
    """Raises InvalidRequestError only if the fault cannot be laid on one utterance."""
    try:
        envelope = _Envelope.model_validate_json(message)
    except ValidationError as error:
        raise _explained(error) from None
    try:
        return Command(envelope.utterance_id, _action(envelope.type, message))
    except ValidationError as error:
        return Command(envelope.utterance_id, _explained(error))


def event_json(utterance_id: str, event: ConversationEvent) -> str:
    if isinstance(event, Failed):
        return _dump(type="failed", utterance_id=utterance_id, error=_described(event.error))
    return _dump(type=_TYPES[type(event)], utterance_id=utterance_id, **asdict(event))


def error_json(error: Exception) -> str:
    return _dump(type="error", error=_described(error))


def _action(kind: str, message: str) -> Options | str | Signal:
    if kind == "open":
        return _Open.model_validate_json(message).options
    if kind == "text":
        return _Text.model_validate_json(message).text
    return Signal(_Bare.model_validate_json(message).type)


def _explained(error: ValidationError) -> InvalidRequestError:
    problem = error.errors()[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), InvalidRequestError):
        return cause
    place = ".".join(map(str, problem["loc"][:2])) or "The message"
    return InvalidRequestError(f"{place}: {problem['msg']}.")


def _described(error: Exception) -> dict[str, Any]:
    return describe(error)[1].model_dump()


def _dump(**fields: Any) -> str:
    return json.dumps(fields, default=lambda data: base64.b64encode(data).decode())
