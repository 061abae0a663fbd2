"""Hot-swaps the LM's weights and adapters, without changing them under a request."""

import asyncio
import itertools
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from torch import Tensor

from cosyvoice_vllm.checkpoint.adapter import Lora
from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.core.errors import (
    ConfigurationError,
    DeadlineExceededError,
    InvalidRequestError,
)
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.lm.backend import Backend, Policy
from cosyvoice_vllm.lm.sampling import requested_rule


class Versions:
    """Tracks the loaded weights and adapters, and the requests that use each.

    All of its methods are for the event loop.
    """

    def __init__(self, backend: Backend, sampling: SamplingConfig, max_adapters: int) -> None:
        self._backend = backend
        self._sampling = sampling
        self._max_adapters = max_adapters
        self._weights_version = 0
        self._adapters: dict[str, int] = {}
        self._retired: set[int] = set()  # replaced or unloaded, and still in the backend
        self._ids = itertools.count(1)
        self._users: Counter[int] = Counter()  # by adapter; 0 is none
        self._changing = asyncio.Lock()
        self._is_open = asyncio.Event()
        self._is_idle = asyncio.Event()
        self._is_open.set()
        self._is_idle.set()

    @property
    def adapter_names(self) -> list[str]:
        """The names of the adapters that requests can ask for."""
        return sorted(self._adapters)

    @asynccontextmanager
    async def hold(self, options: Options) -> AsyncIterator[Policy]:
        """Keep a request's weights and adapter loaded. It waits while weights are replaced."""
        while not self._is_open.is_set():
            await self._is_open.wait()
        adapter = self._id_of(options.adapter) if options.adapter else 0
        self._users[adapter] += 1
        self._is_idle.clear()
        try:
            yield Policy(requested_rule(options, self._sampling), adapter, self._weights_version)
        finally:
            self._users -= Counter([adapter])
            if not self._users:
                self._is_idle.set()

    def check_room(self, name: str) -> None:
        """Refuse an adapter for which `--max-adapters` leaves no room."""
        if not self._max_adapters:
            raise ConfigurationError("Adapters are off: start the server with --max-adapters.")
        if name not in self._adapters and len(self._adapters) >= self._max_adapters:
            raise ConfigurationError(
                f"--max-adapters is {self._max_adapters}, and that many are loaded: unload one."
            )

    async def load_adapter(self, name: str, lora: Lora) -> None:
        """Load an adapter. Open requests keep any that it replaces."""
        async with self._changing:
            self.check_room(name)
            adapter = next(self._ids)
            await self._backend.add_adapter(adapter, lora)
            if name in self._adapters:
                self._retired.add(self._adapters[name])
            self._adapters[name] = adapter
            await self._free_retired()

    async def unload_adapter(self, name: str) -> None:
        """Withdraw an adapter. Open requests keep it until they end."""
        async with self._changing:
            self._retired.add(self._id_of(name))
            del self._adapters[name]
            await self._free_retired()

    async def replace_weights(self, weights: Mapping[str, Tensor], wait_seconds: float) -> int:
        """Wait for open requests, load new weights, and return their version."""
        async with self._changing:
            self._is_open.clear()
            try:
                await self._drain(wait_seconds)
                await self._backend.replace_weights(weights)
                self._weights_version += 1
            finally:
                self._is_open.set()
            return self._weights_version

    async def _drain(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._is_idle.wait()
        except TimeoutError:
            raise DeadlineExceededError(
                f"The weights are unchanged: after {seconds:g} s, requests still used them "
                f"({self._users.total()})."
            ) from None

    async def _free_retired(self) -> None:
        """Unload the retired adapters. One that is still in use stays until a later change."""
        for adapter in self._retired - self._users.keys():
            self._retired.remove(adapter)
            await self._backend.remove_adapter(adapter)

    def _id_of(self, name: str) -> int:
        if name not in self._adapters:
            raise InvalidRequestError(f"No adapter named {name!r} is loaded.")
        return self._adapters[name]
