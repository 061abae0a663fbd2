"""The blocking gRPC client."""

import os
import queue
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import grpc

from cosyvoice_vllm.api.calls import BlockingCalls, SpeechStream, Text, Tokens
from cosyvoice_vllm.client import messages
from cosyvoice_vllm.client.channel import BaseClient
from cosyvoice_vllm.client.conversation import Conversation
from cosyvoice_vllm.core.events import Event
from cosyvoice_vllm.core.info import EngineInfo, VoiceInfo
from cosyvoice_vllm.core.rollout import DEFAULT_WAIT_SECONDS, Rollout
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.records import from_message, to_event


class Client(BaseClient, BlockingCalls):
    """The blocking client of a server. Any number of threads may use it at once.

    `timeout` bounds each whole call, in seconds. `tls` trusts the public authorities. `tls_ca`
    implies it, and trusts that PEM file instead.
    """

    _grpc = grpc

    def stream(self, text: Text, **options: Any) -> SpeechStream:
        if isinstance(text, str):
            return self._open("SynthesizeText", text=text, options=options)
        started: queue.SimpleQueue[grpc.Call] = queue.SimpleQueue()
        failures: list[Exception] = []
        requests = _requests(messages.opening(options), text, started, failures)
        call = self._stub.Synthesize(requests, **self._arguments)
        started.put(call)
        return SpeechStream(self._events(call, failures), call.cancel)

    def conversation(self) -> Conversation:
        """Open one call for many utterances."""
        return Conversation(partial(self._stub.Synthesize, **self._arguments), self._address)

    def stream_decode(self, tokens: Tokens, **options: Any) -> SpeechStream:
        return self._open("DecodeTokens", segments=tokens, options=options)

    def stream_convert(self, recording: bytes, **options: Any) -> SpeechStream:
        return self._open("ConvertVoice", recording=recording, options=options)

    def rollout(self, text: str, n: int = 1, **options: Any) -> Rollout:
        """`n` sequences of speech tokens for one text, with their log-probabilities."""
        reply = self._call("SampleTokens", text=text, n=n, options=options)
        return from_message(Rollout, reply)

    def score(self, text: str, tokens: Tokens, **options: Any) -> Rollout:
        """The log-probabilities of one sequence of speech tokens, or of several."""
        reply = self._call("ScoreTokens", text=text, sequences=tokens, options=options)
        return from_message(Rollout, reply)

    def fingerprint(self, text: str, **options: Any) -> str:
        """A digest of the weights, the voice, and the text as the model would be given it."""
        return self._call("GetFingerprint", text=text, options=options).digest

    def adapters(self) -> list[str]:
        return list(self._call("ListAdapters").names)

    def load_adapter(self, name: str, path: str | os.PathLike[str]) -> None:
        """Load or replace a PEFT LoRA adapter, from a folder on the server."""
        self._call("LoadAdapter", name=name, path=path)

    def unload_adapter(self, name: str) -> None:
        self._call("UnloadAdapter", name=name)

    def load_weights(
        self, path: str | os.PathLike[str], *, wait_seconds: float = DEFAULT_WAIT_SECONDS
    ) -> int:
        """Replace the LM's weights with a file on the server. Returns their version."""
        reply = self._call("LoadWeights", path=path, wait_seconds=wait_seconds)
        return reply.weights_version

    def voices(self) -> list[VoiceInfo]:
        return messages.voices(self._call("ListVoices"))

    def add_voice(
        self, name: str, clip: bytes, transcript: str = "", *, replace: bool = False
    ) -> VoiceInfo:
        reply = self._call("AddVoice", name=name, clip=clip, transcript=transcript, replace=replace)
        return from_message(VoiceInfo, reply)

    def remove_voice(self, name: str) -> None:
        self._call("RemoveVoice", name=name)

    def import_voices(self, spk2info: bytes, *, replace: bool = False) -> list[VoiceInfo]:
        reply = self._call("ImportVoices", spk2info=spk2info, replace=replace)
        return messages.voices(reply)

    def info(self) -> EngineInfo:
        return from_message(EngineInfo, self._call("GetInfo"))

    def close(self) -> None:
        self._channel.close()

    def _call(self, method: str, **fields: Any) -> Any:
        with messages.own_errors(self._address):
            return self._start(method, **fields)

    def _open(self, method: str, **fields: Any) -> SpeechStream:
        call = self._call(method, **fields)
        return SpeechStream(self._events(call), call.cancel)

    def _events(self, call: Any, failures: Sequence[Exception] = ()) -> Iterator[Event]:
        with messages.own_errors(self._address):
            try:
                yield from filter(None, map(to_event, call))
            except grpc.RpcError:
                if failures:
                    raise failures[0] from None
                raise


def _requests(
    opening: tts_pb2.SynthesizeRequest,
    pieces: Iterable[str],
    started: queue.SimpleQueue[grpc.Call],
    failures: list[Exception],
) -> Iterator[tts_pb2.SynthesizeRequest]:
    """Yield a call's requests, on gRPC's thread, which would hide an error of the caller's text."""
    yield opening
    try:
        yield from map(messages.piece, pieces)
    except Exception as error:
        failures.append(error)
        started.get().cancel()
