"""An utterance's text between its arrival and the LM. It is normalised only as it is needed."""

import asyncio
from collections import deque
from concurrent.futures import Executor
from typing import NamedTuple

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.engine.request.progress import Progress
from cosyvoice_vllm.text import SegmentEnd, TextEvent, TextStream, Tokenizer

MAX_PENDING_CHARACTERS = 4_000_000
_SLICE = 400


class Slice(NamedTuple):
    text: str
    is_flushed: bool  # nothing of it may wait for more text
    is_last: bool


class TextInput:
    """Text as it came. Lives on the engine's loop."""

    def __init__(self, progress: Progress) -> None:
        self.progress = progress
        self._slices: deque[str | None] = deque()  # None is a flush
        self._size = 0
        self._arrived = asyncio.Event()
        self._is_ended = False
        self.is_awaited = False
        self.num_writes = 0

    @property
    def has_news(self) -> bool:
        return bool(self._slices) or self._is_ended

    def append(self, text: str) -> None:
        self._size += len(text)
        self.num_writes += 1
        if self._size <= MAX_PENDING_CHARACTERS:
            self._slices += (text[at : at + _SLICE] for at in range(0, len(text), _SLICE))
        else:
            self._is_ended = True
        self._arrived.set()

    def flush(self) -> None:
        if not self._slices or self._slices[-1] is not None:
            self._slices.append(None)
        self._arrived.set()

    def end(self) -> None:
        self._is_ended = True
        self._arrived.set()

    async def take(self) -> Slice:
        while not self.has_news:
            self._arrived.clear()
            self.is_awaited = True
            await self._arrived.wait()
        self.is_awaited = False
        if self._size > MAX_PENDING_CHARACTERS:
            raise InvalidRequestError(
                f"More than {MAX_PENDING_CHARACTERS:,} characters are waiting to be spoken."
            )
        text, is_flushed = "", False
        while self._slices and len(text) < _SLICE and not is_flushed:
            piece = self._slices.popleft()
            text += piece or ""
            is_flushed = piece is None
        self._size -= len(text)
        is_last = self._is_ended and not self._slices
        return Slice(text, is_flushed or is_last, is_last)


class SegmentReader:
    """Turns the input into text ids, segment by segment."""

    def __init__(
        self, source: TextInput, stream: TextStream, tokenizer: Tokenizer, threads: Executor
    ) -> None:
        self._source, self._stream, self._threads = source, stream, threads
        self._tokens = tokenizer.stream()
        self._ready: deque[tuple[list[int], SegmentEnd | None]] = deque()
        self._is_exhausted = False

    async def has_segment(self) -> bool:
        """Wait until the next segment begins or the text ends."""
        while not self._ready and not self._is_exhausted:
            await self.read_more()
        return bool(self._ready)

    async def take(self) -> tuple[list[int], SegmentEnd | None]:
        """All of the open segment that has arrived, and its end if that has too."""
        ids: list[int] = []
        while self._ready or (self._source.has_news and not self._is_exhausted):
            if not self._ready:
                await self.read_more()
                continue
            more, end = self._ready.popleft()
            ids += more
            if end is not None:
                return ids, end
        return ids, None

    async def read_more(self) -> None:
        text, is_flushed, self._is_exhausted = await self._source.take()
        loop = asyncio.get_running_loop()
        self._ready += await loop.run_in_executor(self._threads, self._convert, text, is_flushed)

    def _convert(self, text: str, is_flushed: bool) -> list[tuple[list[int], SegmentEnd | None]]:
        events = self._stream.push(text)
        if is_flushed:
            events += self._stream.flush()
        self._source.progress.record_text(len(text), events)
        return [self._tokenise(event) for event in events]

    def _tokenise(self, event: TextEvent) -> tuple[list[int], SegmentEnd | None]:
        if isinstance(event, SegmentEnd):
            return self._tokens.end(), event
        return self._tokens.push(event.text, is_word_end=event.is_word_end), None
