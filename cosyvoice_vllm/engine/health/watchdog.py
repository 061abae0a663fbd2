"""Decides whether the engine is alive, and whether it is ready."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

from cosyvoice_vllm.engine.health.idleness import IdleWatch
from cosyvoice_vllm.engine.request.stages import Stages

_log = logging.getLogger(__name__)
_TICK = 0.5


class Watchdog:
    """Lives on the engine's loop. It counts ticks, so a suspended process raises no alarm.

    An error may be one request's or the engine's. A test sentence tells which: while that fails
    the engine is not ready, and if it goes on failing for `timeout` seconds the engine is dead.
    """

    def __init__(
        self,
        stages: Stages,
        idle: IdleWatch,
        check: Callable[[], Coroutine[Any, Any, None]],
        timeout: float,
    ) -> None:
        self._stages, self._idle, self._check, self._timeout = stages, idle, check, timeout
        self._checking: asyncio.Task[None] | None = None
        self._is_suspect = False
        self._failing_seconds = 0.0
        self.problem: str | None = None  # why the test sentence failed

    def suspect(self) -> None:
        self._is_suspect = True

    def trust(self) -> None:
        self._is_suspect, self.problem, self._failing_seconds = False, None, 0.0

    async def run(self) -> str:
        """Returns only when the engine is dead, with the cause."""
        while not (cause := self.advance(_TICK)):
            await asyncio.sleep(_TICK)
        return cause

    def advance(self, seconds: float) -> str | None:
        stages = self._stages
        if stages.backend.is_dead:
            return "The language model's process has died."
        self._idle.advance(seconds)
        if self.problem is not None:
            self._failing_seconds += seconds
            if self._failing_seconds > self._timeout:
                return f"The engine has been failing for {self._timeout:g} s: {self.problem}"
        if self._is_suspect and (self._checking is None or self._checking.done()):
            self._checking = asyncio.create_task(self._run_check())
        renderer = stages.renderer
        stall = None if renderer is None else renderer.watch.advance(seconds)
        return stall or stages.lm_watch.advance(seconds)

    async def _run_check(self) -> None:
        try:
            await self._check()
        except Exception as error:
            if self._is_suspect:
                _log.error("Not ready, because the test sentence fails: %s", error)
                self.problem = str(error)
        else:
            self.trust()
