"""Gives one segment's words their times, and their places in the audio that is sent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cosyvoice_vllm.core.events import Word, WordTimes
from cosyvoice_vllm.engine.words.timelines import AttentionPath, estimate_times
from cosyvoice_vllm.scheduler.jobs import Job
from cosyvoice_vllm.text.words import WrittenWord

_AHEAD_TOKENS = 3  # beyond the audio, so that a word on a chunk's edge is not late
_CLOSING_TOKENS = 25  # more than the silence with which a segment ends


@dataclass(frozen=True)
class Head:
    """An attention head that follows the text."""

    index: int  # counted through all layers
    lag: float  # speech tokens from its look at a word to that word's sound


class TimedWord(NamedTuple):
    """A word with its start and end."""

    word: WrittenWord
    start: float  # in speech tokens of the segment
    end: float
    is_estimate: bool


class WordClock:
    """Times a segment's words, as its text and its speech tokens come."""

    def __init__(self, head: Head | None) -> None:
        """Without a head, all times are estimates."""
        self._head = head
        self._path = AttentionPath(head.lag if head else 0)
        self._waiting: list[WrittenWord] = []
        self._latest: tuple[float, float] | None = None  # the last word's end, as a place and time
        self._num_tokens = 0

    def add_text(self, sizes: Sequence[int], words: Sequence[WrittenWord]) -> None:
        """Add text tokens, by their sizes in bytes, and the words that they complete."""
        self._path.add_text(sizes)
        self._waiting += words

    def add_tokens(self, peaks: Sequence[int]) -> None:
        """Add the next speech tokens, each as the text token that the head attended to most."""
        self._num_tokens += len(peaks)
        if self._head is not None:
            self._path.add_peaks(peaks)

    def rewind(self, count: int) -> None:
        """Forget all but the first `count` speech tokens."""
        self._num_tokens = count
        self._path.rewind(count)

    def take(self, until: float, is_complete: bool) -> list[TimedWord]:
        """Take the next words that begin before the time `until`, as far as their ends are known.

        `is_complete` says that the segment has all its speech tokens.
        """
        if not self._waiting or (self._latest and self._latest[1] >= until):
            return []
        places = [place for word in self._waiting for place in (word.spoken_start, word.spoken_end)]
        is_estimate = self._head is None or not self._path.is_trustworthy
        if is_estimate:
            length = places[-1] if is_complete else None
            times = estimate_times(places, self._latest, length, self._num_tokens)
        else:
            times = self._path.times(places, is_complete)
        timed = []
        for word, start, end in zip(self._waiting, times[::2], times[1::2], strict=False):
            start = max(start, self._latest[1] if self._latest else 0)
            if start >= until:
                break
            timed.append(TimedWord(word, start, max(start, end), is_estimate))
            self._latest = word.spoken_end, timed[-1].end
        del self._waiting[: len(timed)]
        return timed


class WordPlacer:
    """Converts a segment's word times to sample positions, once its first audio is at hand.

    Its arguments are in samples at the model's rate, and its results at the reply's.
    """

    def __init__(
        self,
        clock: WordClock,
        job: Job,
        origin: int,
        first_sound: int,
        token_samples: float,
        to_reply_rate: Callable[[float], int],
    ) -> None:
        """`origin` is the sample of its first token, which trimming may have dropped."""
        self._clock = clock
        self._to_reply_rate = to_reply_rate
        self._job = job
        self._origin = origin
        self._token_samples = token_samples
        self._position = to_reply_rate(first_sound)
        self._held: list[TimedWord] = []

    def take(self, end: int, is_last: bool) -> WordTimes | None:
        """Take the new words that begin in the audio up to the sample `end`.

        The audio may stop short of its tokens' length, above all where a pause replaces its last
        silence. So a word that ends among the last tokens waits for the audio that reaches it.
        """
        until = (end - self._origin) / self._token_samples + _AHEAD_TOKENS
        timed = self._held + self._clock.take(math.inf if is_last else until, self._job.is_complete)
        closing = self._sample(self._job.num_tokens - _CLOSING_TOKENS)
        sure = math.inf if is_last else max(self._to_reply_rate(end), closing)
        num_sure = sum(self._sample(word.end) <= sure for word in timed)
        self._held = timed[num_sure:]
        del timed[num_sure:]
        words = []
        for index, (word, first, last, is_estimate) in enumerate(timed):
            start = max(self._sample(first), self._position)
            self._position = max(self._sample(last), start + 1)
            if is_last:  # each of the others keeps a sample at least
                num_after = len(timed) - 1 - index
                self._position = min(self._position, self._to_reply_rate(end) - num_after)
            words.append(
                Word(
                    text=word.text,
                    text_start=word.start,
                    text_end=word.end,
                    sample_start=max(0, min(start, self._position - 1)),
                    sample_end=max(0, self._position),
                    is_estimate=is_estimate,
                )
            )
        return WordTimes(words=tuple(words)) if words else None

    def _sample(self, time: float) -> int:
        return self._to_reply_rate(self._origin + time * self._token_samples)
