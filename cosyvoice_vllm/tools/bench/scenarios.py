"""The loads that the benchmark can put on a server."""

import asyncio
import io
import random
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import cycle, islice
from typing import Any

from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.tools.bench.callers import Callers
from cosyvoice_vllm.tools.bench.result import Result
from cosyvoice_vllm.tools.bench.trial import SPEECH_TOKENS, STANDARD, Request, Trial, standard_words

ALONE: dict[str, dict[str, Any]] = {
    "tokens": {"output": "tokens"},
    "streamed": {},
    "whole": {"streaming": False},
}
_TEXT_TOKENS_PER_SECOND = 30
_STREAMED_TEXT_REQUESTS = 5
_SHORT_TEXT_RUNS = 5  # of which the median counts: one is over too soon to be timed well
_REQUEST_SECONDS = 8  # of audio, in the standard workload
_PROBE_SECONDS = 12
_PARAGRAPH = (
    "The morning train was late, so we walked along the river to the old bridge. "
    "Nobody knew why the lights had gone out, but the baker was already at work. "
)
# In tokens: 3.5 to 9.6 s. Like a clip that the server has prepared, each has a short first chunk.
_VOICE_LENGTHS = [25 * seconds + rest for rest in (12, 15, 13, 14) for seconds in range(3, 10)]
_TOKENS_PER_TEXT_TOKEN = 6


@dataclass(frozen=True)
class Workload:
    """What the standard requests have in common."""

    voices: Sequence[str | None] = (None,)  # each request draws one
    text_rate: float | None = None  # text tokens a second; None sends the text whole
    options: Mapping[str, Any] = field(default_factory=dict)


