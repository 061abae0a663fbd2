"""Tells prose that was broken into lines of one width from a text on each line."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise

_ENDING = re.compile(r"""[.!?…:。！？：।][)\]"'”’»」』）_*]*\s*$|[”」』]\s*$""")
_PUNCTUATION = re.compile("[.,!?。，、！？]")
_WIDTHS = range(30, 133)  # at which people and programs wrap
_FULL = 0.75  # of that width


def columns(line: str) -> int:
    """Return a line's width in a terminal, where a Chinese character takes two columns."""
    if line.isascii():
        return len(line)
    return sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in line)


def ends_sentence(line: str) -> bool:
    return _ENDING.search(line.rstrip()[-12:]) is not None


def full_width(lines: Sequence[str]) -> float:
    """Return the width from which a line counts as reaching the margin."""
    widths = sorted(columns(line.rstrip()) for line in lines if line.strip())
    return _FULL * widths[len(widths) * 9 // 10] if widths else 0


def looks_wrapped(lines: Sequence[str]) -> bool:
    """Whether many lines that reach the margin stop in the middle of a sentence."""
    width = full_width(lines)
    if round(width / _FULL) not in _WIDTHS or not any(map(ends_sentence, lines)):
        return False
    full = [
        (line, below.strip())
        for line, below in pairwise(lines)
        if below.strip() and columns(line.rstrip()) >= width
    ]
    num_cut = sum(
        not ends_sentence(line) and not below[0].isupper() and bool(_PUNCTUATION.search(below))
        for line, below in full
    )
    return num_cut > len(full) / 5
