"""English rules for signs and operators, which tell a sum from a range or a size."""

import re
import unicodedata

from cosyvoice_vllm.text.normalize.numerals import english_ordinal
from cosyvoice_vllm.text.normalize.rules import JUXTAPOSED, SUPERSCRIPT, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCY
from cosyvoice_vllm.text.patterns import Match, Pattern

_TERMS = r"(?:[\d ()+×⋅*/÷^²³$€£%–-]|[.,](?=\d)|(?<![A-Za-z])[a-z](?![A-Za-z])){0,40}"
_AFTER_QUESTION = Pattern(
    r"(?<=(?:(?i:\b(?:what is|what['’]s|how much is|calculate|compute|solve|evaluate|simplify"
    rf"|subtract|multiply|work out|equation|expression|(?:answer|solution) (?:to|of))"
    rf"(?:ing)?):?|=){_TERMS})"
)
_BEFORE_NO_WORD = Pattern(rf"(?>{_TERMS})(?![A-Za-z°])")
_BEFORE_RESULT = Pattern(
    rf"{_TERMS}(?:=|equal|is equal|(?:is|makes|gives|leaves)(?: us| you)? -?\$?\d"
    r"|is (?:negative|positive|minus|zero|one|two|three|four|five|six|seven|eight|nine|ten)\b"
    r"(?! [a-z]))"
)
_BEFORE_QUESTION_MARK = Pattern(r"[\d.]+\?")
_BESIDE_OPERATOR = Pattern(r"(?<=[\d)] ?[+×⋅÷] ?[\d.]+\)? ?)|\W+[\d.]+\)? ?[+×⋅÷] ?[\d(]")
_OPERANDS = Pattern(
    rf"(?<=(?<![\w:.,/])(\d[\d,.]*)%?) [-–] {CURRENCY}?(\d[\d,.]*+)(?![:/]| ?[ap]m| [A-Z])"
)
# Falling numbers that are no sum: a score, hours, years, or a label and what it labels.
_AFTER_NO_SUM = Pattern(
    r"(?<=(?i:\b(?:won|wins?|lost|beat|led|leads?|score[ds]?|vot(?:e|ed)|ended|finished|final|open"
    r"|works?|hours|from|ages?)\b[^\d.]{0,24}|\b(?:step|day|week|chapter|option|room|level) )"
    r"[$€£]?[\d,.]+|\b(?:19|20)\d\d(?! [-–] \d{4}\b))"
)
_LENGTH = (
    r""" ?(?:[cmk]?m|(?<! )in|in(?! \w)|inch(?:es)?|ft|feet|foot|yd|px|pixels|met(?:er|re)s?"""
    r"""|["”″'’′])(?![A-Za-z])"""
)
_BEFORE_SIZE = Pattern(
    rf"(?: ?[x×] ?[\d.]+)+(?:{_LENGTH}|[ -](?:grid|matrix|board|room|photo|print|pan|rug"
    r"|image|m[²2]|resolution|screen|display|relay))"
)
_AFTER_SIZE_CUE = Pattern(
    r"(?<=(?i:\b(?:an?|measur\w+|sized?s?|dimensions?|resolution|room|image|grid)"
    r"(?: is| are| of|:)?) (?:[\d.]+ ?[x×] ?)*[\d.]+)"
)
_SCREEN = Pattern(
    r"(?<=\d{3})[x×]\d{3}"
    r"|(?<=\b(?:512|640|800|1024|1080|1280|1366|1440|1600|1920|2048|2560|3840)) [x×] \d{3}"
)
_POWER_OF_TEN = Pattern(rf" ?[x×] ?10(?:\^|{SUPERSCRIPT})")
_VARIABLE = r"(?<![\w'’])(?:[b-zNXY]|\d+[xyn])(?:[²³]|\^\d)?"
# The hyphen after a variable, which the reader therefore holds.
VARIABLE_MINUS = rf"(?<=(?:{_VARIABLE}|\ba) )[-–] "


