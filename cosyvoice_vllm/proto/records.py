"""Converts between protobuf messages and core records, which have the same names and fields."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import StrEnum
from functools import cache, partial
from typing import Any, TypeVar

from grpc import StatusCode

from cosyvoice_vllm.core import events, rollout
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import ConversationEvent, Event, Failed, FinishReason
from cosyvoice_vllm.core.options import Interleaving, Mode, Options, Output, Priority
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.status import code_of, error_of

MAX_MESSAGE_BYTES = 64 << 20

_T = TypeVar("_T")
_RECORDS = vars(events) | vars(rollout)  # a message stands for the record of the same name
_EVENTS = {
    field.name: _RECORDS[field.message_type.name]
    for field in tts_pb2.SynthesizeResponse.DESCRIPTOR.fields
    if field.message_type is not None
}
# An event has the same name as a gRPC field and as the type of a WebSocket message.
EVENT_NAMES: dict[type, str] = {kind: name for name, kind in _EVENTS.items()}
_PLAIN = {str, bytes, int, float, bool, type(None)}
_STATUSES = {status.value[0]: status for status in StatusCode}
_PREFIXES: dict[type[StrEnum], str] = {
    Mode: "MODE",
    Interleaving: "INTERLEAVING",
    Output: "OUTPUT",
    Priority: "PRIORITY",
    Encoding: "ENCODING",
    FinishReason: "FINISH_REASON",
}
_MEMBERS = {
    (kind.__name__, getattr(tts_pb2, f"{prefix}_{member.name}")): member
    for kind, prefix in _PREFIXES.items()
    for member in kind
    if member is not FinishReason.OTHER
}


def to_fields(record: Any) -> dict[str, Any]:
    """The keyword arguments of the message that has the record's name."""
    return {name: _to_wire(getattr(record, name)) for name in _field_names(type(record))}


def from_message(kind: type[_T], message: Any) -> _T:
    """Return the record in a message. An optional field that is absent keeps its default."""
    values = {
        name: read(getattr(message, name))
        for name, has_presence, read in _readers(type(message))
        if not has_presence or message.HasField(name)
    }
    return kind(**values)


def to_options(message: tts_pb2.Options) -> Options:
    values = from_message(dict, message)
    unset = {name: values[name] or None for name in ("voice", "language", "sample_rate", "adapter")}
    return Options(**{**values, **unset})


def to_response(event: ConversationEvent, utterance_id: str = "") -> tts_pb2.SynthesizeResponse:
    if isinstance(event, Failed):
        failed = tts_pb2.Failed(code=code_of(event.error).value[0], message=str(event.error))
        return tts_pb2.SynthesizeResponse(utterance_id=utterance_id, failed=failed)
    content: dict[str, Any] = {EVENT_NAMES[type(event)]: to_fields(event)}
    return tts_pb2.SynthesizeResponse(utterance_id=utterance_id, **content)


def to_event(response: tts_pb2.SynthesizeResponse) -> Event | None:
    """Return a response's event, or None for a kind of event that a later server has added."""
    name = response.WhichOneof("event")
    return None if name is None else from_message(_EVENTS[name], getattr(response, name))


def to_conversation_event(
    response: tts_pb2.SynthesizeResponse, address: str
) -> ConversationEvent | None:
    if response.HasField("failed"):
        status = _STATUSES.get(response.failed.code, StatusCode.UNKNOWN)
        return Failed(error=error_of(status, response.failed.message, address))
    return to_event(response)


@cache
def _field_names(kind: type) -> list[str]:
    return [field.name for field in fields(kind)]


@cache
def _readers(kind: Any) -> list[tuple[str, bool, Callable[[Any], Any]]]:
    return [(f.name, f.has_presence, partial(_from_wire, f)) for f in kind.DESCRIPTOR.fields]


def _to_wire(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, StrEnum):
        return f"{_PREFIXES[type(value)]}_{value.name}"
    if isinstance(value, tuple) and value and is_dataclass(value[0]):
        return [to_fields(item) for item in value]
    return to_fields(value) if is_dataclass(value) else value


def _from_wire(field: Any, value: Any) -> Any:
    if field.enum_type is not None:
        if member := _MEMBERS.get((field.enum_type.name, value)):
            return member
        if field.enum_type.name == FinishReason.__name__:
            return FinishReason.OTHER
        raise InvalidRequestError(f"{field.name} has the unknown value {value}.")
    if field.message_type is None:
        return value if isinstance(value, str | bytes | int | float) else tuple(value)
    if isinstance(value, Mapping):
        return dict(value)
    kind = _RECORDS[field.message_type.name]
    if field.has_presence:  # which a repeated field lacks
        return from_message(kind, value)
    return tuple(from_message(kind, item) for item in value)
