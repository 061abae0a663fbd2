"""The requests and errors that both clients share."""

import asyncio
import os
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import grpc

from cosyvoice_vllm.api.calls import Tokens, as_segments, make_options
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.records import from_message, to_fields
from cosyvoice_vllm.proto.status import error_of

DEFAULT_ADDRESS = "127.0.0.1:50000"
_LOST_WRITE = "Internal error from Core"
_first_statuses: WeakKeyDictionary[Any, tuple[grpc.StatusCode, str]] = WeakKeyDictionary()


def opening(options: dict[str, Any], utterance_id: str = "") -> tts_pb2.SynthesizeRequest:
    with _encodable():
        return tts_pb2.SynthesizeRequest(utterance_id=utterance_id, options=_options(options))


def piece(text: str, utterance_id: str = "") -> tts_pb2.SynthesizeRequest:
    if not isinstance(text, str):
        raise InvalidRequestError(f"Text must be str, not {type(text).__name__}.")
    with _encodable():
        return tts_pb2.SynthesizeRequest(utterance_id=utterance_id, text=text)


def text_request(text: str, options: dict[str, Any]) -> tts_pb2.SynthesizeTextRequest:
    with _encodable():
        return tts_pb2.SynthesizeTextRequest(options=_options(options), text=text)


def decode_request(tokens: Tokens, options: dict[str, Any]) -> tts_pb2.DecodeTokensRequest:
    with _encodable():
        segments = [tts_pb2.TokenSegment(tokens=segment) for segment in as_segments(tokens)]
        return tts_pb2.DecodeTokensRequest(options=_options(options), segments=segments)


def convert_request(recording: bytes, options: dict[str, Any]) -> tts_pb2.ConvertVoiceRequest:
    with _encodable():
        return tts_pb2.ConvertVoiceRequest(options=_options(options), recording=recording)


def sample_request(text: str, n: int, options: dict[str, Any]) -> tts_pb2.SampleTokensRequest:
    with _encodable():
        return tts_pb2.SampleTokensRequest(options=_options(options), text=text, n=n)


def score_request(text: str, tokens: Tokens, options: dict[str, Any]) -> tts_pb2.ScoreTokensRequest:
    given = decode_request(tokens, options)
    with _encodable():
        return tts_pb2.ScoreTokensRequest(
            options=given.options, text=text, sequences=given.segments
        )


def adapter_request(name: str, path: str | os.PathLike[str]) -> tts_pb2.LoadAdapterRequest:
    with _encodable():
        return tts_pb2.LoadAdapterRequest(name=name, path=os.fspath(path))


def weights_request(
    path: str | os.PathLike[str], wait_seconds: float
) -> tts_pb2.LoadWeightsRequest:
    with _encodable():
        return tts_pb2.LoadWeightsRequest(path=os.fspath(path), wait_seconds=wait_seconds)


def voices(response: tts_pb2.ListVoicesResponse) -> list[VoiceInfo]:
    return [from_message(VoiceInfo, voice) for voice in response.voices]


def keep_first_status(call: Any) -> Any:
    """Makes `read` report the status with which an asyncio call that we write to has ended.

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


def _options(values: dict[str, Any]) -> tts_pb2.Options:
    return tts_pb2.Options(**to_fields(make_options(values)))


@contextmanager
def _encodable() -> Iterator[None]:
    try:
        yield
    except InvalidRequestError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidRequestError(f"The request cannot be sent: {error}") from error
