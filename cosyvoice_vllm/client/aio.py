"""The asyncio gRPC client."""

import os
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from functools import partial
from typing import Any, Self

import grpc

from cosyvoice_vllm.api.calls import AsyncSpeechStream, Text, Tokens, pieces_of, whole
from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.client import messages
from cosyvoice_vllm.client.channel import BaseClient
from cosyvoice_vllm.client.conversation import AsyncConversation
from cosyvoice_vllm.core.errors import UnavailableError
from cosyvoice_vllm.core.events import Event, Finished
from cosyvoice_vllm.core.info import EngineInfo, VoiceInfo
from cosyvoice_vllm.core.rollout import DEFAULT_WAIT_SECONDS, Rollout
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.records import from_message, to_event


class AsyncClient(BaseClient):
    """`Client` for asyncio. Create it inside the event loop that will use it."""

    _grpc = grpc.aio

    def stream(self, text: Text | AsyncIterable[str], **options: Any) -> AsyncSpeechStream:
        if isinstance(text, str):
            return self._open("SynthesizeText", text=text, options=options)
        opening = messages.opening(options)
        failures: list[Exception] = []

        async def requests() -> AsyncIterator[tts_pb2.SynthesizeRequest]:
            yield opening
            try:
                async for piece in pieces_of(text):
                    yield messages.piece(piece)
            except Exception as error:  # gRPC would hide it
                failures.append(error)
                call.cancel()

        call = messages.keep_first_status(self._stub.Synthesize(requests(), **self._arguments))
        return AsyncSpeechStream(self._events(call, failures), call.cancel)

    def conversation(self) -> AsyncConversation:
        start = partial(self._stub.Synthesize, **self._arguments)
        return AsyncConversation(start, self._address)

    def stream_decode(self, tokens: Tokens, **options: Any) -> AsyncSpeechStream:
        return self._open("DecodeTokens", segments=tokens, options=options)

    def stream_convert(self, recording: bytes, **options: Any) -> AsyncSpeechStream:
        return self._open("ConvertVoice", recording=recording, options=options)

    async def synthesize(self, text: Text | AsyncIterable[str], **options: Any) -> Speech:
        return await self.stream(text, **whole(options)).collect()

    async def decode(self, tokens: Tokens, **options: Any) -> Speech:
        return await self.stream_decode(tokens, **whole(options)).collect()

    async def convert(self, recording: bytes, **options: Any) -> Speech:
        return await self.stream_convert(recording, **whole(options)).collect()

    async def rollout(self, text: str, n: int = 1, **options: Any) -> Rollout:
        reply = await self._call("SampleTokens", text=text, n=n, options=options)
        return from_message(Rollout, reply)

    async def score(self, text: str, tokens: Tokens, **options: Any) -> Rollout:
        reply = await self._call("ScoreTokens", text=text, sequences=tokens, options=options)
        return from_message(Rollout, reply)

    async def fingerprint(self, text: str, **options: Any) -> str:
        return (await self._call("GetFingerprint", text=text, options=options)).digest

    async def adapters(self) -> list[str]:
        return list((await self._call("ListAdapters")).names)

    async def load_adapter(self, name: str, path: str | os.PathLike[str]) -> None:
        await self._call("LoadAdapter", name=name, path=path)

    async def unload_adapter(self, name: str) -> None:
        await self._call("UnloadAdapter", name=name)

    async def load_weights(
        self, path: str | os.PathLike[str], *, wait_seconds: float = DEFAULT_WAIT_SECONDS
    ) -> int:
        reply = await self._call("LoadWeights", path=path, wait_seconds=wait_seconds)
        return reply.weights_version

    async def voices(self) -> list[VoiceInfo]:
        return messages.voices(await self._call("ListVoices"))

    async def add_voice(
        self, name: str, clip: bytes, transcript: str = "", *, replace: bool = False
    ) -> VoiceInfo:
        reply = await self._call(
            "AddVoice", name=name, clip=clip, transcript=transcript, replace=replace
        )
        return from_message(VoiceInfo, reply)

    async def remove_voice(self, name: str) -> None:
        await self._call("RemoveVoice", name=name)

    async def import_voices(self, spk2info: bytes, *, replace: bool = False) -> list[VoiceInfo]:
        reply = await self._call("ImportVoices", spk2info=spk2info, replace=replace)
        return messages.voices(reply)

    async def info(self) -> EngineInfo:
        return from_message(EngineInfo, await self._call("GetInfo"))

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()

    async def _call(self, method: str, **fields: Any) -> Any:
        with messages.own_errors(self._address):
            return await self._start(method, **fields)

    def _open(self, method: str, **fields: Any) -> AsyncSpeechStream:
        call = self._start(method, **fields)
        return AsyncSpeechStream(self._events(call), call.cancel)

    async def _events(self, call: Any, failures: Sequence[Exception] = ()) -> AsyncIterator[Event]:
        event = None
        while response := await messages.read(call, self._address):
            if event := to_event(response):
                yield event
        if failures:
            raise failures[0]
        if call.cancelled() and not isinstance(event, Finished):  # as closing the client does
            raise UnavailableError(f"The call to {self._address} has broken off.")
