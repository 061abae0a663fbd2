"""Bounds how fast one connection's messages are taken. Even a tiny one takes interpreter time."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator
from typing import TypeVar

_T = TypeVar("_T")

_BURST = 5000
_LEAST_PER_SECOND = 400
_PER_SECOND_AND_UTTERANCE = 100
_REST_SECONDS = 0.1  # messages that are taken together cost less


class MessagePace:
    def __init__(self) -> None:
        self._credit = float(_BURST)
        self._credited_at = time.monotonic()

    async def rest(self, num_utterances: int = 1) -> None:
        """Call it after each message. Other tasks get their turn even if it need not wait."""
        rate = max(_LEAST_PER_SECOND, _PER_SECOND_AND_UTTERANCE * num_utterances)
        now = time.monotonic()
        self._credit = min(self._credit + (now - self._credited_at) * rate, _BURST) - 1
        self._credited_at = now
        await asyncio.sleep(_REST_SECONDS if self._credit < 0 else 0)


async def paced(messages: AsyncIterable[_T]) -> AsyncIterator[_T]:
    """The messages of one utterance."""
    pace = MessagePace()
    async for message in messages:
        yield message
        await pace.rest()
