"""A conversation's commands and events as JSON."""

import base64
import json
from dataclasses import asdict
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Cancelled,
    ConversationEvent,
    Failed,
    Finished,
    Segment,
    SpeechTokens,
    WordTimes,
)
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.server.conversation import Command, Signal
from cosyvoice_vllm.server.http.errors import describe
from cosyvoice_vllm.server.http.json_text import load_json
from cosyvoice_vllm.server.http.openai_defaults import VoiceNames, resolve_voice

_MAX_VALUES = 10_000  # twice what the most pronunciations take
_TYPES = {
    AudioChunk: "audio",
    SpeechTokens: "tokens",
    WordTimes: "word_times",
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


def to_command(message: str, voices: VoiceNames) -> Command:
    """Raises InvalidRequestError only if the fault cannot be laid on one utterance."""
    if not isinstance(fields := load_json(message, _MAX_VALUES), dict):
        raise InvalidRequestError("The message must be a JSON object.")
    try:
        envelope = _Envelope.model_validate(fields)
    except ValidationError as error:
        raise _explained(error) from None
    try:
        return Command(envelope.utterance_id, _action(envelope.type, fields, voices))
    except ValidationError as error:
        return Command(envelope.utterance_id, _explained(error))
    except CosyVoiceError as error:
        return Command(envelope.utterance_id, error)


def event_json(utterance_id: str, event: ConversationEvent) -> str:
    if isinstance(event, Failed):
        return _dump(type="failed", utterance_id=utterance_id, error=_described(event.error))
    return _dump(type=_TYPES[type(event)], utterance_id=utterance_id, **asdict(event))


def error_json(error: Exception) -> str:
    return _dump(type="error", error=_described(error))


def _action(kind: str, fields: dict[str, Any], voices: VoiceNames) -> Options | str | Signal:
    if kind == "open":
        return _options(fields, voices)
    if kind == "text":
        return _Text.model_validate(fields).text
    return Signal(_Bare.model_validate(fields).type)


def _options(fields: dict[str, Any], voices: VoiceNames) -> Options:
    options = fields.get("options")
    if isinstance(options, dict) and isinstance(options.get("voice"), str):
        has_clip = options.get("reference_audio") is not None
        options["voice"] = resolve_voice(options["voice"], voices, has_clip)
    # Only from JSON does pydantic take base64 for bytes, and an object for a dataclass.
    return _Open.model_validate_json(json.dumps(fields)).options


def _explained(error: ValidationError) -> InvalidRequestError:
    problem = error.errors(include_url=False, include_input=False)[0]
    if isinstance(cause := problem.get("ctx", {}).get("error"), InvalidRequestError):
        return cause
    place = ".".join(str(part)[:100] for part in problem["loc"][:2]) or "The message"
    return InvalidRequestError(f"{place}: {problem['msg']}.")


def _described(error: Exception) -> dict[str, Any]:
    return describe(error)[1].model_dump()


def _dump(**fields: Any) -> str:
    return json.dumps(fields, default=lambda data: base64.b64encode(data).decode())
