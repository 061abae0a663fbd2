"""Carries an utterance's events from the engine's loop to a reader on any thread or loop."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile

from cosyvoice_vllm.core.events import Event, Finished, Segment, WordTimes


class Mailbox:
    """One reader. It ends with `Finished` or an error, and takes nothing after that."""

    def __init__(self, limit: float, on_room: Callable[[], None]) -> None:
        """`on_room` is called when a read brings the unread speech down to `limit` seconds."""
        self._limit, self._on_room = limit, on_room
        self._items: deque[tuple[Event | BaseException, float]] = deque()
        self._seconds = 0.0
        self.seconds_read = 0.0
        self.ending: Finished | BaseException | None = None
        self._changed = threading.Condition()
        self._waiter: asyncio.Future[None] | None = None

    @property
    def is_ended(self) -> bool:
        return self.ending is not None

    @property
    def has_items(self) -> bool:
        return bool(self._items)

    @property
    def is_full(self) -> bool:
        return self._seconds > self._limit

    def put(self, item: Event | BaseException, seconds: float = 0.0) -> None:
        with self._changed:
            if self.ending is not None:
                return
            self._items.append((item, seconds))
            if isinstance(item, Finished | BaseException):
                self.ending = item
            self._seconds += seconds
            self._changed.notify()
            waiter, self._waiter = self._waiter, None
        if waiter is not None:
            with suppress(RuntimeError):  # the reader's loop has closed
                waiter.get_loop().call_soon_threadsafe(_wake, waiter)

    def cut_short(self, error: BaseException) -> None:
        """Put `error` in place of the unread audio, and of all that follows it."""
        with self._changed:
            self._items = deque(
                takewhile(lambda item: isinstance(item[0], Segment | WordTimes), self._items)
            )
            self._seconds, self.ending = 0.0, None
            self.put(error)

    def get(self) -> Event:
        with self._changed:
            self._changed.wait_for(lambda: self._items)
            return self._pop()

    async def get_async(self) -> Event:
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
