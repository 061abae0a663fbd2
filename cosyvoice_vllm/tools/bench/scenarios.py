"""The loads that the benchmark can put on a server."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from cosyvoice_vllm.audio.calls import AsyncSpeechStream
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.tools.bench.result import Result, summarise
from cosyvoice_vllm.tools.bench.trial import (
    SPEECH_TOKENS,
    STANDARD,
    Trial,
    paced,
    run_trial,
    standard_words,
)

_TEXT_TOKENS_PER_SECOND = 30
_STREAMED_TEXT_REQUESTS = 5
_SHORT_TEXT_RUNS = 5  # of which the median counts: one is over too soon to be timed well
_REQUEST_SECONDS = 8  # of audio, in the standard workload
_PROBE_SECONDS = 12
_PARAGRAPH = (
    "The morning train was late, so we walked along the river to the old bridge. "
    "Nobody knew why the lights had gone out, but the baker was already at work. "
)

Send = Callable[[], AsyncSpeechStream]


class Scenarios:
    def __init__(self, client: AsyncClient, voice: str | None) -> None:
        self._client, self._voice, self._rng = client, voice, random.Random()

    async def warm_up(self) -> None:
        """So that the voice's prompt is cached, as it is for all but its first request."""
        await run_trial(lambda: self._standard(min_tokens=25, max_tokens=25))

    async def streams(self, count: int, seconds: float) -> Result:
        """Each client sends its next request as soon as the last has arrived whole."""
        return await self._closed_loop("streams", count, seconds, self._standard)

    async def batch(self, count: int, seconds: float) -> Result:
        def send() -> AsyncSpeechStream:
            return self._standard(streaming=False, priority="batch")

        return await self._closed_loop("batch", count, seconds, send)

    async def decode(self, seconds: float) -> Result:
        def send() -> AsyncSpeechStream:
            tokens = self._rng.choices(range(4096), k=SPEECH_TOKENS)
            return self._client.stream_decode(tokens, voice=self._voice)

        return await self._closed_loop("tokens to audio", 1, seconds, send)

    async def listeners(self, count: int, seconds: float) -> Result:
        """Each sends its next request when playback ends. Their starts are staggered."""
        start, trials = time.perf_counter(), []

        async def listen(delay: float) -> None:
            await asyncio.sleep(delay)
            while True:
                trials.append(trial := await run_trial(self._standard))
                if trial.playback_ends_at >= start + delay + seconds:
                    return
                await asyncio.sleep(trial.playback_ends_at - time.perf_counter())

        await asyncio.gather(*(listen(_REQUEST_SECONDS * index / count) for index in range(count)))
        return summarise("listeners", count, trials, start, start + seconds)

    async def streamed_text(self, voice: str | None, mode: Interleaving) -> Result:
        def send() -> AsyncSpeechStream:
            words = paced(standard_words(self._rng), _TEXT_TOKENS_PER_SECOND)
            return self._client.stream(words, voice=voice, interleaving=mode, **STANDARD)

        start = time.perf_counter()
        trials = [await run_trial(send) for _ in range(_STREAMED_TEXT_REQUESTS)]
        name = f"text: {mode}, {voice or 'default'} voice"
        return summarise(name, 1, trials, start, time.perf_counter())

    async def long_text(self, repeats: int) -> Result:
        """Plain English at the length that the model chooses, so it needs trained weights."""
        text = _PARAGRAPH * 2 * repeats
        runs = []
        for _ in range(max(1, _SHORT_TEXT_RUNS // repeats)):
            trial = await run_trial(lambda: self._client.stream(text, voice=self._voice, seed=0))
            end = time.perf_counter()
            runs.append(summarise(f"long text x{repeats}", 1, [trial], trial.sent_at, end))
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    def _standard(self, **options: Any) -> AsyncSpeechStream:
        text = "".join(standard_words(self._rng))
        return self._client.stream(text, voice=self._voice, **{**STANDARD, **options})

    async def _closed_loop(self, name: str, count: int, seconds: float, send: Send) -> Result:
        """All clients start at once. Their first round warms up, and counts only if it fails."""
        trials: list[Trial] = []
        num_warm, start = 0, float("inf")

        async def repeat() -> None:
            nonlocal num_warm, start
            if (first := await run_trial(send)).failure is not None:
                trials.append(first)
            if (num_warm := num_warm + 1) == count:
                start = time.perf_counter()
            while time.perf_counter() < start + seconds:
                trials.append(await run_trial(send))

        await asyncio.gather(*(repeat() for _ in range(count)))
        # A lone client's window ends with its last request, however long that took.
        end = time.perf_counter() if count == 1 else start + seconds
        return summarise(name, count, trials, start, end)


async def search_listeners(
    measure: Callable[[int, float], Awaitable[Result]], guess: int, seconds: float
) -> AsyncIterator[Result]:
    """Short probes close in to 10%. Full runs then step down until one keeps up, or none can."""
    good, bad, count = 0, None, max(1, guess)
    while bad is None or bad - good > max(1, good // 10):
        yield (result := await measure(count, min(seconds, _PROBE_SECONDS)))
        good, bad = (count, bad) if result.keeps_up else (good, count)
        count = max(good + 1, good * 3 // 2) if bad is None else (good + bad) // 2
    while good and seconds > _PROBE_SECONDS:
        yield (result := await measure(good, seconds))
        if result.keeps_up:
            return
        good = min(good - 1, good * 9 // 10)
