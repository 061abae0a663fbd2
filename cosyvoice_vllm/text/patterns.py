"""Patterns of the `regex` library that keep the GIL while they match.

By default `regex` gives the GIL up for every match. Beside a busy thread, getting it back takes
5 ms each time, and a sentence needs about a hundred matches of a microsecond each.
"""

import re
from collections.abc import Iterable, Iterator

import regex

Match = regex.Match[str]


def any_of(literals: Iterable[str]) -> str:
    """The source of a pattern for these strings, in which the longest one wins."""
    return "|".join(map(re.escape, sorted(literals, key=len, reverse=True)))


class Pattern:
    def __init__(self, pattern: str, flags: int = 0) -> None:
        self.source = pattern
        self._compiled = regex.compile(pattern, flags)

    def match(self, text: str, start: int = 0, *, partial: bool = False) -> Match | None:
        return self._compiled.match(text, start, partial=partial, concurrent=False)

    def at_start(self, other: Match) -> bool:
        """Whether this matches where `other` starts. A lookbehind sees the text before `other`."""
        return self.match(other.string, other.start()) is not None

    def at_end(self, other: Match) -> bool:
        """Whether this matches the text that follows `other`."""
        return self.match(other.string, other.end()) is not None

    def search(self, text: str, start: int = 0) -> Match | None:
        return self._compiled.search(text, start, concurrent=False)

    def finditer(self, text: str, start: int = 0) -> Iterator[Match]:
        return self._compiled.finditer(text, start, concurrent=False)

    def findall(self, text: str) -> list[str]:
        return self._compiled.findall(text, concurrent=False)

    def split(self, text: str) -> list[str]:
        return self._compiled.split(text, concurrent=False)

    def sub(self, replacement: str, text: str) -> str:
        return self._compiled.sub(replacement, text, concurrent=False)
