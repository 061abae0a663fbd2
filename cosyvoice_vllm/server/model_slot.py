"""The server's engine, which an administrator can unload and load again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, cast

from cosyvoice_vllm.core.errors import ConfigurationError, UnavailableError
from cosyvoice_vllm.engine import heap
from cosyvoice_vllm.engine.engine import Engine

_log = logging.getLogger(__name__)
_STARTING = "The model is still loading."
_UNLOADED = "The model is unloaded. An administrator can load it with POST /v1/models/load."


async def _ignore(is_loaded: bool) -> None:
    pass


class ModelSlot:
    """Holds the server's engine, if one is loaded.

    `await slot` waits for the first load to end and returns the engine. While the model is
    unloaded, it raises UnavailableError.
    """

    def __init__(self, on_change: Callable[[bool], Awaitable[None]] = _ignore) -> None:
        """`on_change` is told whether there is an engine now."""
        self.engine: Engine | None = None
        self._on_change = on_change
        self._absence = _STARTING
        self._has_started = asyncio.Event()
        self._lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "cosyvoice-loader")
        self._make_engine: Callable[[], Engine] | None = None

    def __await__(self) -> Generator[Any, None, Engine]:
        yield from self._has_started.wait().__await__()
        self.present()
        return cast(Engine, _PresentEngine(self))

    @property
    def failure(self) -> str | None:
        """Why the process needs a restart. A model that is loading or unloaded is no reason."""
        engine = self.engine
        return None if engine is None else engine.failure

    @property
    def not_ready(self) -> str | None:
        """Why new requests had better go to another server. Being full is no reason."""
        engine = self.engine
        return self._absence if engine is None else engine.not_ready

    def present(self) -> Engine:
        """Return the engine without waiting, or raise UnavailableError."""
        if (engine := self.engine) is None:
            raise UnavailableError(self._absence)
        return engine

    async def fill(self, engine: Engine, make_engine: Callable[[], Engine] | None) -> None:
        """Put the first engine in. Without `make_engine` it is only lent, and stays loaded."""
        self.engine = engine
        self._make_engine = make_engine
        self._has_started.set()
        await self._on_change(True)

    async def load(self) -> None:
        """Load the model again, unless it is loaded."""
        await self._has_started.wait()
        async with self._lock:
            if self.engine is not None:
                return
            self._absence = _STARTING
            try:
                await asyncio.wrap_future(self._thread.submit(self._load))
            finally:
                self._absence = _UNLOADED
            await self._on_change(True)
            _log.info("The model is loaded")

    async def unload(self) -> None:
        """Close the engine and free its memory."""
        await self._has_started.wait()
        async with self._lock:
            if self.engine is None:
                return
            if self._make_engine is None:
                raise ConfigurationError("This server could not load its model again.")
            self._absence = _UNLOADED
            await self._on_change(False)
            await asyncio.wrap_future(self._thread.submit(self._unload))
            _log.info("The model is unloaded")

    def close(self) -> None:
        """Wait for a load that is under way, and close the engine unless it was only lent."""
        self._thread.shutdown()
        if self._make_engine is not None:
            self._close_engine()

    def _load(self) -> None:
        assert self._make_engine is not None
        heap.release()  # of an attempt that failed
        self.engine = self._make_engine()

    def _unload(self) -> None:
        self._close_engine()
        heap.release()

    def _close_engine(self) -> None:
        engine = self.engine
        self.engine = None
        if engine is not None:
            engine.close()


class _PresentEngine:
    """A proxy for whichever engine is loaded, so that no connection keeps an old one alive."""

    def __init__(self, slot: ModelSlot) -> None:
        self._slot = slot

    def __getattr__(self, name: str) -> Any:
        return getattr(self._slot.present(), name)
