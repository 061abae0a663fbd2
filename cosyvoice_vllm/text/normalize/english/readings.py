"""How numbers and symbols are read in English."""

import unicodedata

from cosyvoice_vllm.text.normalize.english import arithmetic, codes, dates, measures, pairs, roman
from cosyvoice_vllm.text.normalize.numerals import (
    NUMBER,
    english_digits,
    english_number,
    english_ordinal,
)
from cosyvoice_vllm.text.normalize.rules import (
    DASH,
    FACTORIAL,
    GREEK_LETTER,
    UNREAD,
    UNSPOKEN,
    VULGAR_FRACTION,
    RuleList,
    compile_rules,
    padded,
    piecewise,
    symbol_rule,
)
from cosyvoice_vllm.text.normalize.units import CURRENCY_CODES
from cosyvoice_vllm.text.patterns import Match

_ABBREVIATIONS = {"no": "number", "nos": "numbers", "p": "page", "pp": "pages", "ext": "extension"}
_ABBREVIATIONS |= {"vol": "volume", "fig": "figure", "ch": "chapter", "approx": "approximately"}
_ABBREVIATION = rf"(?i:{'|'.join(_ABBREVIATIONS)})\."
# The words that a following number changes, which the reader therefore holds for one character.
BEFORE_NUMBER = rf"{_ABBREVIATION}|{dates.SHORT_MONTH}\.?|{CURRENCY_CODES}"
# A dot after these does not end a clause that is held.
SHORTENED = rf"\b(?:sq|fl|(?<![^\n])[IVX]+|1?[1-9]s)|{measures.DOTTED_UNIT}"
# Words without a digit or a symbol that are read, given the words before them.
IN_CONTEXT = "|".join(
    [roman.CANDIDATE, arithmetic.VARIABLE_MINUS, measures.SCALED_UNIT, dates.WEEKDAY_RANGE]
)

_ADDRESS_MARKS = {".": "dot", "@": "at", "/": "slash", "_": "underscore", "-": "dash"}
_ADDRESS_MARKS |= {":": "colon", "+": "plus", "&": "and"}
_SYMBOLS = {
    **{"&": "and", "@": "at", "%": "percent", "°": "degrees", "§": "section"},
    **{"++": "plus plus", "+": "plus", "×": "times", "÷": "divided by"},
    **{"±": "plus or minus", "∞": "infinity"},
    **dict.fromkeys(["=", "==", "==="], "equals"),
    **dict.fromkeys(["≠", "!="], "is not equal to"),
    **dict.fromkeys(["≤", "<="], "less than or equal to"),
    **dict.fromkeys(["≥", ">="], "greater than or equal to"),
    **dict.fromkeys(["→", "->", "=>", "⇒"], "to"),
    **{"≈": "approximately", "√": "the square root of", "∛": "the cube root of"},
    **{"−": "minus", "⋅": "times", "⁄": "over", "∈": "in", "∠": "angle", "∪": "union"},
    **{"∩": "intersection", "∑": "the sum of", "∏": "the product of", "∫": "the integral of"},
    **{"✓": "yes", "✗": "no", FACTORIAL: "factorial"},
}
_COMPARISONS = {"<": " less than ", ">": " greater than "}


def _greek(match: Match) -> str:
    return unicodedata.name(match[0]).split()[-1].lower().replace("lamda", "lambda")


_RULES: RuleList = [
    *piecewise(_ADDRESS_MARKS, english_digits),
    (
        rf"(?<![\w.])({_ABBREVIATION})(?<!\bno\.|\b[Nn]o\.(?= \d+ (?:[a-z]+s|people"
        rf"|of)\b(?<! is| was| has))) ?(?=\d)",
        lambda match: _ABBREVIATIONS[match[1][:-1].lower()] + " ",
    ),
    (VULGAR_FRACTION, lambda match: unicodedata.normalize("NFKC", match[0]).replace("⁄", "/")),
    (r"[₀-₉]+", lambda match: unicodedata.normalize("NFKC", match[0])),
    *pairs.IDIOMS,
    *dates.DATES,
    *codes.TELEPHONES,
    *dates.TIMES,
    *arithmetic.OPERATORS,
    *measures.DURATIONS,
    *codes.RULES,
    *dates.YEARS,
    *arithmetic.SIGNS,
    *measures.RULES,
    *pairs.FRACTIONS,
    *roman.RULES,
    (rf"(?<=\d){DASH}(?=\d)", " to "),
    (r"(?<=\d)(?: ?[x×] ?| X )(?=\d)", " by "),
    (r"(?<=\d)(?: x |x\b)(?! ?[-+=^²³]| minus)", " times "),
    (r"(?<=\d):(?=\d)", " to "),
    *arithmetic.POWERS,
    (
        r"(?<!\d)(\d{1,4}(?:,\d{3}){1,3}|\d{1,9})(?i:st|nd|rd|th)\b",
        lambda match: english_ordinal(int(match[1].replace(",", ""))),
    ),
    (r"(?<=\d)/(?=\d)", " slash "),
    (r"(?<=\b(?:UTC|GMT))-(?=\d)", "minus "),
    (r"(?<=[A-Za-z])(?<!\d-[a-z]+)-(?=\d)", " "),
    (r"(?<=\d),(?=\d)(?!\d{3}(?!\d))", ", "),
    (NUMBER, lambda match: english_number(match[0])),
    (r"(?<=\b[A-G])#", "sharp"),
    (r"\bw/(o\b|(?= ))", lambda match: "without" if match[1] else "with"),
    (r"(?<![^ ])\.(?=NET\b)", "dot "),
    (GREEK_LETTER, _greek),
    symbol_rule(_SYMBOLS),
    (r"(?<![^ ])/(?=[A-Za-z.])|(?<=(?<![^ ])/[\w./-]*)/(?=\w)", "slash"),
]

RULES = compile_rules(
    [
        (r"(?<=\b(?:I|[Ww]e) )<3+(?= [A-Za-z])", "love"),
        UNSPOKEN,
        # Before anything is spelled: after that, `a > 5` looks like the menu path `File > Save`.
        (
            r"(?<![-=<>])([<>])(?= ?[\d$€£(√π−-]|(?<= .) [a-z]\b|(?<= <) )",
            lambda m: _COMPARISONS[m[1]],
        ),
        (r"(?<= )>(?= )", ","),
        *padded(_RULES),
        UNREAD,
    ]
)
DAY_FIRST_RULES = compile_rules(dates.DAY_FIRST) + RULES
