"""Compares what the model was given with what a recogniser heard, by sound.

The recogniser errs too, mostly by writing words that sound like the right ones. So the words are
aligned first, and each stretch that differs is then judged as one string of sounds.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate

from rapidfuzz.distance import Levenshtein

from cosyvoice_vllm.proofreading.sounds import (
    Word,
    as_spoken,
    number_words,
    numbers_as_in,
    words_of,
)
from cosyvoice_vllm.text.spanned import Span
from cosyvoice_vllm.text.tags import TAG_PATTERN

_TOLERANCE = 0.4  # the share of a stretch's sounds that may differ
_NAME_TOLERANCE = 0.6  # added to that for a name, whose spelling says little about its sound
# Unstressed words, which a recogniser drops or supplies by itself.
_WEAK_WORDS = frozenset(["a", "an", "the", "and", "of", "to", "的", "了", "啊", "呀", "儿", "兒"])
# How a recogniser writes the laughs and sighs that tags ask for.
_NOISES = re.compile(
    r"[\[(*（][^\])*）]{1,30}[\])*）]|\b(?:[ah]{2,}|he(?:he)+|[hum]{2,})\b|[哈嘿呵嗯唉]", re.I
)


@dataclass(frozen=True)
class Difference:
    """One stretch that was not heard as it was given. The spans are in `Comparison`'s texts."""

    kind: str  # missing, added, repeated or changed
    said: Span
    heard: Span
    num_words: int


@dataclass(frozen=True)
class Comparison:
    """A text and a transcript, both with their numbers in words, and how they differ."""

    said: str
    heard: str
    differences: tuple[Difference, ...]

    @property
    def num_wrong_words(self) -> int:
        return sum(difference.num_words for difference in self.differences)

    def describe(self) -> str:
        """The differences on one line, such as `missing "to the rain"; added "well"`."""
        phrases = []
        for difference in self.differences:
            said = self.said[slice(*difference.said)]
            heard = self.heard[slice(*difference.heard)]
            if said and heard:
                phrases.append(f'"{said}" heard as "{heard}"')
            else:
                phrases.append(f'{difference.kind} "{said or heard}"')
        return "; ".join(phrases)


def compare(text: str, transcript: str, language: str) -> Comparison:
    """Find the words of `text` that `transcript` lacks, adds, repeats or changes."""
    return _compare(as_spoken(text, language), _without_noises(transcript, text), language)


def find_doubtful(texts: Sequence[str], transcript: str, language: str) -> list[bool]:
    """For texts that were heard in a row, say whether a difference lies in or next to each."""
    spoken = [as_spoken(text, language) for text in texts]
    transcript = _without_noises(transcript, " ".join(texts))
    comparison = _compare(" ".join(spoken), transcript, language)
    words = words_of(comparison.said, language)
    ends = list(accumulate(len(text) + 1 for text in spoken))
    doubtful = [False] * len(texts)
    for difference in comparison.differences:
        # Words that were added between two texts may be either one's.
        start, end = difference.said
        start = max((word.start for word in words if word.end <= start), default=0)
        end = min((word.end for word in words if word.start >= end), default=ends[-1])
        for index, text in enumerate(spoken):
            doubtful[index] |= start < ends[index] and end > ends[index] - len(text) - 1
    return doubtful


def _without_noises(transcript: str, text: str) -> str:
    if not re.search(TAG_PATTERN, text):
        return transcript
    return _NOISES.sub(lambda noise: noise[0] if noise[0] in text.split() else " ", transcript)


def _compare(said: str, transcript: str, language: str) -> Comparison:
    heard = as_spoken(numbers_as_in(transcript, said, language), language)
    differences = _differences(words_of(said, language), words_of(heard, language), language)
    return Comparison(said, heard, tuple(differences))


def _differences(said: list[Word], heard: list[Word], language: str) -> Iterator[Difference]:
    said_sounds = [word.sound for word in said]
    heard_sounds = [word.sound for word in heard]
    matcher = SequenceMatcher(None, said_sounds, heard_sounds, autojunk=False)
    for tag, said_start, said_end, heard_start, heard_end in matcher.get_opcodes():
        expected = said[said_start:said_end]
        found = heard[heard_start:heard_end]
        if tag == "equal":
            continue
        if tag == "insert" and _is_repeat(heard_sounds, heard_start, heard_end):
            kind = "repeated"
        elif heard and _sound_alike(expected, found, language):
            continue
        else:
            kind = {"insert": "added", "delete": "missing", "replace": "changed"}[tag]
        yield Difference(
            kind,
            _span(said, said_start, said_end),
            _span(heard, heard_start, heard_end),
            max(len(expected), len(found)),
        )


def _is_repeat(sounds: list[str], start: int, end: int) -> bool:
    size = end - start
    return sounds[start:end] in (sounds[max(0, start - size) : start], sounds[end : end + size])


def _sound_alike(expected: list[Word], found: list[Word], language: str) -> bool:
    if not (expected and found):
        words = expected or found
        return len(words) == 1 and words[0].text.lower() in _WEAK_WORDS
    if "".join(word.letters for word in expected) == "".join(word.letters for word in found):
        return True
    if len(expected) == len(found) and all(
        one.readings & other.readings for one, other in zip(expected, found, strict=True)
    ):
        return True
    if all(word.text.lower() in number_words(language) for word in expected + found):
        return False  # fifteen is not fifty
    if re.fullmatch("[IVXL]{2,7}", found[0].text) and len(found) == 1 and len(expected) <= 3:
        return True  # a recogniser writes Henry VIII and Chapter IV
    if abs(_syllables(expected) - _syllables(found)) > 1:
        return False
    if language == "yue" and any(word.is_han for word in expected + found):
        return len(expected) <= 4  # pinyin is not their sound, so only the length can be compared
    given = "".join(word.sound for word in expected)
    heard = "".join(word.sound for word in found)
    names = [word for word in expected if word.text[0].isupper() and len(word.letters) > 3]
    allowed = _TOLERANCE * max(len(given), len(heard))
    allowed += _NAME_TOLERANCE * sum(len(name.sound) for name in names)
    return Levenshtein.distance(given, heard) <= max(1, allowed)


def _syllables(words: list[Word]) -> int:
    return sum(word.num_syllables for word in words)


def _span(words: list[Word], start: int, end: int) -> Span:
    """Where these words lie in their text or, if there are none, where they would."""
    if start < end:
        return words[start].start, words[end - 1].end
    position = words[start - 1].end if start else 0
    return position, position
