"""How far an utterance's reader has got, in samples and in text."""

from collections.abc import Iterable
from dataclasses import replace

from cosyvoice_vllm.core.events import AudioChunk, Cancelled, Event, PartialSegment, Segment
from cosyvoice_vllm.text import SegmentEnd, TextEvent, Words


class Progress:
    """The text stage adds segments and the reader removes them, each on its own thread."""

    def __init__(self) -> None:
        self._texts: dict[int, SegmentEnd] = {}  # of the segments that are not read to their end
        self._num_characters = self._num_written = 0
        self._draft = SegmentEnd("", 0, 0, "")
        self._starts: dict[int, int] = {}  # the first sample of each that has begun
        self._num_samples = self._num_read = 0

    def record_text(self, num_characters: int, events: Iterable[TextEvent]) -> None:
        """`events` came of the next `num_characters` of the input."""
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
        self._starts[index] = sample

    def record_read(self, event: Event) -> None:
        if isinstance(event, AudioChunk):
            self._num_samples = event.sample_end
        elif isinstance(event, Segment):
            self._texts.pop(event.index, None)
            self._starts.pop(event.index, None)
            self._num_read = event.index + 1

    def as_cancelled(self) -> Cancelled:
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
