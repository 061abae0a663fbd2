"""What all transports share while they take requests in."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cosyvoice_vllm.server.held_bytes import Claim, HeldBytes

SMALL_MESSAGE_BYTES = 4 << 10

_T = TypeVar("_T")


class Intake:
    """Lives on one event loop."""

    def __init__(self) -> None:
        self._held = HeldBytes()
        self._parsers = ThreadPoolExecutor(2, "cosyvoice-parser")
        self._voice_makers = ThreadPoolExecutor(2, "cosyvoice-uploads")

    def claim(self) -> Claim:
        return Claim(self._held)

    async def parse(self, num_bytes: int, work: Callable[[], _T]) -> _T:
        """Do work that grows with a message's size: on another thread, unless that is small."""
        if num_bytes <= SMALL_MESSAGE_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._parsers, work)

    async def make_voices(self, work: Callable[[], _T]) -> _T:
        """Prepare an uploaded clip or file of voices. Few run at once, and nothing else waits."""
        return await asyncio.get_running_loop().run_in_executor(self._voice_makers, work)
