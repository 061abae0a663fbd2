"""The caller's handle on one utterance."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from functools import partial

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import Event, Finished
from cosyvoice_vllm.core.options import Options, Priority
from cosyvoice_vllm.engine.calls import Call
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.engine.request.mailbox import Mailbox
from cosyvoice_vllm.engine.request.progress import Progress
from cosyvoice_vllm.engine.request.text_input import TextInput

# With this much speech unread, the next segment does not start.
MAX_UNREAD_SECONDS = 10.0


class Interrupted(Exception):
    """What the reader gets after `Utterance.interrupt`."""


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
    ) -> None:
        """Without `text`, the caller appends it and ends it."""
        super().__init__(loop, kind, Priority(options.priority), f"{options.priority} requests")
        self.options, self.may_be_silent = options, may_be_silent
        self.progress = Progress()
        self.input = TextInput()
        self.has_room = asyncio.Event()
        self.mailbox = Mailbox(MAX_UNREAD_SECONDS, partial(loop.post, self.has_room.set))
        if text is not None:  # the loop has not seen the input yet, so it need not be woken
            self.input.append(_checked(text))
            self.input.end()

    @property
    def error(self) -> BaseException | None:
        return ending if isinstance(ending := self.mailbox.ending, BaseException) else None

    @property
    def is_over(self) -> bool:
        """Whether nothing more of it is owed to the reader."""
        return self.is_cancelled or (self.mailbox.is_ended and not self.mailbox.has_items)

    def deliver(self, outcome: Finished | BaseException) -> None:
        self.mailbox.put(outcome)

    def cancel(self, error: BaseException | None = None) -> None:
        if not self.is_over:  # or every request would end by waking the loop for nothing
            super().cancel(error)

    def append(self, text: str) -> None:
        self._loop.post(self.input.append, _checked(text))

    def flush(self) -> None:
        """Speak the text so far without waiting for more."""
        self._loop.post(self.input.flush)

    def end(self) -> None:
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


def _checked(text: str) -> str:
    if not isinstance(text, str):
        raise InvalidRequestError(f"Text must be str, not {type(text).__name__}.")
    return text