@asynccontextmanager
async def stored_voices(client: AsyncClient, count: int) -> AsyncIterator[list[str]]:
    """Keep synthetic voices on the server for a while. They cost what real ones do."""
    if not count:
        yield []
        return
    with needs_server():
        import torch

        from cosyvoice_vllm.tools.seeded.folder import synthetic_voice
    prefix = f"bench-{secrets.token_hex(4)}"
    voices = {
        f"{prefix}-{index}": synthetic_voice(str(index), length, length // _TOKENS_PER_TEXT_TOKEN)
        for index, length in enumerate(islice(cycle(_VOICE_LENGTHS), count))
    }
    spk2info = io.BytesIO()
    torch.save(voices, spk2info)
    await client.import_voices(spk2info.getvalue())
    try:
        yield list(voices)
    finally:
        for name in voices:
            await client.remove_voice(name)


class Scenarios:
    """Runs each kind of load with the requests of one workload, and returns its figures."""

    def __init__(self, callers: Callers, workload: Workload) -> None:
        self._callers = callers
        self._workload = workload
        self._rng = random.Random()

    async def warm_up(self) -> list[str]:
        """Use each voice once, as all but its first request would find it. Returns the failures."""
        short = partial(self._standard, min_tokens=25, max_tokens=25)
        requests = (replace(short(voice=voice), text_rate=None) for voice in self._workload.voices)
        trials = [await self._callers.run(request) for request in requests]
        return [trial.failure for trial in trials if trial.failure is not None]

    async def streams(self, count: int, seconds: float) -> Result:
        """Each client sends its next request as soon as the last has arrived whole."""
        return await self._closed_loop("streams", count, seconds, self._standard)

    async def batch(self, count: int, seconds: float) -> Result:
        request = partial(self._standard, streaming=False, priority="batch")
        return await self._closed_loop("batch", count, seconds, request)

    async def decode(self, seconds: float) -> Result:
        def request() -> Request:
            return Request(self._options(), tokens=self._rng.choices(range(4096), k=SPEECH_TOKENS))

        return await self._closed_loop("tokens to audio", 1, seconds, request)

    async def arrivals(self, rate: float, seconds: float) -> Result:
        """Requests come at random moments, `rate` a second, whatever becomes of the others."""
        start = time.perf_counter()
        offset = 0.0
        calls = []
        while offset < seconds:
            await asyncio.sleep(start + offset - time.perf_counter())
            calls.append(asyncio.create_task(self._callers.run(self._standard())))
            offset += self._rng.expovariate(rate)
        trials = await asyncio.gather(*calls)
        num_playing = max(1, round(rate * _REQUEST_SECONDS))
        return Result(f"{rate:g} requests a second", num_playing, trials, start, start + seconds)

    async def listeners(self, count: int, seconds: float) -> Result:
        """Each sends its next request when playback ends. Their starts are staggered."""
        start = time.perf_counter()
        trials = []

        async def listen(delay: float) -> None:
            await asyncio.sleep(delay)
            while True:
                trials.append(trial := await self._callers.run(self._standard()))
                ends_at = trial.runs_dry_at or trial.sent_at
                if ends_at >= start + delay + seconds:
                    return
                await asyncio.sleep(ends_at - time.perf_counter())

        await asyncio.gather(*(listen(_REQUEST_SECONDS * index / count) for index in range(count)))
        return Result("listeners", count, trials, start, start + seconds)

    async def streamed_text(self, voice: str | None, mode: Interleaving) -> Result:
        rate = self._workload.text_rate or _TEXT_TOKENS_PER_SECOND
        start = time.perf_counter()
        trials = []
        for _ in range(_STREAMED_TEXT_REQUESTS):
            request = replace(self._standard(voice=voice, interleaving=mode), text_rate=rate)
            trials.append(await self._callers.run(request))
        name = f"text: {mode}, {voice or 'default'} voice"
        return Result(name, 1, trials, start, time.perf_counter())

    async def long_text(self, repeats: int) -> Result:
        """Speak plain English at the length that the model chooses. It needs trained weights."""
        request = Request(self._options(seed=0), [_PARAGRAPH] * 2 * repeats)
        num_runs = max(1, _SHORT_TEXT_RUNS // repeats)
        return await self._median_run(f"long text x{repeats}", [request] * num_runs)

    async def alone(self, kind: str, num_runs: int) -> Result:
        """Time one request of a kind in ALONE, with no other beside it."""
        requests = [self._standard(**ALONE[kind]) for _ in range(num_runs)]
        return await self._median_run(f"alone: {kind}", requests)

    async def _median_run(self, name: str, requests: Sequence[Request]) -> Result:
        runs = []
        for request in requests:
            trial = await self._callers.run(request)
            runs.append(Result(name, 1, [trial], trial.sent_at, time.perf_counter()))
        return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]

    def _options(self, **others: Any) -> dict[str, Any]:
        voice = self._rng.choice(self._workload.voices)
        return {"voice": voice, **self._workload.options, **others}

    def _standard(self, **options: Any) -> Request:
        options = self._options(**{**STANDARD, **options})
        return Request(options, standard_words(self._rng), self._workload.text_rate)

    async def _closed_loop(
        self, name: str, count: int, seconds: float, request: Callable[[], Request]
    ) -> Result:
        """All clients start at once. Their first round warms up, and counts only if it fails."""
        trials: list[Trial] = []
        num_warm = 0
        start = float("inf")

        async def repeat() -> None:
            nonlocal num_warm, start
            if (first := await self._callers.run(request())).failure is not None:
                trials.append(first)
            if (num_warm := num_warm + 1) == count:
                start = time.perf_counter()
            while time.perf_counter() < start + seconds:
                trials.append(await self._callers.run(request()))

        await asyncio.gather(*(repeat() for _ in range(count)))
        # A lone client's window ends with its last request, however long that took.
        end = time.perf_counter() if count == 1 else start + seconds
        return Result(name, count, trials, start, end)


async def search_listeners(
    measure: Callable[[int, float], Awaitable[Result]], guess: int, seconds: float
) -> None:
    """Measure more and fewer listeners, until the most that the server keeps up with is known.

    Short probes close in to 10%. Full runs then step down until one keeps up, or none can.
    """
    good = 0
    bad = None
    count = max(1, guess)
    while bad is None or bad - good > max(1, good // 10):
        result = await measure(count, min(seconds, _PROBE_SECONDS))
        good, bad = (count, bad) if result.keeps_up else (good, count)
        count = max(good + 1, good * 3 // 2) if bad is None else (good + bad) // 2
    while good and seconds > _PROBE_SECONDS and not (await measure(good, seconds)).keeps_up:
        good = min(good - 1, good * 9 // 10)
