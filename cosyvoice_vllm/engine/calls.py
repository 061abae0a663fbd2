"""A request as the supervisor sees it, and the kind that has one result and no stream."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Generic, TypeVar

from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import UnavailableError
from cosyvoice_vllm.core.options import Priority
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.scheduler.jobs import Listener

_T = TypeVar("_T")


class Call(ABC):
    """A request in flight, with its id and its task. Any thread may cancel it."""

    def __init__(
        self, loop: LoopThread, kind: str, priority: Priority, group: str, caller: Caller
    ) -> None:
        """`kind` is for the log. A caller may have only so many open calls of each `group`."""
        self._loop = loop
        self.kind = kind
        self.priority = priority
        self.group = group
        self.id = secrets.token_hex(8)
        self.listener = Listener(priority == Priority.LIVE, time.monotonic(), caller)
        self.caller = caller
        self.num_characters = 0  # of text that the caller has sent
        self.task: asyncio.Task[Any] | None = None
        self.is_cancelled = False

    @property
    @abstractmethod
    def error(self) -> BaseException | None:
        """What the caller has been told already, if it was ended early."""

    @abstractmethod
    def deliver(self, outcome: Any) -> None:
        """Give the caller the result or an error. Only the first counts."""

    def cancel(self, error: BaseException | None = None) -> None:
        """Stop the work and free all that it holds. The caller then gets `error`."""
        self.deliver(error or UnavailableError("The utterance was cancelled."))
        self._loop.post(self._cancel_task)

    def _cancel_task(self) -> None:
        self.is_cancelled = True
        if self.task is not None:
            self.task.cancel()


class UnaryCall(Call, Generic[_T]):
    """A request with one result: a rollout, a score or a change to the model.

    Cancelling its future stops it.
    """

    def __init__(self, loop: LoopThread, kind: str, caller: Caller = DEFAULT_CALLER) -> None:
        super().__init__(loop, kind, Priority.BATCH, "rollouts and scores", caller)
        self.future: Future[_T] = Future()
        self.future.add_done_callback(lambda future: self.cancel() if future.cancelled() else None)

    @property
    def error(self) -> BaseException | None:
        """The error that its future holds, if any."""
        return (
            self.future.exception() if self.future.done() and not self.future.cancelled() else None
        )

    def deliver(self, outcome: Any) -> None:
        """Settle the future, unless it is done or cancelled."""
        with suppress(InvalidStateError):
            if isinstance(outcome, BaseException):
                self.future.set_exception(outcome)
            else:
                self.future.set_result(outcome)
