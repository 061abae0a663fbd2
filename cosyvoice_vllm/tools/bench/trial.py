"""One request, timed at the client."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cosyvoice_vllm.api.calls import AsyncSpeechStream
from cosyvoice_vllm.audio import from_pcm
from cosyvoice_vllm.audio.silence import FRAME_SECONDS, frame_levels
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.errors import EngineError, OverloadedError
from cosyvoice_vllm.core.events import AudioChunk, Finished, SpeechTokens
from cosyvoice_vllm.core.playback import Playback
from cosyvoice_vllm.tools.seeded.words import FIRST_WORD, WORDS

TEXT_TOKENS = 25
SPEECH_TOKENS = 200
STANDARD: dict[str, Any] = {"min_tokens": SPEECH_TOKENS, "max_tokens": SPEECH_TOKENS}
_SAMPLE_BYTES = 2
_TOKEN_SECONDS = 0.04
_AUDIBLE_DBFS = -45
_RETRY_SECONDS = 1.0  # after a refusal or a failure


def standard_words(rng: random.Random) -> list[str]:
    """Draw a request's words, of one token each. They differ, so no prefix cache holds them."""
    return [FIRST_WORD, *(f" {word}" for word in rng.choices(WORDS, k=TEXT_TOKENS - 2)), "."]


@dataclass(frozen=True)
class Request:
    """Words to speak, or else tokens to decode. It can be sent to another process."""

    options: Mapping[str, Any]
    words: Sequence[str] = ()
    text_rate: float | None = None  # words a second; None sends them whole
    tokens: Sequence[int] = ()

    def send(self, client: AsyncClient) -> AsyncSpeechStream:
        if self.tokens:
            return client.stream_decode(self.tokens, **self.options)
        if self.text_rate:
            return client.stream(_paced(self.words, self.text_rate), **self.options)
        return client.stream("".join(self.words), **self.options)


async def _paced(words: Sequence[str], per_second: float) -> AsyncIterator[str]:
    start = time.perf_counter()
    for index, word in enumerate(words):
        await asyncio.sleep(start + index / per_second - time.perf_counter())
        yield word


@dataclass(eq=False)
class Trial(Playback):
    """What one request's listener got, and when."""

    sent_at: float
    arrivals: list[tuple[float, float]] = field(default_factory=list)  # when, and seconds of audio
    num_underruns: int = 0
    audible_after: float | None = None  # seconds until the listener hears a sound
    finished: Finished | None = None
    refused_after: float | None = None  # seconds
    failure: str | None = None

    @property
    def first_audio(self) -> float:
        return self.arrivals[0][0] - self.sent_at

    @property
    def first_token(self) -> float:
        """Seconds until the first token. It is derived, since tokens would add many messages."""
        assert self.finished is not None
        after = self.finished.timings
        return self.first_audio - (after.tokens + after.queue + after.flow + after.vocoder)

    def record_audio(self, now: float, seconds: float, sound_at: float | None = None) -> None:
        """Note a chunk's arrival. `sound_at` is how far into it a sound begins, if one does."""
        self.num_underruns += self.runs_dry_at is not None and now > self.runs_dry_at
        plays_at = self.play(now, seconds)
        if self.audible_after is None and sound_at is not None:
            self.audible_after = plays_at + sound_at - self.sent_at
        self.arrivals.append((now, seconds))


async def run_trial(send: Callable[[], AsyncSpeechStream]) -> Trial:
    """Send a request and time its reply. After a refusal or failure, wait as a caller would."""
    trial = Trial(time.perf_counter())
    try:
        await _listen(send, trial)
        return trial
    except OverloadedError:
        trial.refused_after = time.perf_counter() - trial.sent_at
    except EngineError as error:
        trial.failure = str(error)
    trial.runs_dry_at = time.perf_counter() + _RETRY_SECONDS
    await asyncio.sleep(_RETRY_SECONDS)
    return trial


async def _listen(send: Callable[[], AsyncSpeechStream], trial: Trial) -> None:
    async with send() as stream:
        async for event in stream:
            if isinstance(event, AudioChunk):
                now = time.perf_counter()
                seconds = len(event.data) / _SAMPLE_BYTES / event.sample_rate
                sound_at = _first_sound(event) if trial.audible_after is None else None
                trial.record_audio(now, seconds, sound_at)
            elif isinstance(event, SpeechTokens):  # which come only in place of audio
                trial.record_audio(time.perf_counter(), len(event.tokens) * _TOKEN_SECONDS)
            elif isinstance(event, Finished):
                trial.finished = event


def _first_sound(chunk: AudioChunk) -> float | None:
    levels = frame_levels(from_pcm(chunk.data, chunk.encoding), chunk.sample_rate)
    loud = np.flatnonzero(levels > _AUDIBLE_DBFS)
    return float(loud[0]) * FRAME_SECONDS if len(loud) else None
