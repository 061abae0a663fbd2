"""Finds a file's languages: the one for its bare numbers, and the two of bilingual subtitles."""

import re
from collections import Counter
from collections.abc import Sequence

from cosyvoice_vllm.text.language import detect_language

_SAMPLE_SIZE = 300
_OPENING = re.compile(r"[^.!?。！？]*(?:\.\d[^.!?。！？]*)*")


def main_language(texts: Sequence[str]) -> str | None:
    """Return the language of most of the texts, unless it is English, the fallback anyway."""
    sample = texts[:: 1 + len(texts) // _SAMPLE_SIZE]
    votes = Counter(detect_language(text[:200], "") for text in sample)
    del votes[""]
    return next((language for language, _ in votes.most_common(1) if language != "en"), None)


def language_for(text: str, main: str | None) -> str | None:
    """Return `main` for a text such as "25", which would be read in English if it came alone."""
    if main is None:
        return None
    text = re.sub("<[^<>]*>", "", text)
    opening = _OPENING.findall(text[:200])[0]
    is_open = re.search(r"\d", opening) and detect_language(opening, "") == ""
    return main if is_open and detect_language(text, main) == main else None


def two_languages(screens: Sequence[Sequence[str]]) -> tuple[str, str] | None:
    """Return the upper and the lower language, if at least half of the screens show that pair.

    A screen is the lines of all cues that begin together.
    """
    pairs = Counter(
        (
            detect_language(lines[0], "en", extended=True),
            detect_language(lines[-1], "en", extended=True),
        )
        for lines in screens
        if len(lines) > 1 and all(re.search(r"[^\W\d]", line) for line in (lines[0], lines[-1]))
    )
    for (upper, lower), count in pairs.most_common():
        if upper != lower:
            return (upper, lower) if 2 * count >= len(screens) else None
    return None


def line_languages(lines: Sequence[str], pair: tuple[str, str]) -> list[str]:
    """Return each line's language. Where its words cannot tell, its half of the screen does."""
    return [
        detect_language(line, pair[2 * index >= len(lines)], extended=True)
        for index, line in enumerate(lines)
    ]
