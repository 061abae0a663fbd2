"""Runs the LM without vLLM. All open requests advance together, by one token a step."""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import TypeVar

import torch
from torch import Tensor

from cosyvoice_vllm.checkpoint.adapter import Lora
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.lm_weights import read_lm_weights
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.threads import release_threads, use_threads
from cosyvoice_vllm.lm.backend import LmRequest, Trace, speech_only
from cosyvoice_vllm.lm.qwen import KvCache, PackedQwen, Qwen
from cosyvoice_vllm.lm.sampling import Row, sample_rows

_log = logging.getLogger(__name__)
_KEPT_CACHES = 16
_T = TypeVar("_T")


@dataclass(eq=False)
class _Sequence:
    """Holds one request that is being generated, with its KV cache."""

    row: Row
    cache: KvCache
    sampled: asyncio.Queue[int | Exception] = field(default_factory=asyncio.Queue)
    record: Callable[[Tensor, int], None] | None = None  # is given each step's logits and output
    num_cached_tokens: int = 0
    peaks: list[int] = field(default_factory=list)  # of the latest step

    @property
    def unfed(self) -> Sequence[int]:
        """The ids that the next step computes: the latest token, or the uncached prompt."""
        return self.row.generated[-1:] or self.row.request.prompt[len(self.cache.ids) :]


