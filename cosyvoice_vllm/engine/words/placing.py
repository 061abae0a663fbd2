"""Turns words' times into places in the audio that is sent."""

import math
from collections.abc import Callable

from cosyvoice_vllm.core.events import Word, WordTimes
from cosyvoice_vllm.engine.words.clock import WordClock

_AHEAD_TOKENS = 3  # beyond the audio, so that a word on a chunk's edge is not late


class WordPlacer:
    """For one segment whose first audio is at hand. Samples are at the model's rate."""

    def __init__(
        self,
        clock: WordClock,
        origin: int,
        first_sound: int,
        token_samples: float,
        to_reply_rate: Callable[[float], int],
    ) -> None:
        """`origin` is the sample of its first token, which trimming may have dropped."""
        self._clock, self._to_reply_rate = clock, to_reply_rate
        self._origin, self._token_samples = origin, token_samples
        self._position = to_reply_rate(first_sound)

    def take(self, end: int, is_last: bool) -> WordTimes | None:
        """The new words that begin in the audio up to the sample `end`."""
        until = (end - self._origin) / self._token_samples + _AHEAD_TOKENS
        timed, words = self._clock.take(math.inf if is_last else until), []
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
