"""What is known of one segment between its first text and its `Segment` event."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from cosyvoice_vllm.core.events import FinishReason
from cosyvoice_vllm.engine.rendering.no_audio import NoTrack
from cosyvoice_vllm.engine.rendering.track import Track
from cosyvoice_vllm.engine.words.clock import WordClock
from cosyvoice_vllm.text import SegmentEnd


@dataclass(eq=False)
class OpenSegment:
    index: int
    track: Track | NoTrack  # its way to audio
    clock: WordClock | None = None  # if word times are wanted
    tokens: list[int] = field(default_factory=list)
    text: SegmentEnd | None = None  # once all of it has come
    num_text_tokens: int = 0
    reason: FinishReason = FinishReason.STOP
    is_interleaved: bool = False
    is_before_pause: bool = False  # then the pause takes the place of its last silence
    is_complete: asyncio.Event = field(default_factory=asyncio.Event)

    def add_tokens(self, tokens: Sequence[int]) -> None:
        self.tokens += tokens
        self.track.feed(tokens)

    def complete(self) -> None:
        """It has all its tokens."""
        if self.clock:
            self.clock.is_complete = True
        self.is_complete.set()
        self.track.complete()
