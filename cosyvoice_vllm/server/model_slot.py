"""Holds the server's engine, which an administrator can unload and load again."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from cosyvoice_vllm.core.errors import ConfigurationError, UnavailableError
from cosyvoice_vllm.engine import heap
from cosyvoice_vllm.engine.engine import Engine

_log = logging.getLogger(__name__)
_STARTING = "The model is still loading."
_UNLOADED = "The model is unloaded. An administrator can load it with POST /v1/models/load."


class ModelSlot:
    """Holds the server's engine, if one is loaded."""

    def __init__(self) -> None:
        self.engine: Engine | None = None
        self._absence = _STARTING
        self._has_started = asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "cosyvoice-loader")  # loads and unloads take turns
        self._make_engine: Callable[[], Engine] | None = None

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

    async def wait(self) -> None:
        """Wait for the first load to end, and raise UnavailableError if the model is unloaded."""
        await self._has_started.wait()
        self.present()

    async def fill(self, engine: Engine, make_engine: Callable[[], Engine] | None) -> None:
        """Put the first engine in. Without `make_engine` it is only lent, and stays loaded."""
        self.engine = engine
        self._make_engine = make_engine
        self._has_started.set()

    async def load(self) -> None:
        """Load the model again, unless it is loaded."""
        await self._has_started.wait()
        await asyncio.wrap_future(self._thread.submit(self._load))

    async def unload(self) -> None:
        """Close the engine and free its memory."""
        await self._has_started.wait()
        if self._make_engine is None:
            raise ConfigurationError("This server could not load its model again.")
        await asyncio.wrap_future(self._thread.submit(self._unload))

    def close(self) -> None:
        """Wait for a load that is under way, and close the engine unless it was only lent."""
        self._thread.shutdown(cancel_futures=True)
        if self._make_engine is not None:
            self._close_engine()

    def _load(self) -> None:
        if self.engine is None and self._make_engine is not None:
            self._absence = _STARTING
            try:
                heap.release()  # of an attempt that failed
                self.engine = self._make_engine()
            finally:
                self._absence = _UNLOADED
            _log.info("The model is loaded")

    def _unload(self) -> None:
        if self.engine is not None:
            self._absence = _UNLOADED
            self._close_engine()
            heap.release()
            _log.info("The model is unloaded")

    def _close_engine(self) -> None:
        engine = self.engine
        self.engine = None
        if engine is not None:
            engine.close()
