"""One call that carries many utterances, for both clients."""

import asyncio
import itertools
import queue
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, fields
from typing import Any, Self

from cosyvoice_vllm.api.calls import Closeable
from cosyvoice_vllm.client import messages
from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Cancelled,
    ConversationEvent,
    LastEvent,
    PartialSegment,
    Segment,
    Word,
    WordTimes,
)
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.proto.records import to_conversation_event

Request = tts_pb2.SynthesizeRequest


@dataclass(frozen=True, kw_only=True)
class Heard:
    """What lies before a playback position."""

    segments: tuple[Segment, ...]  # heard to their end
    partial: PartialSegment | None  # begun, but not heard to its end
    # The caller's own, up to the last word heard. Without `word_times`, to the last whole segment.
    text: str = ""


class Utterance:
    """One utterance of a conversation. No method waits, and none has any effect once it is over."""

    def __init__(self, utterance_id: str, send: Callable[[Request], None]) -> None:
        self.id = utterance_id
        self._send = send
        self._has_all_text = False
        self._num_samples = 0
        self._segments: list[Segment] = []
        self._texts: list[str] = []
        self._words: list[Word] = []
        self._partial: PartialSegment | None = None

    def append(self, text: str) -> None:
        """Add text, which may end anywhere, even inside a word or a number."""
        if self._has_all_text:
            raise InvalidRequestError("Text cannot be appended after end().")
        self._send(messages.piece(text, self.id))
        self._texts.append(text)

    def flush(self) -> None:
        """Speak the text so far without waiting for more, and stay open."""
        self._send(Request(utterance_id=self.id, flush=tts_pb2.Flush()))

    def end(self) -> None:
        """Say that no more text will come."""
        self._has_all_text = True
        self._send(Request(utterance_id=self.id, end=tts_pb2.End()))

    def cancel(self) -> None:
        """Stop it. Audio that is already on its way still arrives, and then its last event."""
        self._send(Request(utterance_id=self.id, cancel=tts_pb2.Cancel()))

    def heard(self, num_samples: int) -> Heard:
        """What was heard if playback stopped after `num_samples` of this utterance.

        It goes by the events read so far, so after a cancel, read up to the last one first.
        """
        if not num_samples >= 0:
            raise InvalidRequestError(f"A playback position cannot be {num_samples}.")
        position = min(num_samples, self._num_samples)
        whole = tuple(segment for segment in self._segments if segment.sample_end <= position)
        rest = self._segments[len(whole) :]
        partial = _as_partial(rest[0]) if rest else self._partial
        is_begun = partial is not None and partial.sample_start < position
        ends = [segment.text_end for segment in whole]
        ends += [word.text_end for word in self._words if word.sample_end <= position]
        text = "".join(self._texts)[: max(ends, default=0)]
        return Heard(segments=whole, partial=partial if is_begun else None, text=text)

    def _record(self, event: ConversationEvent) -> None:
        if isinstance(event, AudioChunk):
            self._num_samples = event.sample_end
        elif isinstance(event, Segment):
            self._segments.append(event)
        elif isinstance(event, WordTimes):
            self._words += event.words
        elif isinstance(event, Cancelled):
            self._partial = event.partial


def _as_partial(segment: Segment) -> PartialSegment:
    return PartialSegment(**{f.name: getattr(segment, f.name) for f in fields(PartialSegment)})


Report = tuple[Utterance, ConversationEvent]


class _Conversation:
    """What both conversations share. It reads nothing ahead, so flow control bounds what waits."""

    def __init__(self, call: Any, post: Callable[[Request | None], None], address: str) -> None:
        """`post` queues a request for `call`, and None half-closes it."""
        self._call = call
        self._post = post
        self._address = address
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
        """End our side after the last utterance. Any sooner, none could be cancelled."""
        if self._is_ending and not self._open:
            self._post(None)


class Conversation(_Conversation, Closeable):
    """One call for many utterances, which yields pairs of an utterance and its next event.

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
