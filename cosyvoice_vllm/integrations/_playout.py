"""When a listener hears each word of a turn."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator

from cosyvoice_vllm.core.events import Word
from cosyvoice_vllm.core.playback import Playback


class Playout(Playback):
    """Follows a player that plays each chunk as soon as it can. Times are in seconds.

    Both frameworks release words by the clock. After a gap in the audio, such as an LLM's pause,
    they would run ahead of the sound by its length unless the words' times include it.
    """

    def __init__(self, sample_rate: int, free_at: float = 0.0) -> None:
        """`free_at` is when the player will have finished the turn before."""
        super().__init__(runs_dry_at=free_at)
        self.num_samples = 0
        self._sample_rate = sample_rate
        self._chunk_samples: list[int] = []  # where each chunk starts
        self._chunk_times: list[float] = []
        self._words: deque[Word] = deque()

    @property
    def free_at(self) -> float:
        """When the player will have finished the audio so far."""
        return self.runs_dry_at or 0.0

    def add_audio(self, sample_end: int, now: float) -> None:
        self._chunk_samples.append(self.num_samples)
        seconds = (sample_end - self.num_samples) / self._sample_rate
        self._chunk_times.append(self.play(now, seconds))
        self.num_samples = sample_end

    def add_words(self, words: Iterable[Word]) -> None:
        self._words.extend(words)

    def take_words(self) -> Iterator[tuple[Word, float, float]]:
        """The words whose audio has begun to arrive, each with its start and its end."""
        while self._words and self._words[0].sample_start < self.num_samples:
            word = self._words.popleft()
            start = self._time_of(word.sample_start)
            yield word, start, start + (word.sample_end - word.sample_start) / self._sample_rate

    def _time_of(self, sample: int) -> float:
        index = bisect_right(self._chunk_samples, sample) - 1
        return self._chunk_times[index] + (sample - self._chunk_samples[index]) / self._sample_rate
