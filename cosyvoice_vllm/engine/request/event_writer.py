"""Turns an utterance's segments into its events, in order."""

import asyncio
import math
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cosyvoice_vllm.audio import Encoder, default_rate
from cosyvoice_vllm.audio.pcm import Samples
from cosyvoice_vllm.audio.silence import num_silent_at_end, num_silent_at_start
from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Finished,
    FinishReason,
    Segment,
    SpeechTokens,
    Timings,
)
from cosyvoice_vllm.core.options import Output
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.engine.segment import Chunk, OpenSegment
from cosyvoice_vllm.engine.words.clock import WordPlacer
from cosyvoice_vllm.text import Pause, SegmentEnd

# 384 kB as float32, far below gRPC's default limit on a message.
_MAX_CHUNK_SAMPLES = 96_000
_KEPT_SECONDS = 1  # of the latest audio, for a pause to find where its sound ended
_LEAST_SECONDS = 0.1  # of silence, in a compressed file that has no speech


class EventWriter:
    """Encodes audio, counts positions, and puts the events in the utterance's mailbox."""

    def __init__(self, utterance: Utterance, config: ModelConfig) -> None:
        options = utterance.options
        self._utterance = utterance
        self._mailbox = utterance.mailbox
        self._output = options.output
        self._volume = options.volume
        self._speed = options.speed
        self._token_seconds = config.token_seconds
        self._model_rate = config.sample_rate
        self._encoding = Encoding(options.encoding)
        self._rate = options.sample_rate or default_rate(self._encoding, self._model_rate)
        self._encoder = Encoder(self._encoding, self._model_rate, self._rate, utterance.content_id)
        self._num_samples = self._num_text_tokens = self._num_speech_tokens = 0
        self._reason = FinishReason.STOP
        self._warnings: dict[str, None] = {}
        self._placer: WordPlacer | None = None  # of the segment whose audio is leaving
        self._latest: Samples = np.zeros(0, np.float32)  # since the last pause, and not all of it
        self._timings: Timings | None = None
        self._first_request_at: float | None = None
        self._first_token_at: float | None = None

    def note_request(self) -> None:
        """Note the time at which the LM is first asked for tokens."""
        self._first_request_at = self._first_request_at or time.monotonic()

    def write_tokens(self, tokens: Sequence[int], segment: int) -> None:
        """Send new speech tokens if they are wanted, and any word times that they settle."""
        self._first_token_at = self._first_token_at or time.monotonic()
        if tokens and self._output != Output.AUDIO:
            seconds = len(tokens) * self._token_seconds if self._output == Output.TOKENS else 0
            self._mailbox.put(SpeechTokens(tokens=tuple(tokens), segment=segment), seconds)
        self._write_words(self._num_samples)

    async def write_segment(self, segment: OpenSegment) -> None:
        """Send a segment's audio as it comes, and then its `Segment` event."""
        start = self._position
        self._utterance.progress.record_start(segment.index, start)
        while chunk := await segment.next_chunk():
            await self._write_chunk(chunk, segment)
        self._write_words(self._num_samples, is_last=True)
        self._placer = None
        layout = segment.layout
        text = segment.text or SegmentEnd("", 0, 0, "")
        event = Segment(
            index=segment.index,
            text=text.text,
            language=text.language,
            text_start=text.start,
            text_end=text.end,
            sample_start=start,
            sample_end=self._position,
            num_text_tokens=layout.num_text_tokens if layout else 0,
            num_speech_tokens=len(segment.heard),
            reason=segment.reason or FinishReason.STOP,
            voice=segment.voice_name,
            interleaved=layout is not None and layout.is_interleaved,
        )
        self._num_text_tokens += event.num_text_tokens
        self._num_speech_tokens += event.num_speech_tokens
        if event.reason != FinishReason.STOP:
            self._reason = event.reason
        self._mailbox.put(event)

    async def write_pause(self, pause: Pause) -> None:
        """Send a pause as silence. The silence that has just been sent counts towards it."""
        if pause.warning:
            self._warnings[pause.warning] = None
        seconds = pause.seconds - self._num_silent(self._latest) / self._model_rate
        if self._output != Output.TOKENS and seconds > 0:
            self._utterance.listener.record_audio(time.monotonic(), seconds)
            await self._write_silence(seconds)
        self._latest = self._latest[:0]

    async def finish(self, seed: int, warnings: tuple[str, ...]) -> Finished:
        """Flush the encoder, and return the utterance's last event."""
        if self._output != Output.TOKENS:
            if self._encoder.needs_audio and not self._num_samples:
                await self._write_silence(_LEAST_SECONDS)
            await self._write_encoded(self._encoder.finish, 0)
        return Finished(
            reason=self._reason,
            num_text_tokens=self._num_text_tokens,
            num_speech_tokens=self._num_speech_tokens,
            num_samples=self._position,
            sample_rate=self._rate,
            encoding=self._encoding,
            seed=seed,
            warnings=(*warnings, *self._warnings),
            timings=self._timings or Timings(),
            request_id=self._utterance.id,
        )

    @property
    def _position(self) -> int:
        return self._to_reply_rate(self._num_samples)

    def _to_reply_rate(self, num_samples: float) -> int:
        return math.ceil(num_samples * self._rate / self._model_rate)

    def _num_silent(self, samples: Samples) -> int:
        return num_silent_at_end(samples, self._model_rate)

    async def _write_chunk(self, chunk: Chunk, segment: OpenSegment) -> None:
        self._timings = self._timings or self._measure(chunk)
        samples = chunk.samples
        if chunk.is_last and segment.is_before_pause:
            num_silent = self._num_silent(np.concatenate([self._latest, samples]))
            samples = samples[: max(0, len(samples) - num_silent)]
        if segment.clock and self._placer is None:
            self._placer = self._new_placer(segment, chunk)
        self._write_words(self._num_samples + len(samples), chunk.is_last)
        kept = _KEPT_SECONDS * self._model_rate
        self._latest = np.concatenate([self._latest, samples[-kept:]])[-kept:]
        await self._write_samples(samples)

    def _new_placer(self, segment: OpenSegment, first: Chunk) -> WordPlacer:
        assert segment.clock is not None
        return WordPlacer(
            segment.clock,
            segment.job,
            origin=self._num_samples - first.num_dropped,
            first_sound=self._num_samples + num_silent_at_start(first.samples, self._model_rate),
            token_samples=self._token_seconds * self._model_rate / self._speed,
            to_reply_rate=self._to_reply_rate,
        )

    def _write_words(self, end: int, is_last: bool = False) -> None:
        if self._placer and (event := self._placer.take(end, is_last)):
            self._mailbox.put(event)

    async def _write_silence(self, seconds: float) -> None:
        await self._write_samples(np.zeros(round(seconds * self._model_rate), np.float32))

    async def _write_samples(self, samples: Samples) -> None:
        self._num_samples += len(samples)
        step = _MAX_CHUNK_SAMPLES * self._model_rate // self._rate
        for start in range(0, len(samples), step):  # cut first, so each holds whole frames
            piece = samples[start : start + step]
            if self._volume != 1:
                piece = np.clip(piece * np.float32(self._volume), -1, 1)
            seconds = len(piece) / self._model_rate
            await self._write_encoded(partial(self._encoder.encode, piece), seconds)

    async def _write_encoded(self, encode: Callable[[], bytes], seconds: float) -> None:
        data = encode() if self._encoder.is_trivial else await asyncio.to_thread(encode)
        if data:
            end = self._encoder.num_samples_out
            event = AudioChunk(
                data=data, encoding=self._encoding, sample_rate=self._rate, sample_end=end
            )
            self._mailbox.put(event, seconds)

    def _measure(self, chunk: Chunk) -> Timings:
        ready_at = chunk.ready_at or chunk.started_at
        first_token_at = self._first_token_at or ready_at
        first_request_at = self._first_request_at or first_token_at
        return Timings(
            text=first_request_at - self._utterance.listener.opened_at,
            first_token=first_token_at - first_request_at,
            tokens=ready_at - first_token_at,
            queue=chunk.started_at - ready_at,
            flow=chunk.flow_seconds,
            vocoder=time.monotonic() - chunk.started_at - chunk.flow_seconds,
        )
