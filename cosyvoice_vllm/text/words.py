"""Finds the caller's own words, and the part of a segment's text that says each."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import regex

from cosyvoice_vllm.text.asides import MAX_THOUGHT_LENGTH
from cosyvoice_vllm.text.characters import UNSPACED, WIDE_PUNCTUATION, spoken_length
from cosyvoice_vllm.text.events import Words
from cosyvoice_vllm.text.patterns import Pattern

_KEPT_CHARACTERS = MAX_THOUGHT_LENGTH + 8192  # of the input: far more than the stages hold back
_OPENERS = r"\p{Ps}\p{Pi}"
_WRITTEN_WORD = Pattern(
    rf"[{_OPENERS}]*(?:[{UNSPACED}][[\p{{P}}\p{{M}}]--[{_OPENERS}]]*|[^\s{UNSPACED}]+)", regex.V1
)
_STANDS_APART = Pattern(f"[{UNSPACED}{WIDE_PUNCTUATION}]")
_SPEAKABLE = Pattern(r"[\p{L}\p{N}\p{S}%&@#/§‰*-]")


class WrittenWord(NamedTuple):
    text: str
    start: int  # in code points of the input
    end: int
    # In UTF-8 bytes of the segment's text, with the space before it and without punctuation after.
    spoken_start: float
    spoken_end: float


@dataclass
class _Stretch:
    """Input that is spoken as one: a word with its punctuation, or all that a rule rewrote."""

    start: int
    end: int
    spoken_start: int
    spoken_end: int = 0  # until it has a letter
    text: str = ""


class WordFinder:
    """Finds one stream's written words, given its input and then the events made of it."""

    def __init__(self) -> None:
        self._input = ""
        self._input_start = 0
        self._stretch: _Stretch | None = None
        self._num_bytes = self._previous_end = 0
        self._previous = ""  # spoken character

    def add_input(self, text: str) -> None:
        self._input_start += max(0, len(self._input) - _KEPT_CHARACTERS)
        self._input = self._input[-_KEPT_CHARACTERS:] + text

    def push(self, event: Words) -> list[WrittenWord]:
        """The words that are now known to be whole."""
        words: list[WrittenWord] = []
        for character, (start, end) in zip(event.text, event.spans, strict=True):
            size = len(unicodedata.normalize("NFC", self._previous + character).encode())
            size -= len(unicodedata.normalize("NFC", self._previous).encode())
            if end > max(start := max(start, self._previous_end), self._input_start):
                if self._stretch and not self._continues(self._stretch, character, start):
                    words += self._close()
                self._extend(character, max(start, self._input_start), end, size)
            self._num_bytes += size
            self._previous = character
        return words

    def end_segment(self) -> list[WrittenWord]:
        words = self._close()
        self._num_bytes = 0
        self._previous = ""
        return words

    def _continues(self, stretch: _Stretch, character: str, start: int) -> bool:
        if start < stretch.end:
            return True
        around = self._written(stretch.end - 1, start + 1)
        if any(map(str.isspace, around)):
            return False
        is_next = start == stretch.end  # or markup lies between
        if not stretch.spoken_end:
            return is_next
        if not character.isalnum():
            return is_next and unicodedata.category(character) not in ("Ps", "Pi")
        if _STANDS_APART.search(self._previous + character):
            return False
        return is_next or self._previous != " "

    def _extend(self, character: str, start: int, end: int, size: int) -> None:
        spoken_start = self._num_bytes - (self._previous == " ")
        stretch = self._stretch = self._stretch or _Stretch(start, start, spoken_start)
        if end > stretch.end:
            stretch.text += self._written(stretch.end, end)
            stretch.end = end
        if character.isalnum():
            stretch.spoken_end = self._num_bytes + size

    def _written(self, start: int, end: int) -> str:
        return self._input[max(0, start - self._input_start) : max(0, end - self._input_start)]

    def _close(self) -> list[WrittenWord]:
        stretch, self._stretch = self._stretch, None
        if stretch is None or not stretch.spoken_end:
            return []
        self._previous_end = stretch.end
        return list(_split(stretch))


def _split(stretch: _Stretch) -> Iterator[WrittenWord]:
    """Where a rule rewrote several words as one, such as a date, each gets its share."""
    parts = [part for part in _WRITTEN_WORD.finditer(stretch.text) if _SPEAKABLE.search(part[0])]
    weights = [spoken_length(part[0]) for part in parts]
    at = float(stretch.spoken_start)
    for part, weight in zip(parts, weights, strict=True):
        share = (stretch.spoken_end - stretch.spoken_start) * weight / sum(weights)
        start, end = (stretch.start + offset for offset in part.span())
        yield WrittenWord(part[0], start, end, at, at + share)
        at += share