class TorchBackend:
    """Implements `Backend` with continuous batching, on one thread of this process."""

    name = "torch"
    is_dead = False
    can_probe = True

    def __init__(
        self,
        folder: ModelFolder,
        device: torch.device,
        dtype: torch.dtype,
        packed_dtype: torch.dtype | None = None,
    ) -> None:
        """Load the weights. With `packed_dtype`, a CPU stores them in less than float32."""
        self._config = folder.config.lm
        weights = read_lm_weights(folder)
        if packed_dtype is None:
            self._model = Qwen(self._config, weights, device, dtype)
        else:
            self._model = PackedQwen(self._config, weights, packed_dtype)
        self._thread = ThreadPoolExecutor(1, "cosyvoice-lm")
        self._running: list[_Sequence] = []
        self._stepper: asyncio.Task[None] | None = None
        # The request for a segment's next group begins with all that the last one fed.
        self._finished: deque[KvCache] = deque(maxlen=_KEPT_CACHES)

    @property
    def num_requests(self) -> int:
        """How many requests are in the running batch."""
        return len(self._running)

    def generate(self, request: LmRequest) -> AsyncGenerator[list[int], None]:
        """Add a request to the running batch, and yield its speech tokens one at a time."""
        return self._generate(self._new_sequence(request))

    async def trace(self, request: LmRequest, with_rows: bool = False) -> Trace:
        """Run a request to its end, and record the log-softmax of each step's logits."""
        sequence = self._new_sequence(request)
        logprobs: list[float] = []
        rows: list[list[float]] = []

        def record(logits: Tensor, token: int) -> None:
            row = logits.log_softmax(0)
            step = len(sequence.row.generated)  # a step may be repeated
            logprobs[step:] = [float(row[token])]
            if with_rows:
                rows[step:] = [row.tolist()]

        sequence.record = record
        async with aclosing(self._generate(sequence)) as pieces:
            async for _ in pieces:
                pass
        return Trace(sequence.row.generated, logprobs, sequence.num_cached_tokens, rows)

    def use_threads(self, count: int) -> None:
        """Have the LM's thread use `count` CPU threads, once its current step is done."""
        self._thread.submit(use_threads, count)

    async def add_adapter(self, adapter: int, lora: Lora) -> None:
        """Copy a LoRA adapter to the device, between two steps."""
        await self._on_thread(lambda: self._model.add_adapter(adapter, lora))

    async def remove_adapter(self, adapter: int) -> None:
        """Drop a LoRA adapter, between two steps."""
        await self._on_thread(lambda: self._model.adapters.pop(adapter))

    async def replace_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load new weights once the last step is done, and drop the kept KV caches."""
        if self._stepper is not None:  # a cancelled request's last step may yet leave its cache
            await self._stepper
        await self._on_thread(lambda: self._model.set_weights(weights))
        self._finished.clear()

    async def _generate(self, sequence: _Sequence) -> AsyncGenerator[list[int], None]:
        self._running.append(sequence)
        if self._stepper is None or self._stepper.done():
            self._stepper = asyncio.create_task(self._run())
        try:
            for _ in range(sequence.row.request.max_tokens):
                token = await sequence.sampled.get()
                if isinstance(token, Exception):
                    raise EngineError(f"The language model failed: {token}") from token
                speech = speech_only([token], self._config.vocabulary)
                if not speech:
                    return
                yield speech
        finally:
            if sequence in self._running:
                self._running.remove(sequence)

    async def logits(self, prompt: Sequence[int], forced: Sequence[int]) -> Tensor:
        """Return the raw logits after the prompt and after each forced token, for parity checks."""

        def run() -> Tensor:
            cache = KvCache()
            pieces = [prompt, *([token] for token in forced)]
            last = [self._model.feed([(piece, cache)])[0][-1] for piece in pieces]
            return self._model.logits(torch.stack(last)).cpu()

        return await self._on_thread(run)

    async def top_logits(self, prompt: Sequence[int], count: int) -> tuple[Tensor, Tensor]:
        """Return the highest logits after each position of the prompt, and their ids."""

        def run() -> tuple[Tensor, Tensor]:
            top = self._model.logits(self._model.feed([(prompt, KvCache())])[0]).cpu().topk(count)
            return top.values, top.indices

        return await self._on_thread(run)

    async def close(self) -> None:
        """Stop taking steps, and wait for the LM's thread to end."""
        if self._stepper is not None:
            self._stepper.cancel()
        self._thread.shutdown()

    def _new_sequence(self, request: LmRequest) -> _Sequence:
        for cache in reversed(self._finished):
            is_prefix = tuple(cache.ids) == request.prompt[:-1][: len(cache.ids)]
            if is_prefix and cache.adapter == request.adapter:
                self._finished.remove(cache)
                return _Sequence(Row(request, []), cache, num_cached_tokens=len(cache.ids))
        return _Sequence(Row(request, []), KvCache(request.adapter))

    async def _run(self) -> None:
        while self._running:
            await self._advance(list(self._running))
        self._thread.submit(release_threads)

    async def _advance(self, batch: list[_Sequence]) -> None:
        """Run one step and deliver its tokens. If it fails, each sequence takes it again alone."""
        lengths = [len(sequence.cache.ids) for sequence in batch]
        try:
            tokens = await self._on_thread(lambda: self._step(batch))
        except Exception as error:
            if len(batch) == 1:
                self._running = [sequence for sequence in self._running if sequence not in batch]
                batch[0].sampled.put_nowait(error)
                return
            _log.warning("A step of %d failed with %r; running each alone", len(batch), error)
            for sequence, length in zip(batch, lengths, strict=True):
                del sequence.cache.ids[length:]
                if sequence in self._running:
                    await self._advance([sequence])
            return
        for sequence, token in zip(batch, tokens, strict=True):
            row = sequence.row
            row.generated.append(token)
            if row.request.probe:
                row.request.probe.peaks.append(sequence.peaks)
            sequence.sampled.put_nowait(token)
            is_full = len(row.generated) == row.request.max_tokens
            if is_full:
                self._finished.append(sequence.cache)
            has_ended = is_full or token >= self._config.vocabulary.num_speech
            if has_ended and sequence in self._running:
                self._running.remove(sequence)

    def _step(self, batch: Sequence[_Sequence]) -> list[int]:
        logits = self._model.logits(self._feed(batch))
        rows = [sequence.row for sequence in batch]
        tokens = sample_rows(logits, rows, self._config.sampling).tolist()
        for index, sequence in enumerate(batch):
            if probe := sequence.row.request.probe:
                sequence.peaks = sequence.cache.peaks(probe)
            if sequence.record is not None:
                sequence.record(logits[index], tokens[index])
        return tokens

    def _feed(self, batch: Sequence[_Sequence]) -> Tensor:
        """Return each sequence's last hidden state. New ones with one prompt share its prefill."""
        first: dict[object, _Sequence] = {}
        sources = [
            s if s.cache.ids else first.setdefault((s.cache.adapter, s.row.request.prompt), s)
            for s in batch
        ]
        fed = list(dict.fromkeys(sources))
        hidden = dict(zip(fed, self._model.feed([(s.unfed, s.cache) for s in fed]), strict=True))
        for sequence, source in zip(batch, sources, strict=True):
            if source is not sequence:
                sequence.cache.copy_from(source.cache)
                sequence.num_cached_tokens = len(source.cache.ids)
        return torch.stack([hidden[source][-1] for source in sources])

    async def _on_thread(self, work: Callable[[], _T]) -> _T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)
