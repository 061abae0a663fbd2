"""A client's handle on one utterance of a conversation."""

from collections.abc import Callable
from dataclasses import dataclass, fields

from cosyvoice_vllm.client import messages
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.events import (
    AudioChunk,
    Cancelled,
    ConversationEvent,
    PartialSegment,
    Segment,
    Word,
    WordTimes,
)
from cosyvoice_vllm.proto import tts_pb2


@dataclass(frozen=True, kw_only=True)
class Heard:
    """What lies before a playback position."""

    segments: tuple[Segment, ...]  # heard to their end
    partial: PartialSegment | None  # begun, but not heard to its end
    # The caller's own, up to the last word heard. Without `word_times`, to the last whole segment.
    text: str = ""


class Utterance:
    """Made by a conversation's `open`. No method waits, and none has any effect once it is over."""

    def __init__(
        self, utterance_id: str, send: Callable[[tts_pb2.SynthesizeRequest], None]
    ) -> None:
        self.id, self._send = utterance_id, send
        self._has_all_text = False
        self._num_samples = 0
        self._segments: list[Segment] = []
        self._texts: list[str] = []
        self._words: list[Word] = []
        self._partial: PartialSegment | None = None

    def append(self, text: str) -> None:
        """The text may end anywhere, even inside a word or a number."""
        if self._has_all_text:
            raise InvalidRequestError("Text cannot be appended after end().")
        self._send(messages.piece(text, self.id))
        self._texts.append(text)

    def flush(self) -> None:
        """Speak the text so far without waiting for more, and stay open."""
        self._send(tts_pb2.SynthesizeRequest(utterance_id=self.id, flush=tts_pb2.Flush()))

    def end(self) -> None:
        """Say that no more text will come."""
        self._has_all_text = True
        self._send(tts_pb2.SynthesizeRequest(utterance_id=self.id, end=tts_pb2.End()))

    def cancel(self) -> None:
        """Stop it. Audio that is already on its way still arrives, and then its last event."""
        self._send(tts_pb2.SynthesizeRequest(utterance_id=self.id, cancel=tts_pb2.Cancel()))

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
