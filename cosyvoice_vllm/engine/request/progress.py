"""How far an utterance's reader has got, in samples and in text."""

from collections.abc import Iterable
from dataclasses import replace

from cosyvoice_vllm.core.events import AudioChunk, Cancelled, Event, PartialSegment, Segment
from cosyvoice_vllm.text import SegmentEnd, TextEvent


class Progress:
    """The text stage adds segments and the reader removes them, each on its own thread."""

    def __init__(self) -> None:
        self._texts: dict[int, SegmentEnd] = {}  # of the segments that are not read to their end
        self._num_characters = self._num_written = 0
        self._draft = SegmentEnd("", 0, 0, "")
        self._num_samples = self._num_read = self._segment_start = 0

    def record_text(self, num_characters: int, events: Iterable[TextEvent]) -> None:
        """`events` came of the next `num_characters` of the input."""
        self._num_characters += num_characters
        for event in events:
            if isinstance(event, SegmentEnd):
                self._texts[self._num_written] = event
                self._num_written += 1
                self._draft = SegmentEnd("", event.end, event.end, "")
            else:
                text = self._draft.text + event.text
                self._draft = replace(self._draft, text=text, end=self._num_characters)
                self._texts[self._num_written] = self._draft

    def record_read(self, event: Event) -> None:
        if isinstance(event, AudioChunk):
            self._num_samples = event.sample_end
        elif isinstance(event, Segment):
            self._texts.pop(event.index, None)
            self._num_read, self._segment_start = event.index + 1, event.sample_end

    def as_cancelled(self) -> Cancelled:
        text = self._texts.get(self._num_read)
        if text is None or self._num_samples <= self._segment_start:
            return Cancelled(num_samples=self._num_samples)
        partial = PartialSegment(
            index=self._num_read,
            text=text.text,
            text_start=text.start,
            text_end=text.end,
            sample_start=self._segment_start,
        )
        return Cancelled(num_samples=self._num_samples, partial=partial)
