"""The LM alone, for callers on any thread."""

import asyncio
import atexit
import threading
from collections.abc import Generator
from contextlib import aclosing
from queue import SimpleQueue

from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.hardware import choose_hardware
from cosyvoice_vllm.engine.loading import load_backend
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.lm.backend import MAX_CONTEXT, LmRequest

_CLOSED = "The model has been closed."
_Pieces = SimpleQueue[list[int] | None]


class LmRunner:
    def __init__(self, folder: ModelFolder, settings: Settings) -> None:
        self._backend = load_backend(folder, choose_hardware(settings), settings)
        self._loop = LoopThread("cosyvoice-lm-loop")
        self._tasks: set[asyncio.Task[None]] = set()
        self._lock = threading.Lock()
        self._is_closed = False
        atexit.register(self.close)

    def generate(self, request: LmRequest) -> Generator[int, None, None]:
        """Yield the tokens. Closing or dropping the generator aborts the request."""
        if not request.max_tokens:
            return
        if (length := len(request.prompt) + request.max_tokens) > MAX_CONTEXT:
            raise InvalidRequestError(
                f"The prompt and its speech may take {length} tokens; the limit is {MAX_CONTEXT}."
            )
        pieces = _Pieces()
        with self._lock:
            if self._is_closed:
                raise UnavailableError(_CLOSED)
            task = self._loop.run(self._start(request, pieces))
        try:
            for piece in iter(pieces.get, None):
                yield from piece
            if task.cancelled():
                raise UnavailableError(_CLOSED)
            task.result()
        finally:
            self._loop.post(task.cancel)

    def close(self) -> None:
        with self._lock:
            if self._is_closed:
                return
            self._is_closed = True
        atexit.unregister(self.close)
        self._loop.run(self._shut_down())
        self._loop.stop()

    async def _start(self, request: LmRequest, pieces: _Pieces) -> asyncio.Task[None]:
        async def produce() -> None:
            async with aclosing(self._backend.generate(request)) as generated:
                async for piece in generated:
                    pieces.put(piece)

        task = asyncio.create_task(produce())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: pieces.put(None))
        return task

    async def _shut_down(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._backend.close()
