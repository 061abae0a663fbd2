"""The handles on requests: an `Utterance` streams events, and a `UnaryCall` has one result."""

import asyncio
import secrets
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Generic, TypeVar

from cosyvoice_vllm.audio.output.marking import content_id_of
from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Cancelled,
    Event,
    Finished,
    PartialSegment,
    Segment,
)
from cosyvoice_vllm.core.options import Options, Priority
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.engine.request.queues import Mailbox, TextInput
from cosyvoice_vllm.scheduler.jobs import Listener
from cosyvoice_vllm.text import SegmentEnd, TextEvent, Words

# With this much speech unread, the next segment does not start.
MAX_UNREAD_SECONDS = 10.0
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


class Interrupted(Exception):
    """What the reader gets after `Utterance.interrupt`."""


class Progress:
    """How far the caller has read, in samples and in text, for the reply to a barge-in.

    The text stage adds segments and the reader removes them, each on its own thread.
    """

    def __init__(self) -> None:
        self._texts: dict[int, SegmentEnd] = {}  # of the segments that are not read to their end
        self._num_characters = self._num_written = 0
        self._draft = SegmentEnd("", 0, 0, "")
        self._starts: dict[int, int] = {}  # the first sample of each that has begun
        self._num_samples = self._num_read = 0

    def record_text(self, num_characters: int, events: Iterable[TextEvent]) -> None:
        """Note the text events that the next `num_characters` of the input gave."""
        self._num_characters += num_characters
        for event in events:
            if isinstance(event, SegmentEnd):
                self._texts[self._num_written] = event
                self._num_written += 1
                self._draft = SegmentEnd("", event.end, event.end, "")
            elif isinstance(event, Words):
                text = self._draft.text + event.text
                self._draft = replace(self._draft, text=text, end=self._num_characters)
                self._texts[self._num_written] = self._draft

    def record_start(self, index: int, sample: int) -> None:
        """Note the sample at which a segment begins."""
        self._starts[index] = sample

    def record_read(self, event: Event) -> None:
        """Note that the caller has taken an event."""
        if isinstance(event, AudioChunk):
            self._num_samples = event.sample_end
        elif isinstance(event, Segment):
            self._texts.pop(event.index, None)
            self._starts.pop(event.index, None)
            self._num_read = event.index + 1

    def as_cancelled(self) -> Cancelled:
        """The event that tells a caller who cancels now what has been sent."""
        text = self._texts.get(self._num_read)
        start = self._starts.get(self._num_read, self._num_samples)
        if text is None or self._num_samples <= start:
            return Cancelled(num_samples=self._num_samples)
        partial = PartialSegment(
            index=self._num_read,
            text=text.text,
            text_start=text.start,
            text_end=text.end,
            sample_start=start,
        )
        return Cancelled(num_samples=self._num_samples, partial=partial)


class Utterance(Call):
    """The caller's handle: text goes in and events come out, on any thread.

    Whoever has one must `cancel` it if they stop reading early.
    """

    def __init__(
        self,
        loop: LoopThread,
        kind: str,
        options: Options,
        text: str | None = None,
        may_be_silent: bool = False,
        caller: Caller = DEFAULT_CALLER,
    ) -> None:
        super().__init__(
            loop, kind, Priority(options.priority), f"{options.priority} requests", caller
        )
        self.options = options
        self.may_be_silent = may_be_silent
        self.content_id = self.id  # for the tags of a compressed reply
        if options.seed is not None:  # equal requests then give equal bytes
            self.content_id = content_id_of(ascii((options.seed, options.voice, text)).encode())
        self.progress = Progress()
        self.input = TextInput()
        self.has_room = asyncio.Event()
        self.mailbox = Mailbox(MAX_UNREAD_SECONDS, partial(loop.post, self.has_room.set))
        if text is not None:  # the loop has not seen the input yet, so it need not be woken
            self.input.append(self._counted(text))
            self.input.end()

    @property
    def error(self) -> BaseException | None:
        """The error that ends its mailbox, if any."""
        ending = self.mailbox.ending
        return ending if isinstance(ending, BaseException) else None

    @property
    def is_over(self) -> bool:
        """Whether nothing more of it is owed to the reader."""
        return self.is_cancelled or (self.mailbox.is_ended and not self.mailbox.has_items)

    def deliver(self, outcome: Finished | BaseException) -> None:
        """End the mailbox, unless it has ended already."""
        self.mailbox.put(outcome)

    def cancel(self, error: BaseException | None = None) -> None:
        """Stop the synthesis. The reader gets the events so far, and then `error`."""
        if not self.is_over:  # or every request would end by waking the loop for nothing
            super().cancel(error)

    def append(self, text: str) -> None:
        """Add text to an utterance that was opened without any."""
        self._loop.post(self.input.append, self._counted(text))

    def flush(self) -> None:
        """Speak the text so far without waiting for more."""
        self._loop.post(self.input.flush)

    def end(self) -> None:
        """Say that no more text will come."""
        self._loop.post(self.input.end)

    async def feed(self, pieces: AsyncIterable[str]) -> None:
        """Append all pieces and end the text. If they raise, the reader gets that error."""
        try:
            async for piece in pieces:
                self.append(piece)
            self.end()
        except Exception as error:
            self.cancel(error)

    def interrupt(self, error: BaseException | None = None) -> None:
        """Cancel, and drop the unread audio. `progress` then tells how far the reader got."""
        self.mailbox.cut_short(error or Interrupted())
        self._loop.post(self._cancel_task)

    def __iter__(self) -> Iterator[Event]:
        while not isinstance(event := self.mailbox.get(), Finished):
            self.progress.record_read(event)
            yield event
        yield event

    async def __aiter__(self) -> AsyncIterator[Event]:
        while not isinstance(event := await self.mailbox.get_async(), Finished):
            self.progress.record_read(event)
            yield event
        yield event

    def _counted(self, text: str) -> str:
        if not isinstance(text, str):
            raise InvalidRequestError(f"Text must be str, not {type(text).__name__}.")
        self.num_characters += len(text)
        return text
