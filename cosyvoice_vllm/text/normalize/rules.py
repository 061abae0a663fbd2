"""What the reading rules of all languages share: their form, patterns, and first and last rules."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial

from cosyvoice_vllm.text.normalize.units import UNIT
from cosyvoice_vllm.text.omissions import Omit
from cosyvoice_vllm.text.patterns import Match, Pattern, any_of
from cosyvoice_vllm.text.spanned import Replacement

# Applied in order to one clause. A rule that spells a number hides it from the later ones.
Rules = list[tuple[Pattern, Replacement]]
# Rules as they are written, before `compile_rules`.
RuleList = list[tuple[str, Replacement]]

# Not inside a longer number, code or date.
ALONE = r"(?<!\d|\d[.,:/-])"
ENDS = r"(?!\d|[.,:/-]\d)"
DASH = r" ?[-–—~〜] ?"
YEAR = r"(?:1\d|20)\d\d"
MONTH_NUMBER = r"(?:1[0-2]|0?[1-9])"
DAY = r"(?:3[01]|[12]\d|0?[1-9])"
# Four digits at a time, so that a segment can end inside the run and still have its own span.
_LONG_DIGITS = r"(?:\G(?<=\d)|(?<![\d.])(?=\d{16}))\d{1,4}"
# Letters and digits in turn, as in a booking reference or a hash.
MIXED_CODE = r"(?<![A-Za-z\d])(?=[A-Za-z\d]{6})[A-Za-z]*+(?:\d++(?!x\d)[A-Za-z]++){2}[A-Za-z\d]*+"
VULGAR_FRACTION = "[¼½¾⅐-⅞]"
SUPERSCRIPT = "⁻?[⁰¹²³⁴-⁹ⁿ]+"
GREEK_LETTER = r"(?<!\p{Greek})[Α-ΡΣ-Ωα-ω](?!\p{Greek})"
# Stands between a number and a variable in a formula, so that 2m is not taken for a length.
JUXTAPOSED = "\u2062"
# Stands for the ! of a formula, which ends no sentence.
FACTORIAL = "❗"
# The spaces of 40 000, but not of a telephone number, or of "3 100-watt bulbs".
THOUSANDS_SPACE = (
    r"(?<=(?<![\w.,:/+#]|\d |(?<!\d \d\d)\d-)[1-9]\d{0,2}(?: \d{3})*) "
    r"(?=\d{3}(?: \d{3})*+(?!\d|[ :/]\d|-[a-z]))"
)

# Web addresses, e-mail addresses and file names.
_ENDINGS = (
    "com|org|net|edu|gov|io|ai|dev|app|co|cn|uk|de|fr|jp|kr|ca|au|eu|info|tv|ly|xyz"
    "|py|js|ts|json|yaml|yml|toml|txt|md|pdf|csv|html|css|xml|exe|zip|png|jpg|docx|xlsx|wav|sh|log"
)
DOTTED_NAME = rf"(?<=[A-Za-z\d])\.(?:{_ENDINGS})(?![A-Za-z\d])"
_PATH = r"(?:[A-Za-z\d/?=&%#~+_.:@-]*[A-Za-z\d/])?"
_ADDRESS = (
    r"(?<![A-Za-z\d_.+-]|&(?<![A-Za-z\d]\.[a-z]{2,4}&))(?:"
    rf"[A-Za-z\d_.+&-]+@[A-Za-z\d-]+(?:\.[A-Za-z\d-]+)+(?:/{_PATH})?"
    rf"|(?:(?:https?|ftp)://|file:///|www\.)[A-Za-z\d]{_PATH}"
    rf"|[A-Za-z\d][A-Za-z\d_.-]*{DOTTED_NAME}(?:[/:?](?=[A-Za-z\d]){_PATH})?"
    r")"
)
# An address's query and anchor, which nobody says aloud.
_QUERY = rf"[?#](?<=(?:://|www\.|{DOTTED_NAME})[A-Za-z\d/=&%~+_.:@-]*[?#])(?=\S){_PATH}(?<![?#])"


def compile_rules(rules: Iterable[tuple[str, Replacement]]) -> Rules:
    return [(Pattern(pattern), replacement) for pattern, replacement in rules]


def symbol_rule(words: Mapping[str, str]) -> tuple[str, Replacement]:
    return any_of(words), lambda match: words[match[0]]


def piecewise(marks: Mapping[str, str], digits: Callable[[str], str]) -> RuleList:
    """The rules for what is read piece by piece: addresses, and digits too many for a quantity.

    `marks` and `digits` give a language's words for the pieces. An address loses its scheme.
    """

    def address(match: Match) -> str:
        written = re.sub(r"^[a-z]+:/+", "", match[0]).rstrip("/")
        return " ".join(
            digits(part) if part.isdigit() else "W W W" if part == "www" else marks.get(part, part)
            for part in re.findall(r"[A-Za-z]+|\d+|[.@/_:+&-]", written)
        )

    return [
        (_QUERY, Omit("address's query", is_words=True)),
        (_ADDRESS, address),
        (_LONG_DIGITS, lambda match: digits(match[0])),
    ]


def padded(rules: Iterable[tuple[str, Replacement]]) -> RuleList:
    """The rules, keeping their words apart from whatever they touch: B12 is "B twelve"."""
    return [(pattern, partial(_pad, replacement)) for pattern, replacement in rules]


def _pad(replacement: Replacement, match: Match) -> str | None:
    text = replacement if isinstance(replacement, str) else replacement(match)
    if not text:
        return text
    before = match.string[match.start() - 1 : match.start()]
    after = match.string[match.end() : match.end() + 1]
    if text == ",":  # between thousands
        return text
    space_before, space_after = before.isalnum() or before == ")", after.isalnum() or after == "("
    return " " * space_before + text + " " * space_after


# <3 is a heart, unless the words on either side make it a comparison.
_AFTER_COMPARED = (
    r"(?<=\d|(?:(?<![\w'’])(?![IuU] )[A-Za-z]|[(=于为是值]"
    r"|\b(?i:(?<!\b(?:here|there) it )is|(?<!\b(?:you|we) )are|was|were|be|if|of|or"
    r"|(?<!(?:hugs|love) )and|aged?|pH|value|score)) ?)"
)
_BEFORE_COUNTED = (
    rf"(?=[\d%]|[.,]\d| ?{UNIT}| ?[个岁天年次倍分秒小米]| (?:million|billion|people|feet)\b"
    r"| (?!(?:thanks|hugs|kisses|always|yours|this|friends|guys|folks|looks|sounds|its|was)\b)"
    r"[a-z]{2,}s\b)"
)
_HEART = rf"(?!{_AFTER_COMPARED})</?3+(?: ?</?3+)*(?!{_BEFORE_COUNTED})"
# Marks that show only in a whole word or clause: a heart, and what is left of a citation.
UNSPOKEN: tuple[str, Replacement] = (
    rf"{_HEART}|(?:file)?cite(?:turn\d+[a-z]+\d+)+|:contentReference ?\{{index=\d+\}}",
    lambda match: Omit("smiley" if match[0][0] == "<" else "note mark", " "),
)
_STANDS_FOR_WORD = Pattern(r"[\p{N}\p{Han}]")
# What no rule could read is dropped, so that the model never has to guess at it.
UNREAD: tuple[str, Replacement] = (
    rf"[\p{{S}}\p{{No}}\\_{{}}#@§{JUXTAPOSED}]+",
    lambda match: Omit("symbol", " ", is_words=bool(_STANDS_FOR_WORD.search(match[0]))),
)
