"""The two queues between an utterance's caller and the event loop: text in, and events out."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import Event, Finished, Segment, WordTimes

MAX_PENDING_CHARACTERS = 4_000_000
_SLICE = 400


class Slice(NamedTuple):
    """The next few hundred characters of an utterance's text."""

    text: str
    is_flushed: bool  # nothing of it may wait for more text
    is_last: bool


class TextInput:
    """The queue of an utterance's unread text. All of its methods are for the event loop."""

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
        """Whether `take` would return at once."""
        return bool(self._slices) or self._is_ended

    @property
    def pending(self) -> str:
        """All the text that is waiting."""
        return "".join(filter(None, self._slices))

    def append(self, text: str) -> None:
        """Queue more text. If too much is waiting, `take` raises an error."""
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
        """Mark the text so far as not waiting for more."""
        if not self._slices or self._slices[-1] is not None:
            self._slices.append(None)
        self._arrived.set()

    def end(self) -> None:
        """Mark the text as complete."""
        self._is_ended = True
        self._arrived.set()

    async def take(self, flush_after: float | None = None) -> Slice:
        """Wait for the next slice. If none comes `flush_after` seconds after the last, flush."""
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
        text = ""
        is_flushed = False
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


class Mailbox:
    """The queue of an utterance's events, for one reader on any thread or event loop.

    It ends with `Finished` or an error, and takes nothing after that.
    """

    def __init__(self, limit: float, on_room: Callable[[], None]) -> None:
        """`on_room` is called when a read brings the unread speech down to `limit` seconds."""
        self._limit = limit
        self._on_room = on_room
        self._items: deque[tuple[Event | BaseException, float]] = deque()
        self._seconds = 0.0
        self.seconds_read = 0.0
        self.ending: Finished | BaseException | None = None
        self._changed = threading.Condition()
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_ended(self) -> bool:
        """Whether its last item has been put in."""
        return self.ending is not None

    @property
    def has_items(self) -> bool:
        """Whether anything is unread."""
        return bool(self._items)

    @property
    def is_full(self) -> bool:
        """Whether so much speech is unread that no more should be made."""
        return self._seconds > self._limit

    def put(self, item: Event | BaseException, seconds: float = 0.0) -> None:
        """Add an event that holds `seconds` of speech, or an error for the reader to raise."""
        with self._changed:
            if self.ending is not None:
                return
            self._items.append((item, seconds))
            if isinstance(item, Finished | BaseException):
                self.ending = item
            self._seconds += seconds
            self._changed.notify()
            waiter = self._waiter
            self._waiter = None
        if waiter is not None:
            with suppress(RuntimeError):  # the reader's loop has closed
                waiter.get_loop().call_soon_threadsafe(_wake, waiter)

    def cut_short(self, error: BaseException) -> None:
        """Put `error` in place of the unread audio, and of all that follows it."""
        with self._changed:
            self._items = deque(
                takewhile(lambda item: isinstance(item[0], Segment | WordTimes), self._items)
            )
            self._seconds = 0.0
            self.ending = None
            self.put(error)

    def get(self) -> Event:
        """Block until the next event, or raise the error that came instead."""
        with self._changed:
            self._changed.wait_for(lambda: self._items)
            return self._pop()

    async def get_async(self) -> Event:
        """Wait for the next event without blocking the caller's event loop."""
        while True:
            with self._changed:
                if self._items:
                    return self._pop()
                waiter = self._waiter = asyncio.get_running_loop().create_future()
            await waiter

    def _pop(self) -> Event:
        was_full = self.is_full
        item, seconds = self._items.popleft()
        self._seconds -= seconds
        self.seconds_read += seconds
        if was_full and not self.is_full:
            self._on_room()
        if isinstance(item, BaseException):
            raise item
        return item


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
