"""What the English and Chinese reading rules share."""

from collections.abc import Iterable, Mapping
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
LONG_DIGITS = r"(?:\G(?<=\d)|(?<![\d.])(?=\d{16}))\d{1,4}"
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


def compile_rules(rules: Iterable[tuple[str, Replacement]]) -> Rules:
    return [(Pattern(pattern), replacement) for pattern, replacement in rules]


def symbol_rule(words: Mapping[str, str]) -> tuple[str, Replacement]:
    return any_of(words), lambda match: words[match[0]]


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
