"""Runs each request as a task, and sees that it ends with a result or an error."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from cosyvoice_vllm.core.errors import (
    CosyVoiceError,
    EngineError,
    OverloadedError,
    UnavailableError,
)
from cosyvoice_vllm.core.events import Finished
from cosyvoice_vllm.core.options import Priority
from cosyvoice_vllm.core.settings import IN_PROCESS
from cosyvoice_vllm.engine.health.self_check import check_speech
from cosyvoice_vllm.engine.health.telemetry import log_request, reason_of
from cosyvoice_vllm.engine.health.watchdog import IdleWatch, Watchdog
from cosyvoice_vllm.engine.request.handles import Call, Utterance
from cosyvoice_vllm.engine.request.stages import Stages

MAX_OPEN_CALLS = 4096  # of each caller in each group, whatever they wait for
STOPPED = "The engine has stopped."

_log = logging.getLogger(__name__)
_DRAIN_POLL_SECONDS = 0.05


class Supervisor:
    """Starts, counts, logs and cancels requests, and runs the renderer and the watchdog.

    Any thread may call `submit` and read the properties. The rest is for the event loop.
    """

    def __init__(self, stages: Stages) -> None:
        self._stages = stages
        self._open: set[Call] = set()
        self._counts: Counter[tuple[str, str]] = Counter()  # running calls, by caller and group
        self._num_live = 0
        self._tasks: list[asyncio.Task[str | None]] = []
        self._closed_because: str | None = None
        self._idle = IdleWatch(stages.limits.idle_timeout)
        check = partial(check_speech, stages, Priority.BATCH)
        self._watchdog = Watchdog(stages, self._idle, check, stages.limits.stall_timeout)
        self.failure: str | None = None

    @property
    def num_utterances(self) -> int:
        """How many utterances are open."""
        return sum(isinstance(call, Utterance) for call in list(self._open))

    @property
    def not_ready(self) -> str | None:
        """Why new requests had better go elsewhere, or None."""
        return self._closed_because or self._watchdog.problem

    async def start(self) -> None:
        """Speak the test sentence, which also measures the costs by which the watchdog judges."""
        if self._stages.renderer is not None:
            self._keep_running(self._stages.renderer.run())
        try:
            await check_speech(self._stages, Priority.LIVE)
        except CosyVoiceError as error:
            raise EngineError(f"The start-up check failed: {error}") from error
        self._keep_running(self._watchdog.run())

    def submit(self, call: Call, work: Callable[[], Awaitable[Any]]) -> None:
        """Run `work` on the loop, and deliver what comes of it to the call."""
        self._open.add(call)  # before the check, so that closing meanwhile cannot miss it
        if self._closed_because:
            self._open.discard(call)
            raise UnavailableError(self._closed_because)
        self._stages.loop.post(self._begin, call, work)

    async def drain(self, seconds: float) -> None:
        """Refuse new requests, wait up to `seconds` for open ones, and fail those that remain."""
        self._closed_because = "The server is shutting down."
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._open or self._idle.has_unread:
                    await asyncio.sleep(_DRAIN_POLL_SECONDS)
        self._cancel_all(lambda: UnavailableError("The server has shut down."))

    async def stop(self) -> None:
        """Fail all open requests, and end the background tasks."""
        self._closed_because = STOPPED
        tasks = [*self._tasks, *(call.task for call in list(self._open) if call.task)]
        self._cancel_all(lambda: UnavailableError(STOPPED))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _keep_running(self, work: Awaitable[str | None]) -> None:
        task = asyncio.ensure_future(work)
        self._tasks.append(task)
        task.add_done_callback(self._die)

    def _die(self, task: asyncio.Task[str | None]) -> None:
        if task.cancelled():
            return
        error = task.exception()
        cause = f"The engine failed: {error!r}" if error else task.result()
        _log.error("%s", cause, exc_info=error)
        self.failure = self._closed_because = cause
        self._cancel_all(lambda: EngineError(cause))

    def _cancel_all(self, make_error: Callable[[], CosyVoiceError]) -> None:
        for call in list(self._open):
            call.cancel(make_error())

    def _begin(self, call: Call, work: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> Any:
            try:
                return await work()
            except asyncio.CancelledError as error:
                # Python 3.11's TaskGroup leaves it in a cycle with the frames that hold the clip.
                error.__traceback__ = None
                raise

        self._count(call, 1)
        if isinstance(call, Utterance):
            self._idle.add(call)
        call.task = asyncio.create_task(run())
        call.task.add_done_callback(partial(self._end, call))
        if self._counts[call.caller.name, call.group] > MAX_OPEN_CALLS:
            message = f"The server is full: {MAX_OPEN_CALLS} {call.group} are open."
            call.deliver(OverloadedError(message))
        if call.error is not None:
            call.task.cancel()

    def _end(self, call: Call, task: asyncio.Task[Any]) -> None:
        self._count(call, -1)
        call.task = None
        outcome = self._outcome(call, task)
        reason = reason_of(call.error or outcome)
        self._stages.metrics.count(call, reason)
        if self._stages.limits != IN_PROCESS:
            log_request(call, reason)
        self._open.discard(call)
        call.deliver(outcome)

    def _count(self, call: Call, change: int) -> None:
        self._counts[call.caller.name, call.group] += change
        if call.priority == Priority.LIVE:
            self._num_live += change
            self._stages.text_threads.has_listeners = self._num_live > 0

    def _outcome(self, call: Call, task: asyncio.Task[Any]) -> object:
        """The result or the error for the caller. Either tells the watchdog something."""
        if task.cancelled():
            return UnavailableError(STOPPED)
        error = task.exception()
        if error is not None and not isinstance(error, CosyVoiceError):
            _log.error("Request %s failed", call.id, exc_info=error)
            error = EngineError(f"Synthesis failed: {error!r}")
        if isinstance(error, EngineError):
            self._watchdog.suspect()
            return EngineError(f"{error} (request {call.id})")
        if error is not None:
            return error
        result = task.result()
        if isinstance(result, Finished) and result.num_samples and result.num_text_tokens:
            self._watchdog.trust()  # every stage ran
        return result
