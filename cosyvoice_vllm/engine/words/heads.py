"""Finds the head that follows the text in the loaded weights, by having them speak.

Several heads move through the text in order, most of them well ahead of the sound. So the passage
has pauses, and the head wins whose looks at the words after them best match the sound's return.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.audio.pcm import Samples
from cosyvoice_vllm.audio.silence import sound_onsets
from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.core.options import Interleaving, Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.health.stalls import LmWatch
from cosyvoice_vllm.engine.renderer import Renderer
from cosyvoice_vllm.engine.request.prompts import Prompts, resolve_mode
from cosyvoice_vllm.engine.segment import OpenSegment
from cosyvoice_vllm.engine.words.clock import Head
from cosyvoice_vllm.engine.words.timelines import AttentionPath
from cosyvoice_vllm.lm.backend import Backend
from cosyvoice_vllm.lm.interleaver import Interleaver
from cosyvoice_vllm.scheduler.jobs import Listener

_log = logging.getLogger(__name__)
# Commas, because a head may cross the long pause after a sentence at any time.
_PHRASES = (
    "When the rain stopped,",
    " we went outside,",
    " looked at the sky,",
    " took our bags,",
    " closed the door,",
    " and walked home.",
)
_OPTIONS = Options(streaming=False, trim_silence=False)
_MAX_TOKENS = 250
_LEAST_AGREEMENT = 0.75
_LEAST_COVERAGE = 0.6
_LEAST_ONSETS = 3
_MOST_LAG = 0.3
_MOST_SPREAD = 0.1  # seconds


@dataclass
class HeadFinder:
    """Finds the attention head for word times, once for each version of the weights."""

    config: ModelConfig
    prompts: Prompts
    backend: Backend
    lm_watch: LmWatch
    renderer: Renderer | None
    _found: dict[int, Head | None] = field(default_factory=dict)
    _searching: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def head(self, weights_version: int) -> Head | None:
        """The head, or None if none can be trusted. The caller must hold the weights meanwhile."""
        async with self._searching:
            if self.renderer is not None and weights_version not in self._found:
                self._found = {weights_version: await self._search(self.renderer)}
        return self._found.get(weights_version)

    async def _search(self, renderer: Renderer) -> Head | None:
        if not self.backend.can_probe:
            _log.info(
                "Word times are estimates on vLLM's own worker. --lm-worker bursts aligns them"
            )
            return None
        voice = await self.prompts.voice(_OPTIONS)
        ids = self.prompts.tokenizer.encode("".join(_PHRASES))
        tokens, peaks = await self._generate(voice, ids)
        sizes = [self.prompts.tokenizer.num_bytes(token) for token in ids]
        head = None
        token_seconds = self.config.token_seconds
        if looks := await asyncio.to_thread(_phrase_times, peaks[: len(tokens)], sizes):
            onsets = sound_onsets(await _render(renderer, voice, tokens), self.config.sample_rate)
            head = choose_head(looks, onsets / token_seconds, token_seconds)
        if head is None:
            _log.info("Word times are estimates: no attention head of this model follows the text")
        else:
            layer, index = divmod(head.index, self.config.lm.num_heads)
            _log.info("Word times follow attention head %d of layer %d", index, layer)
        return head

    async def _generate(
        self, voice: Voice, ids: Sequence[int]
    ) -> tuple[list[int], list[list[int]]]:
        """The passage's speech tokens, and the peaks of every head."""
        config = self.config.lm
        prompt = await self.prompts.lm_prompt(resolve_mode(_OPTIONS, voice), voice, _OPTIONS)
        heads = tuple(range(config.num_layers * config.num_heads))
        layout = Interleaver(config, prompt, Interleaving.SENTENCE, None, _MAX_TOKENS, heads=heads)
        layout.add_text(ids, is_last=True)
        request = layout.whole_request(seed=0)
        tokens: list[int] = []
        with self.lm_watch.request(len(request.prompt), tokens):
            async with aclosing(self.backend.generate(request)) as pieces:
                async for piece in pieces:
                    tokens += piece
        assert request.probe is not None
        return tokens, request.probe.peaks


async def _render(renderer: Renderer, voice: Voice, tokens: Sequence[int]) -> Samples:
    segment = OpenSegment(Listener(False, time.monotonic()), voice, _OPTIONS)
    segment.set_tokens(tokens)
    parts = []
    try:
        await renderer.admit(segment)
        renderer.complete(segment)
        while chunk := await segment.next_chunk():
            parts.append(chunk.samples)
    finally:
        renderer.leave(segment.listener)
    return np.concatenate(parts)


def _phrase_times(peaks: Sequence[Sequence[int]], sizes: Sequence[int]) -> dict[int, list[float]]:
    """When each head that goes through the text in order reaches the phrases after the first."""
    places = list(accumulate(map(len, _PHRASES[:-1])))
    looks = {}
    for index, own in enumerate(zip(*peaks, strict=True)):
        path = AttentionPath()
        path.add_text(sizes)
        path.add_peaks(own)
        if path.agreement >= _LEAST_AGREEMENT and path.coverage >= _LEAST_COVERAGE:
            looks[index] = path.times(places, is_complete=True)
    return looks


def choose_head(
    looks: dict[int, list[float]], onsets: NDArray[np.float64], token_seconds: float
) -> Head | None:
    """The head whose looks best match the sound, if any is close. Times are in speech tokens."""
    if len(onsets) < _LEAST_ONSETS:
        return None
    fitting = []
    for index, times in looks.items():
        lags = np.array([min(onsets - look, key=abs) for look in times])
        lag = float(np.median(lags))
        spread = np.sort(abs(lags - lag))[_LEAST_ONSETS - 1]  # a phrase may have no pause before it
        if abs(lag) * token_seconds <= _MOST_LAG and spread * token_seconds <= _MOST_SPREAD:
            fitting.append((abs(lag) + spread, index, lag))
    return Head(*min(fitting)[1:]) if fitting else None
