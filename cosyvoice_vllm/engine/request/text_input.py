"""An utterance's text between its arrival and its reading."""

import asyncio
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from cosyvoice_vllm.core.errors import InvalidRequestError

MAX_PENDING_CHARACTERS = 4_000_000
_SLICE = 400


class Slice(NamedTuple):
    text: str
    is_flushed: bool  # nothing of it may wait for more text
    is_last: bool


class TextInput:
    """Text as it came. Lives on the engine's loop."""

    def __init__(self) -> None:
        self._slices: deque[str | None] = deque()  # None is a flush
        self._size = 0
        self._arrived = asyncio.Event()
        self._is_ended = False
        self._written_at = 0.0
        self.is_awaited = False
        self.num_writes = 0

    @property
    def has_news(self) -> bool:
        return bool(self._slices) or self._is_ended

    def append(self, text: str) -> None:
        self._size += len(text)
        self.num_writes += 1
        if text:
            self._written_at = time.monotonic()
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

    async def take(self, flush_after: float | None = None) -> Slice:
        """Waits for text. If none has come `flush_after` seconds after the last, it flushes."""
        self.is_awaited = True
        if flush_after is not None and not self.has_news:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._written_at + flush_after - time.monotonic()):
                    await self._news()
            if not self.has_news:
                self.flush()
        await self._news()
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

    async def _news(self) -> None:
        while not self.has_news:
            self._arrived.clear()
            await self._arrived.wait()
