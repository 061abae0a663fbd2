"""How numbers and symbols are read in English."""

import re
import unicodedata

from cosyvoice_vllm.text.normalize.addresses import ADDRESS, read_address
from cosyvoice_vllm.text.normalize.english import amounts, dates
from cosyvoice_vllm.text.normalize.numerals import (
    NUMBER,
    english_digits,
    english_number,
    english_ordinal,
    english_pairs,
)
from cosyvoice_vllm.text.normalize.rules import (
    ALONE,
    DASH,
    ENDS,
    LONG_DIGITS,
    MIXED_CODE,
    SUPERSCRIPT,
    UNREAD,
    VULGAR_FRACTION,
    compile_rules,
    padded,
    symbol_rule,
)
from cosyvoice_vllm.text.normalize.units import CURRENCY, CURRENCY_CODES, UNIT
from cosyvoice_vllm.text.patterns import Match
from cosyvoice_vllm.text.spanned import Replacement

_ABBREVIATIONS = {"no": "number", "nos": "numbers", "p": "page", "pp": "pages", "ext": "extension"}
_ABBREVIATIONS |= {"vol": "volume", "fig": "figure", "ch": "chapter", "approx": "approximately"}
_ABBREVIATION = rf"(?i:{'|'.join(_ABBREVIATIONS)})\."
# The words that a following number changes, which the reader therefore holds for one character.
BEFORE_NUMBER = rf"{_ABBREVIATION}|{dates.SHORT_MONTH}\.?|{CURRENCY_CODES}"

_ADDRESS_MARKS = {".": "dot", "@": "at", "/": "slash", "_": "underscore", "-": "dash"}
_ADDRESS_MARKS |= {":": "colon", "+": "plus"}
_SYMBOLS = {
    **{"&": "and", "@": "at", "%": "percent", "°": "degrees", "§": "section", "π": "pi"},
    **{
        "++": "plus plus",
        "+": "plus",
        "×": "times",
        "÷": "divided by",
        "±": "plus or minus",
        "∞": "infinity",
    },
    **dict.fromkeys(["=", "==", "==="], "equals"),
    **dict.fromkeys(["≠", "!="], "is not equal to"),
    **dict.fromkeys(["≤", "<="], "less than or equal to"),
    **dict.fromkeys(["≥", ">="], "greater than or equal to"),
    **dict.fromkeys(["→", "->", "=>", "⇒"], "to"),
    **{"≈": "approximately", "√": "the square root of"},
}
_COMPARISONS = {"<": " less than ", ">": " greater than "}
_CODE_CUE = (
    r"(?i:\b(?:code|pin|otp|passcode|password|zip|id|extension|ending(?: in| with)?"
    r"|ends (?:in|with)"
    r"|digits|cvv|port|http|error|status|(?:order|account|tracking|phone|card|serial"
    r"|reference|confirmation|ticket|case"
    r"|booking|invoice|policy|routing) (?:number|no\.))(?: is| was| are)?[: #]{1,3}"
    r"|\b(?:call|dial|text)(?: (?:us|me))?(?: (?:at|on))? )"
)
_LABEL_CUE = r"(?i:\b(?:room|flight|suite|apt\.?|apartment|gate|boeing|rtx|gtx) (?:[A-Z]{2} )?)"
_STREET = r"(?: \w+){1,3} (?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Drive|Way|Parkway)\b"
_NOT_A_QUANTITY = (
    rf"(?![.,]?\d|%| ?{UNIT}| (?!(?:is|was|has|as|expires|arrives|ships)\b)[a-z]+s\b| people)"
)


def _code(match: Match) -> str:
    groups = ", ".join(map(english_digits, re.findall(r"\d+", match[0])))
    return ("plus " if match[0].startswith("+") else "") + groups


def _label(match: Match) -> str:
    return english_digits(match[0]) if match[0][0] == "0" else english_pairs(int(match[0]))


def _resolution(match: Match) -> str:
    return " by ".join(english_pairs(int(side)) for side in re.findall(r"\d+", match[0]))


def _version(match: Match) -> str:
    parts = match[0].split(".")
    if len(parts) == 4:  # an IP address
        return " dot ".join(map(english_digits, parts))
    return " point ".join(map(english_number, parts))


def _power(exponent: str) -> str:
    exponent = unicodedata.normalize("NFKC", exponent).replace("−", "-")
    return {"2": " squared", "3": " cubed"}.get(exponent, f" to the power of {exponent}")


