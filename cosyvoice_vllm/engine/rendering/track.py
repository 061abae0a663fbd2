"""One segment's way from speech tokens to samples."""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

from cosyvoice_vllm.acoustic.batching import Samples
from cosyvoice_vllm.acoustic.stream import VocoderStream
from cosyvoice_vllm.acoustic.stretch import Stretcher
from cosyvoice_vllm.audio.silence import LeadTrimmer
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.scheduler.jobs import Job
from cosyvoice_vllm.scheduler.scheduler import Scheduler


@dataclass(frozen=True)
class Chunk:
    samples: Samples
    is_last: bool
    # By time.monotonic: when the track had the tokens for it, and when its batch began.
    ready_at: float | None = None
    started_at: float = 0.0
    flow_seconds: float = 0.0
    num_dropped: int = 0  # samples of silence before it


@dataclass(eq=False, kw_only=True)
class Track(Job):
    """The scheduler's job, with the tokens and the audio that it stands for.

    The pipeline calls its methods. The renderer makes it, and fills `chunks`.
    """

    scheduler: Scheduler
    replan: Callable[[], None]  # tells the renderer that the scheduler may now decide otherwise
    shares_device: bool  # with the LM
    voice: Voice
    stretcher: Stretcher
    stream: VocoderStream
    trimmer: LeadTrimmer | None  # until its first audio has left
    num_frames: int  # of the flow's output that are dealt with; the prompt's count as such

    tokens: list[int] = field(default_factory=list)
    chunks: asyncio.Queue[Chunk | EngineError | None] = field(default_factory=asyncio.Queue)
    is_admitted: asyncio.Event = field(default_factory=asyncio.Event)
    has_audio: asyncio.Event = field(default_factory=asyncio.Event)
    ready_at: float | None = None  # when it had the tokens for its first run
    has_text_since: float = field(default_factory=time.monotonic)
    _pace_from: tuple[float, int] | None = None  # a time and a token count, since it last waited
    _text_from: tuple[float, float] | None = None  # the same for its first text

    def note_text(self, num_allowed: float | None) -> None:
        """The text so far is good for `num_allowed` speech tokens. None: it is complete."""
        now = time.monotonic()
        if num_allowed is None:
            self.text_interval = 0.0
        elif self._text_from is None:
            self._text_from = now, num_allowed
        elif num_allowed > self._text_from[1]:
            self.text_interval = (now - self._text_from[0]) / (num_allowed - self._text_from[1])
        if self.is_starting and self.num_tokens:  # its first chunk may be waiting
            self.replan()

    @contextmanager
    def waiting_for_text(self) -> Iterator[None]:
        """Meanwhile, others may have its place and its pages."""
        self._set_waiting(True)
        yield
        self._set_waiting(False)

    def with_urgency(self, request: LmRequest) -> LmRequest:
        """The request, with how soon this track's listener needs its tokens."""
        if not self.listener.is_live:
            return request
        awaited, pace = self._num_awaited(), self.scheduler.token_seconds()
        return replace(request, is_live=True, num_awaited=awaited, least_token_seconds=pace)

    def tokens_before_pause(self) -> int:
        """How many tokens to make before pausing the LM, or 0 for no pause.

        A lone stream's first chunk comes sooner if the flow has the GPU to itself.
        """
        return self._num_awaited() if self.shares_device and self.scheduler.num_jobs == 1 else 0

    async def pause(self) -> None:
        """Wait for the first chunk, but not long: new streams can make it need more tokens."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self.scheduler.pacing.batch):
                await self.has_audio.wait()

    def feed(self, tokens: Sequence[int]) -> None:
        before, num_blocks = self.num_tokens, self.ready_end(self.scheduler.grid)
        self.tokens += tokens
        self.num_tokens, self.last_token_at = len(self.tokens), time.monotonic()
        since, count = self._pace_from = self._pace_from or (self.last_token_at, self.num_tokens)
        if self.num_tokens > count:
            self.token_interval = (self.last_token_at - since) / (self.num_tokens - count)
        has_new_block = self.runs_early and self.ready_end(self.scheduler.grid) > num_blocks
        if has_new_block and before < self.scheduler.tokens_wanted(self) <= self.num_tokens:
            self.ready_at = self.ready_at or self.last_token_at
            self.replan()

    def complete(self) -> None:
        """It has all its tokens."""
        self.scheduler.complete(self)
        self.ready_at = self.ready_at or time.monotonic()
        if not self.tokens:
            self.chunks.put_nowait(None)
            self.scheduler.remove(self)
        self.replan()

    async def next_chunk(self) -> Chunk | None:
        """None after the last."""
        if isinstance(chunk := await self.chunks.get(), EngineError):
            raise chunk
        self.has_audio.set()
        return chunk

    def _num_awaited(self) -> int:
        """How many more tokens it needs before its listener can get first audio."""
        if not self.is_starting:
            return 0
        return max(0, self.scheduler.tokens_wanted(self) - self.num_tokens)

    def _set_waiting(self, is_waiting: bool) -> None:
        self.is_waiting_for_text, self._pace_from = is_waiting, None
        self.has_text_since = time.monotonic()
        self.replan()
