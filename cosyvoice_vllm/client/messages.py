"""The requests and errors that both clients share."""

import asyncio
import os
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import grpc

from cosyvoice_vllm.api.calls import as_segments, make_options
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.records import from_message, to_fields
from cosyvoice_vllm.proto.status import error_of

DEFAULT_ADDRESS = "127.0.0.1:50000"
_M = TypeVar("_M")
_LOST_WRITE = "Internal error from Core"
_first_statuses: WeakKeyDictionary[Any, tuple[grpc.StatusCode, str]] = WeakKeyDictionary()


def make_request(kind: type[_M], **fields: Any) -> _M:
    """Return a message with a call's arguments as its fields, or raise InvalidRequestError."""
    try:
        return kind(**{name: _to_wire(name, value) for name, value in fields.items()})
    except InvalidRequestError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"The request cannot be sent: {error}") from error


def _to_wire(name: str, value: Any) -> Any:
    if name == "options":
        return tts_pb2.Options(**to_fields(make_options(value)))
    if name in ("segments", "sequences"):
        return [tts_pb2.TokenSegment(tokens=tokens) for tokens in as_segments(value)]
    return os.fspath(value) if name == "path" else value


def opening(options: dict[str, Any], utterance_id: str = "") -> tts_pb2.SynthesizeRequest:
    """Return the message that begins an utterance."""
    return make_request(tts_pb2.SynthesizeRequest, utterance_id=utterance_id, options=options)


def piece(text: str, utterance_id: str = "") -> tts_pb2.SynthesizeRequest:
    """Return the message that adds text to an utterance."""
    if not isinstance(text, str):
        raise InvalidRequestError(f"Text must be str, not {type(text).__name__}.")
    return make_request(tts_pb2.SynthesizeRequest, utterance_id=utterance_id, text=text)


def voices(response: tts_pb2.ListVoicesResponse) -> list[VoiceInfo]:
    return [from_message(VoiceInfo, voice) for voice in response.voices]


def keep_first_status(call: Any) -> Any:
    """Make `read` report the status with which an asyncio call that we write to has ended.

    A write that crosses the call's end replaces that status with INTERNAL (grpc/grpc#36066).
    """

    def keep(_: Any) -> None:
        _first_statuses.setdefault(call, (_result(call.code()), _result(call.details())))

    call.add_done_callback(keep)
    return call


def _result(finished: Coroutine[Any, Any, Any]) -> Any:
    """The value of a coroutine that has nothing to wait for."""
    try:
        finished.send(None)
    except StopIteration as stop:
        return stop.value


async def read(call: Any, address: str) -> tts_pb2.SynthesizeResponse | None:
    """The next response of an asyncio call, or None once it has ended or been cancelled."""
    with own_errors(address):
        try:
            return await anext(aiter(call), None)
        except grpc.RpcError as error:
            code, details = _first_statuses.get(call, (error.code(), error.details()))
            if details == _LOST_WRITE:  # it failed before any status came, so the connection did
                code, details = grpc.StatusCode.UNAVAILABLE, "the connection was lost"
            raise error_of(code, details or "", address) from None
        except asyncio.CancelledError:
            # gRPC also raises this when only the call was cancelled, and not the task.
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            return None


@contextmanager
def own_errors(address: str) -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise error_of(error.code(), error.details() or "", address) from None
