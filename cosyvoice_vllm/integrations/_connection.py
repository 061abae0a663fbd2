"""One conversation for all of an agent's turns, opened again after it has broken off."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from cosyvoice_vllm.api.calls import make_options
from cosyvoice_vllm.client import AsyncClient, Utterance
from cosyvoice_vllm.client.channel import FilePath
from cosyvoice_vllm.core.errors import (
    CosyVoiceError,
    DeadlineExceededError,
    InvalidRequestError,
    UnavailableError,
)
from cosyvoice_vllm.core.events import ConversationEvent, Failed, LastEvent
from cosyvoice_vllm.core.keys import checked_key

_DEFAULTS = {"flush_after": 0.3, "trim_silence": True}
_FIXED = {"encoding": "pcm_s16", "output": "audio", "word_times": True}


def turn_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The checked request options of a turn."""
    for name, value in _FIXED.items():
        if given.get(name, value) != value:
            raise InvalidRequestError(f"The plug-in needs {name} to be {value!r}.")
    options = {**_DEFAULTS, **given, **_FIXED}
    make_options(options)
    return options


class Connection:
    """A plug-in's link to a server. It connects when first needed, on the loop that then runs."""

    def __init__(
        self, address: str, *, api_key: str | None, tls: bool, tls_ca: FilePath | None
    ) -> None:
        if api_key is not None:
            checked_key(api_key)
        self._address = address
        self._make_client = partial(AsyncClient, address, api_key=api_key, tls=tls, tls_ca=tls_ca)
        self._calls: list[_Call] = []

    def call(self) -> "_Call":
        """The call for the next turn. A new one has a new channel, which owes no back-off."""
        self._calls = [call for call in self._calls if not call.reader.done()]
        if not self._calls or self._calls[-1].is_retired:
            self._calls.append(_Call(self._make_client(), self._address))
        return self._calls[-1]

    async def close(self) -> None:
        for call in self._calls:
            call.break_off(UnavailableError("The plug-in has been closed."))
        await asyncio.gather(*(call.reader for call in self._calls))


class _Call:
    """A conversation, and the task that hands its events to the turns."""

    def __init__(self, client: AsyncClient, address: str) -> None:
        self.address = address
        self.is_retired = False  # it takes no new turns
        self.heard_at = 0.0
        self._client = client
        self._conversation = client.conversation()
        self._inboxes: dict[Utterance, asyncio.Queue[ConversationEvent]] = {}
        self.reader = asyncio.create_task(self._read())

    def open(self, options: dict[str, Any], inbox: asyncio.Queue[ConversationEvent]) -> Utterance:
        utterance = self._conversation.open(**options)
        self._inboxes[utterance] = inbox
        return utterance

    def break_off(self, error: CosyVoiceError) -> None:
        """Hang up, and fail the open turns."""
        self.is_retired = True
        self._conversation.close()
        while self._inboxes:
            self._inboxes.popitem()[1].put_nowait(Failed(error=error))

    async def _read(self) -> None:
        cause: CosyVoiceError = UnavailableError(f"The server at {self.address} has hung up.")
        try:
            async for utterance, event in self._conversation:
                self._deliver(utterance, event)
                if self.is_retired and not self._inboxes:
                    break
        except CosyVoiceError as error:
            cause = error
        finally:
            self.break_off(cause)
            await self._client.close()

    def _deliver(self, utterance: Utterance, event: ConversationEvent) -> None:
        self.heard_at = time.monotonic()
        self._inboxes[utterance].put_nowait(event)
        if isinstance(event, LastEvent):
            del self._inboxes[utterance]
        if isinstance(event, Failed) and isinstance(event.error, UnavailableError):
            self.is_retired = True  # the server is draining, and a new call may reach another


class Turn:
    """One utterance. No method waits or raises: `events` reports whatever goes wrong."""

    def __init__(self, connection: Connection, options: Mapping[str, Any], timeout: float) -> None:
        """`timeout` is how long the server may stay silent once it has the whole text."""
        self.text = ""
        self.has_all_text = asyncio.Event()
        self._connection = connection
        self._options = options
        self._timeout = timeout
        self._ended_at = 0.0
        self.open()

    def open(self) -> None:
        """Begin, or begin again after a failure, with all of the text so far."""
        self._inbox: asyncio.Queue[ConversationEvent] = asyncio.Queue()
        self._utterance: Utterance | None = None
        try:
            self._call = self._connection.call()
            self._utterance = self._call.open(turn_options(self._options), self._inbox)
        except CosyVoiceError as error:
            self._inbox.put_nowait(Failed(error=error))
        self._send(self.text)
        if self.has_all_text.is_set():
            self.end()

    def append(self, text: str) -> None:
        self.text += text
        self._send(text)

    def end(self) -> None:
        self.has_all_text.set()
        self._ended_at = time.monotonic()
        if self._utterance:
            self._utterance.end()

    def cancel(self) -> None:
        if self._utterance:
            self._utterance.cancel()

    async def events(self) -> AsyncIterator[ConversationEvent]:
        """Yield the turn's events up to its last one, and raise a failure."""
        event = None
        while not isinstance(event, LastEvent):
            event = await self._next_event()
            if isinstance(event, Failed):
                raise event.error
            yield event

    def _send(self, text: str) -> None:
        try:
            if text and self._utterance:
                self._utterance.append(text)
        except InvalidRequestError as error:
            self._inbox.put_nowait(Failed(error=error))

    async def _next_event(self) -> ConversationEvent:
        while self._inbox.empty() and (patience := self._patience()) > 0:
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    return await self._inbox.get()
        if self._inbox.empty():
            message = f"The server at {self._call.address} has been silent for {self._timeout:g} s."
            self._call.break_off(DeadlineExceededError(message))
        return await self._inbox.get()

    def _patience(self) -> float:
        """Seconds until the server counts as frozen. While text may come, it is free to wait."""
        if not self.has_all_text.is_set():
            return self._timeout
        return max(self._ended_at, self._call.heard_at) + self._timeout - time.monotonic()
