"""One call that carries many utterances, for both clients."""

import asyncio
import itertools
import queue
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

from cosyvoice_vllm.api.calls import Closeable
from cosyvoice_vllm.client import messages
from cosyvoice_vllm.client.utterance import Utterance
from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.events import ConversationEvent, LastEvent
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.records import to_conversation_event

Request = tts_pb2.SynthesizeRequest
Report = tuple[Utterance, ConversationEvent]


class _Conversation:
    """Nothing is read ahead of the caller, so gRPC's flow control bounds what waits."""

    def __init__(self, call: Any, post: Callable[[Request | None], None], address: str) -> None:
        """`post` queues a request for `call`, and None half-closes it."""
        self._call, self._post, self._address = call, post, address
        self._open: dict[str, Utterance] = {}
        self._ids = itertools.count(1)
        self._is_ending = self._is_closed = False
        post(Request(conversation=tts_pb2.Conversation()))

    def open(self, **options: Any) -> Utterance:
        """Begin an utterance. Keyword arguments are the request options."""
        if self._is_ending or self._is_closed:
            raise InvalidRequestError("No utterance can be opened after end() or close().")
        if self._call.done():
            raise self._broken_off()
        utterance = Utterance(str(next(self._ids)), self._send)
        request = messages.opening(options, utterance.id)
        self._open[utterance.id] = utterance
        self._post(request)
        return utterance

    def end(self) -> None:
        """End the text of every utterance, and let iteration stop after their last events."""
        self._is_ending = True
        for utterance in list(self._open.values()):
            utterance.end()
        self._half_close_if_done()

    def close(self) -> None:
        """Hang up. All work stops, and so does iteration."""
        self._is_closed = True
        self._open.clear()
        self._call.cancel()
        self._post(None)

    def _send(self, request: Request) -> None:
        if request.utterance_id in self._open and not self._call.done():
            self._post(request)

    def _report(self, response: tts_pb2.SynthesizeResponse) -> Report | None:
        utterance = self._open.get(response.utterance_id)
        event = to_conversation_event(response, self._address)
        if utterance is None or event is None:
            return None
        utterance._record(event)
        if isinstance(event, LastEvent):
            self._open.pop(utterance.id, None)
            self._half_close_if_done()
        return utterance, event

    def _broken_off(self) -> UnavailableError:
        return UnavailableError(f"The conversation with {self._address} has broken off.")

    def _half_close_if_done(self) -> None:
        """No sooner, or the utterances that are left could not be cancelled."""
        if self._is_ending and not self._open:
            self._post(None)


class Conversation(_Conversation, Closeable):
    """Iterate over it for pairs of an utterance and its next event.

    One thread iterates, and any may call the rest. Leaving its `with` block closes it.
    """

    def __init__(self, start: Callable[[Any], Any], address: str) -> None:
        requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        call = start(iter(requests.get, None))
        call.add_done_callback(lambda _: requests.put(None))  # frees gRPC's sending thread
        super().__init__(call, requests.put, address)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Report:
        try:
            with messages.own_errors(self._address):
                return next(filter(None, map(self._report, self._call)))
        except UnavailableError:
            if self._is_closed:
                raise StopIteration from None
            raise


class AsyncConversation(_Conversation):
    """`Conversation` for asyncio. Only iterating is awaited. Use it on its own event loop."""

    def __init__(self, start: Callable[[Any], Any], address: str) -> None:
        requests: asyncio.Queue[Request | None] = asyncio.Queue()

        async def drain() -> AsyncIterator[Request]:
            while request := await requests.get():
                yield request

        call = messages.keep_first_status(start(drain()))
        call.add_done_callback(lambda _: requests.put_nowait(None))
        super().__init__(call, requests.put_nowait, address)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Report:
        while response := await messages.read(self._call, self._address):
            if report := self._report(response):
                return report
        if self._call.cancelled() and not self._is_closed:  # as cancelling a reading task does
            raise self._broken_off()
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.close()
