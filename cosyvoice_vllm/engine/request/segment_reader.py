"""Turns an utterance's text into what the LM reads. It is normalised only as it is needed."""

import asyncio
import time
from collections import deque
from concurrent.futures import Executor
from dataclasses import dataclass, field

from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.engine.request.queues import Slice
from cosyvoice_vllm.text import (
    OmissionWarnings,
    Pause,
    SegmentEnd,
    TextEvent,
    TextStream,
    Tokenizer,
)
from cosyvoice_vllm.text.ssml import named_voices
from cosyvoice_vllm.text.words import WordFinder, WrittenWord

# With `flush_after`, a listener who has less audio than this gets the next sentence however short
# it is, and the next clause if the sentence is slow in coming.
_LOW_AUDIO_SECONDS = 1.5
_SLOW_SENTENCE_SECONDS = 0.25


@dataclass
class Reading:
    """The next part of the open segment's text, as tokens."""

    ids: list[int] = field(default_factory=list)
    words: list[WrittenWord] = field(default_factory=list)  # if their times are wanted
    end: SegmentEnd | None = None
    text: str = ""
    voice: str | None = None  # as a tag names it


class SegmentReader:
    """Reads an utterance's text as segments and pauses.

    Its methods are for the event loop, and it normalises and tokenises on `threads`.
    """

    def __init__(
        self,
        utterance: Utterance,
        stream: TextStream,
        omissions: OmissionWarnings,
        tokenizer: Tokenizer,
        threads: Executor,
    ) -> None:
        self.stream = stream
        self.omissions = omissions  # of the stream
        # Those of the text that had arrived at the first read, such as all of a whole text.
        self.voices_ahead: list[str] = []
        self._looks_ahead = utterance.options.voice_tags
        self._threads = threads
        self._source = utterance.input
        self._progress = utterance.progress
        self._listener = utterance.listener
        self._flush_after = utterance.options.flush_after
        self._tokens = tokenizer.stream()
        self._words = WordFinder() if utterance.options.word_times else None
        self._ready: deque[Reading | Pause] = deque()
        self._is_exhausted = False
        self._open_since: float | None = None  # when the unfinished segment's first text came

    async def has_more(self) -> bool:
        """Wait for more of a segment, for a pause, or for the end of the text."""
        while not self._ready and not self._is_exhausted:
            await self._read_more()
        return bool(self._ready)

    async def is_at_pause(self) -> bool:
        """Whether a pause comes next, going by the text that has arrived."""
        return await self._has_arrived() and isinstance(self._ready[0], Pause)

    def take_pause(self) -> Pause | None:
        """Take the next item if it is a pause. `has_more` must have been true."""
        pause = self._ready[0]
        if not isinstance(pause, Pause):
            return None
        self._ready.popleft()
        return pause

    @property
    def voice(self) -> str | None:
        """The voice that a tag names for the next segment, if no pause comes first."""
        part = self._ready[0]
        return part.voice if isinstance(part, Reading) else None

    async def take(self) -> Reading:
        """Take all of the open segment that has arrived, and its end if that has too."""
        whole = Reading()
        while whole.end is None and await self._has_arrived():
            part = self._ready.popleft()
            assert isinstance(part, Reading)
            whole.ids += part.ids
            whole.words += part.words
            whole.text += part.text
            whole.end = part.end
        return whole

    async def _has_arrived(self) -> bool:
        while not self._ready and self._source.has_news and not self._is_exhausted:
            await self._read_more()
        return bool(self._ready)

    async def _read_more(self) -> None:
        may_flush = self._flush_after is not None and self.stream.is_at_clause_end
        more = await self._source.take(self._flush_after if may_flush else None)
        self._is_exhausted = more.is_last
        if self._flush_after is not None and not self._source.has_news:
            self._keep_listener_supplied()
        loop = asyncio.get_running_loop()
        ahead = more.text + self._source.pending if self._looks_ahead else ""
        self._looks_ahead = False
        parts = await loop.run_in_executor(self._threads, self._convert, more, ahead)
        self._ready += parts
        for part in parts:
            is_open = isinstance(part, Reading) and part.end is None
            self._open_since = (self._open_since or time.monotonic()) if is_open else None

    def _keep_listener_supplied(self) -> None:
        now = time.monotonic()
        if self._listener.deadline - now < _LOW_AUDIO_SECONDS:
            is_slow = now - (self._open_since or now) > _SLOW_SENTENCE_SECONDS
            self.stream.end_early(at_clause=is_slow)

    def _convert(self, more: Slice, ahead: str) -> list[Reading | Pause]:
        self.voices_ahead += named_voices(ahead)
        events = self.stream.push(more.text)
        if more.is_flushed:
            events += self.stream.flush(is_last=more.is_last)
        self._progress.record_text(len(more.text), events)
        if self._words:
            self._words.add_input(more.text)
        return [self._tokenise(event) for event in events]

    def _tokenise(self, event: TextEvent) -> Reading | Pause:
        if isinstance(event, Pause):
            return event
        if isinstance(event, SegmentEnd):
            words = self._words.end_segment() if self._words else []
            return Reading(self._tokens.end(), words, event)
        words = self._words.push(event) if self._words else []
        ids = self._tokens.push(event.text, is_word_end=event.is_word_end)
        return Reading(ids, words, text=event.text, voice=event.voice)
