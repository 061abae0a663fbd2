"""Keeps the memory budget and the worker threads that all transports share for requests."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from cosyvoice_vllm.core.errors import InvalidRequestError, OverloadedError

SMALL_MESSAGE_BYTES = 4 << 10
MAX_REPLY_BYTES = 128 << 20  # of audio that is held back to be sent as one file

_T = TypeVar("_T")


class _Tier(NamedTuple):
    """A class of requests by size: the most bytes that one may hold, and that all may."""

    max_each: float
    max_total: float


# Each size has a budget of its own, so that a few large requests cannot shut ordinary ones out.
# The smallest requests are bounded by their number instead.
_TIERS = (_Tier(64 << 10, math.inf), _Tier(8 << 20, 1 << 30), _Tier(math.inf, 256 << 20))


# The bytes that open requests hold in each tier. It is for one event loop.
MemoryBudget = Counter[_Tier]


class Reservation:
    """One request's share of a memory budget."""

    def __init__(self, budget: MemoryBudget) -> None:
        self._budget = budget
        self.size = 0

    def add(self, num_bytes: int) -> None:
        """Reserve more bytes, or raise OverloadedError and keep the size if there is no room."""
        size = self.size + num_bytes
        before = _tier_of(self.size)
        after = _tier_of(size)
        if self._budget[after] + (num_bytes if before is after else size) > after.max_total:
            raise OverloadedError(
                f"The server is full: open requests of this size may hold "
                f"{after.max_total / 2**20:g} MiB in all. Try again shortly, store the clip "
                "as a voice, or have the reply streamed."
            )
        self._budget[before] -= self.size
        self._budget[after] += size
        self.size = size

    def add_reply(self, num_bytes: int) -> None:
        """Reserve room for more of a reply that is sent whole, or refuse one that is too long."""
        if self.size + num_bytes > MAX_REPLY_BYTES:
            raise InvalidRequestError(
                f"A reply that is not streamed may hold at most {MAX_REPLY_BYTES >> 20} MiB of "
                "audio. Ask for a stream, or send the text in parts."
            )
        self.add(num_bytes)

    def close(self) -> None:
        """Give all its bytes back. It can then be used again."""
        self.add(-self.size)


class Intake:
    """Keeps large requests from filling the memory or blocking the ports' event loop."""

    def __init__(self) -> None:
        self._budget = MemoryBudget()
        self._parsers = ThreadPoolExecutor(2, "cosyvoice-parser")
        self._voice_makers = ThreadPoolExecutor(2, "cosyvoice-uploads")

    def reserve(self) -> Reservation:
        """Return an empty reservation, which its request grows and must close."""
        return Reservation(self._budget)

    async def parse(self, num_bytes: int, work: Callable[[], _T]) -> _T:
        """Do work that grows with a message's size, on another thread unless it is small."""
        if num_bytes <= SMALL_MESSAGE_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._parsers, work)

    async def make_voices(self, work: Callable[[], _T]) -> _T:
        """Prepare an uploaded clip or file of voices, on threads that nothing else waits for."""
        return await asyncio.get_running_loop().run_in_executor(self._voice_makers, work)


def _tier_of(size: int) -> _Tier:
    return next(tier for tier in _TIERS if size <= tier.max_each)