_RULES: list[tuple[str, Replacement]] = [
    (ADDRESS, lambda match: read_address(match[0], _ADDRESS_MARKS, english_digits)),
    (LONG_DIGITS, lambda match: english_digits(match[0])),
    (
        rf"(?<![\w.])({_ABBREVIATION})(?<!\bno\.|\b[Nn]o\.(?= \d+ (?:[a-z]+s|people"
        rf"|of)\b(?<! is| was| has))) ?(?=\d)",
        lambda match: _ABBREVIATIONS[match[1][:-1].lower()] + " ",
    ),
    (VULGAR_FRACTION, lambda match: unicodedata.normalize("NFKC", match[0]).replace("⁄", "/")),
    (r"[₀-₉]+", lambda match: unicodedata.normalize("NFKC", match[0])),
    *dates.DATES,
    # Telephone numbers, codes and labels.
    (r"\b[vV](?=\d+\.\d)|\bv(?=\d+\b)", "version "),
    (r"(?<=\d\.\d+\.\d+\.\d+|localhost):(\d{2,5})\b", lambda m: "port " + english_digits(m[1])),
    (
        rf"\b0x[\dA-Fa-f]+\b|{MIXED_CODE}",
        lambda match: " ".join(english_digits(c) or c for c in match[0]),
    ),
    (r"\b\d{3,4} ?[x×] ?\d{3,4}\b(?! ?=)", _resolution),
    (rf"{ALONE}\d+(?:\.\d+){{2,}}(?<!\d{{3}}\.\d{{3}}\.\d{{4}})(?!\d)", _version),
    (
        r"(?<![\w)] ?\+?(?<=\d ?|\w))\+\d{1,3}(?:[ .-]?\(?\d{1,5}\)?){2,5}(?<=(?:\d\D{0,2}){8})",
        _code,
    ),
    (rf"{ALONE}(?:1[ .-])?(?:\(\d{{3}}\) ?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}(?!\d)", _code),
    (rf"{ALONE}(?:\d{{3}}-(?!\d\d00)\d{{4}}|\d+(?:-\d+){{2,}}(?<=[\d-]{{9}})){ENDS}", _code),
    (rf"{ALONE}(?:\d{{4}}(?: \d{{4}}){{2,3}}|0\d{{2,4}}(?: \d{{3,6}}){{1,2}})(?!\d)", _code),
    (rf"(?<={_CODE_CUE}(?:[A-Z]{{1,4}}-?)?)\d{{3,}}+(?:[ -]\d{{3,}})*+{_NOT_A_QUANTITY}", _code),
    (
        rf"(?<=#|(?i:\b(?:order|invoice|ticket|number) )|\b[A-Z]{{2}} )\d{{5,}}+{_NOT_A_QUANTITY}",
        _code,
    ),
    (r"(?<=[A-Za-z]-?)(?<!\b(?:" + CURRENCY_CODES + r"|\dx))\d{5,}", _code),
    (rf"(?<![\d.,]|{CURRENCY} ?)\d{{7,}}+(?<!000){_NOT_A_QUANTITY}", _code),
    (rf"(?<={_LABEL_CUE}|\b[A-Z]{{1,2}})[1-9]\d\d(?<!00)\d?{ENDS}", _label),
    (rf"{ALONE}(?<!{CURRENCY})\d{{3,4}}(?=[pi]\b|(?= [A-Z]){_STREET})", _label),
    (
        rf"{ALONE}\d{{4,8}}(?= is (?:your|the) (?:[\w-]+ ){{0,3}}(?i:code|pin|otp|passcode)\b)",
        _code,
    ),
    (r"#(?=\d)", "number "),
    (r"\b24/7\b", "twenty four seven"),
    (r"\b401\(?k\b\)?", "four oh one K"),
    *dates.TIMES_AND_YEARS,
    # Signs and operators, while the numbers around them are still digits.
    (r"(?<=[\d)]) ?- ?(?=[\d(][\d. ()+×/-]* ?=)|(?<=\b[a-z]) - (?=\d)", " minus "),
    (r"(?<=\d) ?/ ?(?=[\d.]+ ?=)|(?<=\d) / (?=\d)", " divided by "),
    (rf"(?<![\w%°)-]|\d )-(?=\.?\d|{CURRENCY})|(?<={CURRENCY})(?<!\d.)-(?=\d)", "minus "),
    (rf"(?<![\w%] ?(?<=[\d%] ?|\w))~ ?(?=\d|{CURRENCY})", "about "),
    *amounts.RULES,
    (rf"(?<=\d){DASH}(?=\d)", " to "),
    (r"(?<=\d) ?[x×] ?(?=\d)(?![^=]*=)", " by "),
    (r"(?<=\d)(?: x |x\b|x(?=\d))(?! ?[-+=])", " times "),
    (r"(?<=\d):(?=\d)", " to "),
    (r"(?<=\d)e([-+]?\d{1,3})\b", lambda match: " times ten" + _power(match[1].lstrip("+"))),
    (rf"({SUPERSCRIPT})|\^\{{?(-?\d+|[a-z]\b)", lambda match: _power(match[1] or match[2])),
    (r"(?<=power of )-", "minus "),
    (
        r"(?<!\d)(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})(?i:st|nd|rd|th)\b",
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
    symbol_rule(_SYMBOLS),
    (r"(?<![^ ])/(?=[A-Za-z.])|(?<=(?<![^ ])/[\w./-]*)/(?=\w)", "slash"),
]

RULES = compile_rules(
    [
        # Before anything is spelled: after that, `a > 5` looks like the menu path `File > Save`.
        (r"(?<![-=<>])([<>])(?= ?[\d$€£-]|(?<= .) [a-z]\b)", lambda m: _COMPARISONS[m[1]]),
        (r"(?<= )>(?= )", ","),
        *padded(_RULES),
        UNREAD,
    ]
)
