"""The engine's periodic checks: whether it is alive and ready, and whether callers are idle."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from cosyvoice_vllm.core.errors import DeadlineExceededError
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.engine.request.stages import Stages

_log = logging.getLogger(__name__)
_TICK = 0.5


@dataclass
class _Seen:
    """An utterance's counters at the last check."""

    idle_seconds: float = 0.0  # below zero while what the caller has read is still playing
    seconds_read: float = 0.0
    num_writes: int = 0


class IdleWatch:
    """Ends utterances whose caller has stopped reading or writing.

    A transport reads audio far ahead, so a listener gets the time to play what was read.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._seen: WeakKeyDictionary[Utterance, _Seen] = WeakKeyDictionary()

    @property
    def has_unread(self) -> bool:
        """Whether any caller has yet to read its last event."""
        return any(not utterance.is_over for utterance in self._seen)

    def add(self, utterance: Utterance) -> None:
        """Follow an utterance until its last event has been read."""
        self._seen[utterance] = _Seen()

    def advance(self, seconds: float) -> None:
        """Let `seconds` pass, and end the utterances that have been idle for too long."""
        for utterance, seen in list(self._seen.items()):
            if utterance.is_over:
                del self._seen[utterance]
            elif self._idle_seconds(utterance, seen, seconds) > self._timeout:
                missing = "read nothing" if utterance.mailbox.has_items else "sent no text"
                message = f"The caller has {missing} for {self._timeout:g} s, the idle limit."
                utterance.interrupt(DeadlineExceededError(message))

    def _idle_seconds(self, utterance: Utterance, seen: _Seen, seconds: float) -> float:
        mailbox = utterance.mailbox
        text = utterance.input
        read = mailbox.seconds_read - seen.seconds_read
        has_written = text.num_writes > seen.num_writes
        seen.seconds_read = mailbox.seconds_read
        seen.num_writes = text.num_writes
        is_awaited = mailbox.has_items or (text.is_awaited and not has_written)
        seen.idle_seconds += seconds
        if read or not is_awaited:
            seen.idle_seconds = min(seen.idle_seconds, 0.0) - read
        return seen.idle_seconds


class Watchdog:
    """Decides whether the engine is alive and whether it is ready.

    An error may be one request's or the engine's. A test sentence tells which: while that fails
    the engine is not ready, and if it goes on failing for `timeout` seconds the engine is dead.
    It counts ticks and not the clock, so a suspended process raises no alarm.
    """

    def __init__(
        self,
        stages: Stages,
        idle: IdleWatch,
        check: Callable[[], Coroutine[Any, Any, None]],
        timeout: float,
    ) -> None:
        self._stages = stages
        self._idle = idle
        self._check = check
        self._timeout = timeout
        self._checking: asyncio.Task[None] | None = None
        self._is_suspect = False
        self._failing_seconds = 0.0
        self.problem: str | None = None  # why the test sentence failed

    def suspect(self) -> None:
        """Have the test sentence spoken, since a request has failed."""
        self._is_suspect = True

    def trust(self) -> None:
        """Clear any suspicion, since a request has passed through every stage."""
        self._is_suspect = False
        self.problem = None
        self._failing_seconds = 0.0

    async def run(self) -> str:
        """Check until the engine is dead, and then return the cause."""
        while True:
            await asyncio.sleep(_TICK)
            cause = self.advance(_TICK, self._stages.cores.sample())
            if cause:
                return cause

    def advance(self, seconds: float, core_share: float = 1.0) -> str | None:
        """Let `seconds` pass and run all checks. Return the cause if the engine is dead.

        A stage is not stuck for the time in which other programs had its core.
        """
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
        stall = None if renderer is None else renderer.watch.advance(seconds * core_share)
        return stall or stages.lm_watch.advance(seconds * core_share)

    async def _run_check(self) -> None:
        try:
            await self._check()
        except Exception as error:
            if self._is_suspect:
                _log.error("Not ready, because the test sentence fails: %s", error)
                self.problem = str(error)
        else:
            self.trust()
