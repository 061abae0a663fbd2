"""A `Synthesizer` as a Ray actor. Its methods are read from that class, so the two stay alike."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import ray

from cosyvoice_vllm.api.calls import AsyncSpeechStream, SpeechStream
from cosyvoice_vllm.cluster.placement import MAX_CALLS
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.events import Event
from cosyvoice_vllm.engine import heap
from cosyvoice_vllm.engine.synthesizer import Synthesizer

_OPTIONS: dict[str, Any] = {"num_cpus": 1, "num_gpus": 1, "max_concurrency": MAX_CALLS}


class _Host:
    def __init__(self, *args: Any, **settings: Any) -> None:
        keep_private()
        self._synthesizer = Synthesizer(*args, **settings)
        self._threads = ThreadPoolExecutor(MAX_CALLS, "cosyvoice-actor")
        heap.freeze()

    async def _in_thread(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        call = partial(function, *args, **kwargs)
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)


def _forward(name: str, returns: object) -> Callable[..., Any]:
    async def call(self: _Host, *args: Any, **kwargs: Any) -> Any:
        return await self._in_thread(getattr(self._synthesizer, name), *args, **kwargs)

    async def stream(self: _Host, *args: Any, **kwargs: Any) -> AsyncIterator[Event]:
        with await call(self, *args, **kwargs) as events:
            while (event := await self._in_thread(next, events, None)) is not None:
                yield event

    method = stream if returns is SpeechStream else call
    method.__name__ = name
    return method


def _methods() -> dict[str, Callable[..., Any]]:
    """Return the actor's methods: `Synthesizer`'s public ones, but not their asyncio twins."""
    methods = {}
    for name, method in inspect.getmembers(Synthesizer, inspect.isfunction):
        returns = method.__annotations__.get("return")
        is_async = returns is AsyncSpeechStream or inspect.iscoroutinefunction(method)
        if not name.startswith("_") and not is_async:
            methods[name] = _forward(name, returns)
    return methods


EngineActor: Any = ray.remote(**_OPTIONS)(type("EngineActor", (_Host,), _methods()))