def _is_sum(match: Match) -> bool:
    is_asked = _AFTER_QUESTION.at_start(match) and _BEFORE_NO_WORD.at_end(match)
    return is_asked or _BEFORE_RESULT.at_end(match)


def _minus(match: Match) -> str | None:
    """A hyphen between numbers is a range unless they fall, or stand in a sum."""
    if _is_sum(match) or _BESIDE_OPERATOR.at_start(match):
        return " minus "
    operands = _OPERANDS.match(match.string, match.start())
    if not operands or _AFTER_NO_SUM.at_start(match):
        return None
    first, second = (int(re.sub(r",|\..*", "", number)) for number in operands.groups())
    has_scale = re.match(r" ?(?:[kKMB]\b|[mb]illion)", match.string[operands.end() :])
    return " minus " if first > second and not has_scale else None


def _times(match: Match) -> str | None:
    """Read an x between numbers as "times". None leaves a size, which is later read with "by"."""
    if _is_sum(match) or _POWER_OF_TEN.at_start(match):
        return " times "
    is_size = _AFTER_SIZE_CUE.at_start(match) or _BEFORE_SIZE.at_start(match)
    is_screen = _SCREEN.at_start(match)
    is_model = match[0] == "x" and not _BEFORE_QUESTION_MARK.at_end(match)  # a 4x4
    return None if is_size or is_screen or is_model else " times "


def _power(exponent: str) -> str:
    exponent = unicodedata.normalize("NFKC", exponent).replace("−", "-").replace("-", "minus ")
    return {"2": " squared", "3": " cubed"}.get(exponent, f" to the power of {exponent}")


def _root(match: Match) -> str:
    name = english_ordinal(int(match[1])) if match[1].isdigit() else match[1] + "th"
    return f"the {'cube' if name == 'third' else name} root of "


# While the numbers around them are still digits.
OPERATORS: RuleList = [
    (rf"(?<=[\d)%²³]) ?[-–] ?(?=[\d(]|{CURRENCY}\d|[a-z]\b)", _minus),
    (
        rf"(?<={_VARIABLE} )[-–](?= [\d(]| [b-z]\b)(?! [\d.]+x [a-z]{{2}})"
        r"|(?<=\b[nxyk])-(?=\d+\b)|(?<=\b[a-z] )-(?= \d| [b-z]\b| a\b[^=]*=)",
        "minus",
    ),
    (r"(?<=\d)(?: ?[x×] ?| X )(?=[\d$€£])", _times),
    (r"""(?<=\d)(["”″'’′]) ?[x×] ?(?=[\d./]+\1)""", " by "),
    (rf"(?<=\d){_LENGTH}\K ?[x×] ?(?=\d)", " by "),
    (r"(?<=\d) ?/ ?(?=[\d.]+ ?=)|(?<=\d\)?) / (?=\(?\d)", " divided by "),
]

SIGNS: RuleList = [
    (rf"(?<![\w%°)-]|\d )-(?=\.?\d|{CURRENCY})|(?<={CURRENCY})(?<!\d.)-(?=\d)", "minus "),
    (rf"(?<![\w%] ?(?<=[\d%] ?|\w))~ ?(?=\d|{CURRENCY})", "about "),
]

POWERS: RuleList = [
    (r"(?<=\d)e([-+]?\d{1,3})\b", lambda match: " times ten" + _power(match[1].lstrip("+"))),
    (r"\^(\d{1,2}|[a-z])√", _root),
    (
        rf"({SUPERSCRIPT})|\^\{{?([-−]?\d+(?![\d{JUXTAPOSED}⁄]|\.\d)|[a-z]\b|[23](?={JUXTAPOSED}))",
        lambda match: _power(match[1] or match[2]),
    ),
    (r"(?<=[\w)])\^(?=[\w(−√ ])", " to the power of "),
]
