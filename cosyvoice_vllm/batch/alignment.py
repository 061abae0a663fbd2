"""Carries times and offsets between two spellings of the same speech, such as `5` and `five`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import accumulate

from cosyvoice_vllm.core.events import Word

_PIECES = re.compile(r"[A-Za-z]+|\d+|.", re.DOTALL)


def retimed(written: Sequence[Word], spoken: Sequence[Word]) -> tuple[Word, ...]:
    """The written words at the times of the spoken ones.

    Several that are spelled otherwise share their stretch evenly, and are marked as estimates.
    """
    words = []
    end = spoken[0].sample_start if spoken else 0
    matcher = SequenceMatcher(None, _letters(written), _letters(spoken), autojunk=False)
    for kind, first, last, spoken_first, spoken_last in matcher.get_opcodes():
        ours = written[first:last]
        theirs = spoken[spoken_first:spoken_last]
        start = theirs[0].sample_start if theirs else end
        end = theirs[-1].sample_end if theirs else end
        for index, word in enumerate(ours):
            if kind == "equal":
                times = theirs[index].sample_start, theirs[index].sample_end
                is_estimate = theirs[index].is_estimate
            else:
                share = (end - start) / len(ours)
                times = start + round(index * share), start + round((index + 1) * share)
                is_estimate = len(ours) > 1 or all(other.is_estimate for other in theirs)
            words.append(
                replace(word, sample_start=times[0], sample_end=times[1], is_estimate=is_estimate)
            )
    return tuple(words)


def offset_map(old: str, new: str) -> Callable[[int, int], tuple[int, int]]:
    """Maps a span of `old` to the span of `new` that stands in its place."""
    old_pieces = _PIECES.findall(old)
    new_pieces = _PIECES.findall(new)
    old_at = [0, *accumulate(map(len, old_pieces))]
    new_at = [0, *accumulate(map(len, new_pieces))]
    blocks = [
        (kind == "equal", old_at[first], old_at[last], new_at[new_first], new_at[new_last])
        for kind, first, last, new_first, new_last in SequenceMatcher(
            None, old_pieces, new_pieces
        ).get_opcodes()
    ]

    def moved(start: int, end: int) -> tuple[int, int]:
        new_start = 0
        new_end = len(new)
        for is_equal, first, last, new_first, new_last in blocks:
            if first <= start < last:
                new_start = new_first + (start - first if is_equal else 0)
            if first < end <= last:
                new_end = new_last - (last - end if is_equal else 0)
        return new_start, new_end

    return moved


def _letters(words: Sequence[Word]) -> list[str]:
    return [re.sub(r"\W", "", word.text).casefold() for word in words]
