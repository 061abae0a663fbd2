"""What the English and Chinese reading rules share."""

import re
from collections.abc import Iterable, Mapping
from functools import partial

from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Replacement

# Applied in order to one clause. A rule that spells a number hides it from the later ones.
Rules = list[tuple[Pattern, Replacement]]

# Not inside a longer number, code or date.
ALONE = r"(?<!\d|\d[.,:/-])"
ENDS = r"(?!\d|[.,:/-]\d)"
DASH = r" ?[-–—~〜] ?"
YEAR = r"(?:1\d|20)\d\d"
MONTH_NUMBER = r"(?:1[0-2]|0?[1-9])"
DAY = r"(?:3[01]|[12]\d|0?[1-9])"
# Four digits at a time, so that a segment can end inside the run and still have its own span.
LONG_DIGITS = r"(?:\G(?<=\d)|(?<![\d.])(?=\d{16}))\d{1,4}"
# Letters and digits in turn, as in a booking reference or a hash.
MIXED_CODE = r"(?<![A-Za-z\d])(?=[A-Za-z\d]{6})[A-Za-z]*+(?:\d++(?!x\d)[A-Za-z]++){2}[A-Za-z\d]*+"
VULGAR_FRACTION = "[¼½¾⅐-⅞]"
SUPERSCRIPT = "⁻?[⁰¹²³⁴-⁹]+"


def compile_rules(rules: Iterable[tuple[str, Replacement]]) -> Rules:
    return [(Pattern(pattern), replacement) for pattern, replacement in rules]


def symbol_rule(words: Mapping[str, str]) -> tuple[str, Replacement]:
    symbols = sorted(words, key=len, reverse=True)
    return "|".join(map(re.escape, symbols)), lambda match: words[match[0]]


def padded(rules: Iterable[tuple[str, Replacement]]) -> list[tuple[str, Replacement]]:
    """The rules, keeping their words apart from whatever they touch: B12 is "B twelve"."""
    return [(pattern, partial(_pad, replacement)) for pattern, replacement in rules]


def _pad(replacement: Replacement, match: Match) -> str | None:
    text = replacement if isinstance(replacement, str) else replacement(match)
    if not text:
        return text
    before = match.string[match.start() - 1 : match.start()]
    after = match.string[match.end() : match.end() + 1]
    return " " * before.isalnum() + text + " " * after.isalnum()


def is_after(pattern: Pattern, match: Match) -> bool:
    """`pattern` is a lookbehind."""
    return pattern.match(match.string, match.start()) is not None


# What no rule could read is dropped, so that the model never has to guess at it.
UNREAD: tuple[str, Replacement] = (r"[\p{S}\p{No}\\_{}#@§]+", " ")
