"""When each place in a segment's text is spoken.

Places are UTF-8 bytes of the text, and times are speech tokens. Both count from its start.
"""

from bisect import bisect_right
from collections.abc import Iterable, Sequence

import numpy as np

_LEAST_AGREEMENT = 0.7
_JUDGED_FROM = 15  # speech tokens
_SETTLING_TOKENS = 3  # that must look at a place or past it, before its time is believed
_TOKENS_PER_BYTE = 1.7  # 15 Latin letters a second, or 5 Chinese characters
_SILENT_TOKENS = 5  # before a segment's first sound, and after its last


class AttentionPath:
    """The way of one attention head through the text, as speech is generated.

    A head that follows the text looks ever further on. So the path is the longest subsequence of
    its attention peaks that never goes back, and other peaks are left out.
    """

    def __init__(self, lag: float = 0.0) -> None:
        """The sound comes `lag` tokens after the head's look."""
        self._lag = lag
        self._places = [0]  # where each text token begins, and where the last one ends
        self._peaks: list[int] = []
        self._before: list[int] = []  # for each peak, the one before it on its best path
        self._lowest: list[int] = []  # for each length of path, the lowest peak that ends one
        self._last: list[int] = []  # and when that was
        self._arrivals: tuple[list[int], list[int]] | None = None

    @property
    def agreement(self) -> float:
        """The share of the peaks that lie on the path."""
        return len(self._last) / max(1, len(self._peaks))

    @property
    def coverage(self) -> float:
        """The share of the text's tokens that the path visits."""
        return len(self._first_visits()[0]) / max(1, len(self._places) - 1)

    @property
    def is_trustworthy(self) -> bool:
        """Whether enough of the peaks lie on the path to time words by it."""
        return len(self._peaks) < _JUDGED_FROM or self.agreement >= _LEAST_AGREEMENT

    def add_text(self, sizes: Iterable[int]) -> None:
        """Add text tokens, by their sizes in bytes."""
        for size in sizes:
            self._places.append(self._places[-1] + size)

    def add_peaks(self, peaks: Iterable[int]) -> None:
        """Add speech tokens, each as the text token that the head attended to most."""
        for peak in peaks:
            length = bisect_right(self._lowest, peak)
            self._before.append(self._last[length - 1] if length else -1)
            self._lowest[length : length + 1] = [peak]
            self._last[length : length + 1] = [len(self._peaks)]
            self._peaks.append(peak)
        self._arrivals = None

    def rewind(self, count: int) -> None:
        """Forget all but the first `count` peaks."""
        kept = self._peaks[:count]
        for steps in (self._peaks, self._before, self._lowest, self._last):
            steps.clear()
        self.add_peaks(kept)

    def times(self, places: Sequence[float], is_complete: bool) -> list[float]:
        """The times of the ascending `places`, as far as the speech so far tells them."""
        visited, times = self._first_visits()
        if is_complete:
            visited = [*visited, self._places[-1]]
            times = [*times, len(self._peaks)]
        elif len(self._lowest) < _SETTLING_TOKENS:
            return []
        else:
            places = places[: bisect_right(places, self._places[self._lowest[-_SETTLING_TOKENS]])]
        return (np.interp(places, visited, times) + self._lag).tolist()

    def _first_visits(self) -> tuple[list[int], list[int]]:
        """The places on the path, and when it reaches each."""
        if self._arrivals is None:
            first = {}
            time = self._last[-1] if self._last else -1
            while time >= 0:
                first[self._places[self._peaks[time]]] = time
                time = self._before[time]
            self._arrivals = list(first)[::-1], list(first.values())[::-1]
        return self._arrivals


def estimate_times(
    places: Sequence[float],
    known: tuple[float, float] | None,
    end: float | None,
    num_tokens: int,
) -> list[float]:
    """Estimate times by the share of the letters, after the place and time that are `known`.

    `end` is the text's length, once all its speech is made. Until then a usual pace stands in.
    """
    place, time = known or (0, min(_SILENT_TOKENS, num_tokens / 4))
    if end is None:
        times = (time + (own - place) * _TOKENS_PER_BYTE for own in places)
        return [own for own in times if own <= num_tokens]
    last = max(num_tokens - _SILENT_TOKENS, (time + num_tokens) / 2)
    return np.interp(places, [place, max(end, place + 1)], [time, last]).tolist()
