"""The calls that the gRPC clients and the in-process API have in common."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any, Generic, Self, TypeVar, cast

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import Event
from cosyvoice_vllm.core.options import Options

Text = str | Iterable[str]
Tokens = Sequence[int] | Sequence[Sequence[int]]  # one segment, or several

_Events = TypeVar("_Events")
_OPTION_NAMES = [field.name for field in fields(Options)]


def make_options(values: dict[str, Any]) -> Options:
    for name in values.keys() - _OPTION_NAMES:
        raise InvalidRequestError(f"{name} is not an option; those are {', '.join(_OPTION_NAMES)}.")
    return Options(**values)


def as_segments(tokens: Tokens) -> Sequence[Sequence[int]]:
    if len(tokens) and not isinstance(tokens[0], Iterable):
        return [cast(Sequence[int], tokens)]
    return cast(Sequence[Sequence[int]], tokens)


async def pieces_of(text: Iterable[str] | AsyncIterable[str]) -> AsyncIterator[str]:
    """Yield the pieces of a text. A plain iterable may block, so it is advanced on a thread."""
    if isinstance(text, AsyncIterable):
        async for piece in text:
            yield piece
        return
    pieces = iter(text)
    end = object()
    while (item := await asyncio.to_thread(next, pieces, end)) is not end:
        yield cast(str, item)


def whole(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options for a whole result, which has full attention unless they say otherwise."""
    return {"streaming": False, **options}


class _Cancellable(Generic[_Events]):
    def __init__(self, events: _Events, cancel: Callable[[], object]) -> None:
        self._events = events
        self._cancel = cancel
        self._is_cancelled = False

    def cancel(self) -> None:
        """Stop the synthesis. Iteration then ends without `Finished`."""
        self._is_cancelled = True
        self._cancel()

    def __del__(self) -> None:
        self._cancel()


class SpeechStream(_Cancellable[Iterator[Event]]):
    """The events of one utterance. Leaving its `with` block, or dropping it, cancels it."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        try:
            if not self._is_cancelled:
                return next(self._events)
        except Exception:
            if not self._is_cancelled:
                raise
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.cancel()

    def collect(self) -> Speech:
        """Wait for all events. None may have been read yet."""
        with self:
            return Speech.from_events(self)


class AsyncSpeechStream(_Cancellable[AsyncIterator[Event]]):
    """`SpeechStream` for asyncio."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            if not self._is_cancelled:
                return await anext(self._events)
        except Exception:
            if not self._is_cancelled:
                raise
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        self.cancel()

    async def collect(self) -> Speech:
        async with self:
            return Speech.from_events([event async for event in self])


class Closeable(ABC):
    """Something that is closed when its `with` block is left."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class BlockingCalls(Closeable):
    """The calls of `Client` and `Synthesizer`. Keyword arguments are the fields of `Options`."""

    @abstractmethod
    def stream(self, text: Text, **options: Any) -> SpeechStream:
        """Speak a string, or pieces of text as an iterable yields them."""

    @abstractmethod
    def stream_decode(self, tokens: Tokens, **options: Any) -> SpeechStream:
        """Turn speech tokens into audio."""

    @abstractmethod
    def stream_convert(self, recording: bytes, **options: Any) -> SpeechStream:
        """Say what an audio file says, in another voice."""

    def synthesize(self, text: Text, **options: Any) -> Speech:
        return self.stream(text, **whole(options)).collect()

    def decode(self, tokens: Tokens, **options: Any) -> Speech:
        return self.stream_decode(tokens, **whole(options)).collect()

    def convert(self, recording: bytes, **options: Any) -> Speech:
        return self.stream_convert(recording, **whole(options)).collect()
