"""Gives one segment's words their times, as its text and its speech tokens come."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from cosyvoice_vllm.engine.words.timelines import AttentionPath, estimate_times
from cosyvoice_vllm.lm.backend import LmRequest, Probe
from cosyvoice_vllm.text.words import WrittenWord


@dataclass(frozen=True)
class Head:
    """An attention head that follows the text."""

    index: int  # counted through all layers
    lag: float  # speech tokens from its look at a word to that word's sound


class TimedWord(NamedTuple):
    word: WrittenWord
    start: float  # in speech tokens of the segment
    end: float
    is_estimate: bool


class WordClock:
    def __init__(self, head: Head | None) -> None:
        """Without a head, all times are estimates."""
        self._head, self._path = head, AttentionPath(head.lag if head else 0)
        self._peaks: list[list[int]] = []  # one for each token of the LM's
        self._waiting: list[WrittenWord] = []
        self._latest: tuple[float, float] | None = None  # the last word's end, as a place and time
        self._num_tokens = 0
        self.is_complete = False

    def add_text(self, sizes: Sequence[int], words: Sequence[WrittenWord]) -> None:
        """`sizes` are the bytes of the new text tokens."""
        self._path.add_text(sizes)
        self._waiting += words

    def with_probe(self, request: LmRequest, text_positions: Sequence[int]) -> LmRequest:
        if self._head is None or not text_positions:
            return request
        probe = Probe((self._head.index,), tuple(text_positions), self._peaks)
        return replace(request, probe=probe)

    def add_tokens(self, indices: Sequence[int]) -> None:
        """These of the LM's tokens are the next to be heard."""
        self._num_tokens += len(indices)
        if self._head is not None:
            self._path.add_peaks(self._peaks[index][0] for index in indices)

    def take(self, until: float) -> list[TimedWord]:
        """The next words that begin before the time `until`, as far as their ends are known."""
        if not self._waiting or (self._latest and self._latest[1] >= until):
            return []
        places = [place for word in self._waiting for place in (word.spoken_start, word.spoken_end)]
        if is_estimate := self._head is None or not self._path.is_trustworthy:
            length = places[-1] if self.is_complete else None
            times = estimate_times(places, self._latest, length, self._num_tokens)
        else:
            times = self._path.times(places, self.is_complete)
        timed = []
        for word, start, end in zip(self._waiting, times[::2], times[1::2], strict=False):
            if (start := max(start, self._latest[1] if self._latest else 0)) >= until:
                break
            timed.append(TimedWord(word, start, max(start, end), is_estimate))
            self._latest = word.spoken_end, timed[-1].end
        del self._waiting[: len(timed)]
        return timed
