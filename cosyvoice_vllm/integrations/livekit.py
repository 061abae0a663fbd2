"""Text to speech for LiveKit Agents. It needs the extra `livekit`."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    APIConnectionError,
    APIConnectOptions,
    APIError,
    APIStatusError,
    APITimeoutError,
    tts,
    utils,
)
from livekit.agents.types import TimedString

from cosyvoice_vllm.client.channel import FilePath
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core import errors
from cosyvoice_vllm.core.events import AudioChunk, Finished, WordTimes
from cosyvoice_vllm.integrations._connection import Connection, Turn, turn_options
from cosyvoice_vllm.integrations._playout import Playout

__all__ = ["TTS"]

_STATUSES = {
    errors.InvalidRequestError: 400,
    errors.ConfigurationError: 400,
    errors.AuthenticationError: 401,
    errors.PermissionDeniedError: 403,
    errors.OverloadedError: 429,
}
_SILENCE_SECONDS = 0.01


class TTS(tts.TTS):
    """Speaks through cosyvoice-serve's gRPC port. Other keyword arguments are request options.

    Give the session `use_tts_aligned_transcript=True`, or it ignores the words' times, and
    `tts_text_transforms=None`, or it holds back the mark that ends a sentence.
    """

    def __init__(
        self,
        address: str = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        tls: bool = False,
        tls_ca: FilePath | None = None,
        sample_rate: int = 24000,
        **options: Any,
    ) -> None:
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=True)
        super().__init__(capabilities=capabilities, sample_rate=sample_rate, num_channels=1)
        self._options = turn_options({**options, "sample_rate": sample_rate})
        self._connection = Connection(address, api_key=api_key, tls=tls, tls_ca=tls_ca)

    @property
    def model(self) -> str:
        return "CosyVoice"

    @property
    def provider(self) -> str:
        return "cosyvoice-vllm"

    def update_options(self, **options: Any) -> None:
        """Change request options, from the next turn on."""
        if options.get("sample_rate", self.sample_rate) != self.sample_rate:
            raise errors.InvalidRequestError("sample_rate cannot be changed.")
        self._options = turn_options({**self._options, **options})

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return _ChunkedStream(tts=self, input_text=text, conn_options=conn_options)

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        return _SynthesizeStream(tts=self, conn_options=conn_options)

    def prewarm(self) -> None:
        """Connect now, if an event loop is running."""
        with suppress(RuntimeError):
            asyncio.get_running_loop()
            self._connection.call()

    async def aclose(self) -> None:
        await self._connection.close()

    def _open(self, text: str, conn_options: APIConnectOptions) -> Turn:
        turn = Turn(self._connection, self._options, conn_options.timeout)
        turn.append(text)
        return turn


class _ChunkedStream(tts.ChunkedStream):
    _tts: TTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        speaker = _Speaker(output_emitter, self._tts.sample_rate, is_stream=False)
        turn = self._tts._open(self.input_text, self._conn_options)
        turn.end()
        self._set_token_usage(**await speaker.speak(turn))


class _SynthesizeStream(tts.SynthesizeStream):
    _tts: TTS

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        speaker = _Speaker(output_emitter, self._tts.sample_rate, is_stream=True)
        async for text in self._input_ch:
            if isinstance(text, str):
                break
        else:
            return
        self._mark_started()
        output_emitter.start_segment(segment_id=utils.shortuuid())
        turn = self._tts._open(text, self._conn_options)
        writer = asyncio.create_task(self._write(turn))
        try:
            self._set_token_usage(**await speaker.speak(turn))
            output_emitter.end_segment()
        finally:
            await utils.aio.cancel_and_wait(writer)

    async def _write(self, turn: Turn) -> None:
        """Send the text up to a flush, since LiveKit drops whatever is pushed after one."""
        async for text in self._input_ch:
            if not isinstance(text, str):
                break
            turn.append(text)
        turn.end()


class _Speaker:
    """Passes on a turn's audio, and its text in timed pieces that add up to the whole."""

    def __init__(self, emitter: tts.AudioEmitter, sample_rate: int, *, is_stream: bool) -> None:
        emitter.initialize(
            request_id=utils.shortuuid(),
            sample_rate=sample_rate,
            num_channels=1,
            mime_type="audio/pcm",
            stream=is_stream,
        )
        self._emitter = emitter
        self._sample_rate = sample_rate
        self._is_stream = is_stream
        self._playout = Playout(sample_rate)
        self._started_at = 0.0
        self._text_end = 0

    async def speak(self, turn: Turn) -> dict[str, int]:
        """Pass on the whole turn, and return the counts of the tokens that it used."""
        usage = {}
        try:
            async for event in turn.events():
                if isinstance(event, AudioChunk):
                    self._push_audio(turn, event)
                elif isinstance(event, WordTimes):
                    self._playout.add_words(event.words)
                    self._push_words(turn)
                elif isinstance(event, Finished):
                    self._push_rest(turn)
                    usage["input_tokens"] = event.num_text_tokens
                    usage["output_tokens"] = event.num_speech_tokens
        except errors.CosyVoiceError as error:
            raise _api_error(error) from None
        finally:
            turn.cancel()
        return usage

    def _push_audio(self, turn: Turn, chunk: AudioChunk) -> None:
        """A stream's times include its gaps. A whole text's times are places in its audio."""
        now = time.monotonic() if self._is_stream else 0.0
        if not self._playout.num_samples:
            self._started_at = now
        self._playout.add_audio(chunk.sample_end, now - self._started_at)
        self._push_words(turn)  # they travel with the next frame
        self._emitter.push(chunk.data)

    def _push_words(self, turn: Turn) -> None:
        for word, start, end in self._playout.take_words():
            has_space = turn.text[word.text_end : word.text_end + 1].isspace()
            self._push_text(turn, word.text_end + has_space, start, end)

    def _push_rest(self, turn: Turn) -> None:
        self._push_text(turn, len(turn.text), self._playout.free_at, self._playout.free_at)
        if not self._playout.num_samples:  # LiveKit takes a turn without a frame for a failure
            self._emitter.push(bytes(2 * round(_SILENCE_SECONDS * self._sample_rate)))

    def _push_text(self, turn: Turn, text_end: int, start: float, end: float) -> None:
        if text := turn.text[self._text_end : text_end]:
            self._emitter.push_timed_transcript(TimedString(text, start_time=start, end_time=end))
            self._text_end = text_end


def _api_error(error: errors.CosyVoiceError) -> APIError:
    if isinstance(error, errors.UnavailableError):
        return APIConnectionError(str(error))
    if isinstance(error, errors.DeadlineExceededError):
        return APITimeoutError(str(error))
    statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return APIStatusError(str(error), status_code=next(statuses, 500))
