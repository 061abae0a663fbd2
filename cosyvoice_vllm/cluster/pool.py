"""Spreads a batch over engine actors. Ray restarts one that dies; its calls go to the others."""

import asyncio
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.cluster import placement
from cosyvoice_vllm.cluster.actor import EngineActor
from cosyvoice_vllm.core.errors import (
    ConfigurationError,
    CosyVoiceError,
    EngineError,
    UnavailableError,
)
from cosyvoice_vllm.core.settings import Settings

_log = logging.getLogger(__name__)
_ATTEMPTS = 4  # a text that kills every engine it reaches must fail in the end


@dataclass
class _Member:
    number: int
    actor: Any
    loading: asyncio.Task[None] | None = None  # a new task for each life of the actor
    num_calls: int = 0

    @property
    def is_ready(self) -> bool:
        return self.loading is not None and self.loading.done() and not self.loading.exception()


class Pool:
    """Engine actors that take calls by their load. It is for one event loop."""

    def __init__(self, actors: list[Any]) -> None:
        self._members = [_Member(number, actor) for number, actor in enumerate(actors, 1)]

    def __len__(self) -> int:
        return len(self._members)

    async def start(self) -> None:
        """Wait until one engine is ready. The others join as they load."""
        for member in self._members:
            member.loading = asyncio.create_task(_load(member))
        await self._least_busy()

    async def synthesize(self, text: str, **options: Any) -> Speech:
        return await self._call("synthesize", text, options)

    async def fingerprint(self, text: str, **options: Any) -> str:
        return await self._call("fingerprint", text, options)

    async def _call(self, method: str, text: str, options: Mapping[str, Any]) -> Any:
        for _ in range(_ATTEMPTS):
            member = await self._least_busy()
            life = member.loading
            member.num_calls += 1
            try:
                return await getattr(member.actor, method).remote(text, **options)
            except RayTaskError as error:
                if not isinstance(error.cause, UnavailableError):
                    raise _own_error(error) from None
                if member.loading is life:  # the engine died, but not its process
                    ray.kill(member.actor, no_restart=False)
            except RayError:
                pass
            finally:
                member.num_calls -= 1
            if member.loading is life:
                _log.warning("Engine %d was lost. Its rows will be spoken again.", member.number)
                member.loading = asyncio.create_task(_load(member))
        raise EngineError(f"An engine was lost each of the {_ATTEMPTS} times that this was tried.")

    async def _least_busy(self) -> _Member:
        while not (ready := [member for member in self._members if member.is_ready]):
            lives = [member.loading for member in self._members if member.loading]
            if not (loading := [life for life in lives if not life.done()]):
                raise UnavailableError(f"No engine is left. {lives[0].exception()}")
            await asyncio.wait(loading, return_when=asyncio.FIRST_COMPLETED)
        return min(ready, key=lambda member: member.num_calls)


@contextmanager
def open_pool(address: str, num_actors: int | None, values: Mapping[str, Any]) -> Iterator[Pool]:
    """Join a running cluster and yield a pool, whose actors end with the block or this process."""
    if address == "local":
        raise ConfigurationError("Start Ray first, and give its address or `auto`.")
    try:
        ray.init(address, logging_level=logging.WARNING)
    except (ConnectionError, ValueError) as error:
        raise UnavailableError(f"Cannot join the Ray cluster at {address}: {error}") from error
    try:
        settings = placement.with_absolute_paths(Settings(**values))
        placed = EngineActor.options(max_restarts=-1, **placement.resources(settings))
        count = placement.num_engines(settings, num_actors)
        _log.info("Starting %d engines on Ray", count)
        yield Pool([placed.remote(**vars(settings)) for _ in range(count)])
    finally:
        ray.shutdown()


async def _load(member: _Member) -> None:
    ask = member.actor.__ray_call__.options(max_task_retries=-1)  # waits through restarts
    try:
        place = await ask.remote(lambda _: f"process {os.getpid()} on {socket.gethostname()}")
    except RayError as error:
        cause = str(error).strip().splitlines()[-1]
        _log.warning("Engine %d cannot start: %s", member.number, cause)
        raise UnavailableError(cause) from error
    _log.info("Engine %d is ready: %s", member.number, place)


def _own_error(error: RayTaskError) -> CosyVoiceError:
    """Return the error that an actor raised, without the worker's traceback."""
    if isinstance(error.cause, CosyVoiceError):
        return error.cause
    return EngineError(f"Synthesis failed: {error.cause!r}")
