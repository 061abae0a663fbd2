"""English rules for numbers that count nothing: telephones, codes, versions and labels."""

import re

from cosyvoice_vllm.text.normalize.english.cues import ABOUT, COUNT_CUE, PLURAL
from cosyvoice_vllm.text.normalize.numerals import english_digits, english_number, english_pairs
from cosyvoice_vllm.text.normalize.rules import ALONE, ENDS, MIXED_CODE, THOUSANDS_SPACE, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCY, CURRENCY_CODES, UNIT
from cosyvoice_vllm.text.patterns import Match, Pattern

_CODE_CUE = (
    r"(?i:\b(?:code|pin|otp|passcode|password|zip|id|extension|ending(?: in| with)?"
    r"|ends (?:in|with)"
    r"|digits|cvv|port|http|error|status|(?:order|account|tracking|phone|card|serial"
    r"|reference|confirmation|ticket|case"
    r"|booking|invoice|policy|routing) (?:number|no\.))(?: is| was| are)?[: #]{1,3}"
    r"|(?i:\b(?:order|invoice|ticket|case|booking|account|tracking|confirmation)):? # ?"
    r"|\b(?:call|dial|text)(?: (?:us|me))?(?: (?:at|on))? )"
)
_DIVISIONS = (
    "chapter|part|book|volume|section|episode|season|lesson|unit|module|act|scene|track|step|page"
    "|day|week|level"
)
_LABEL_CUE = r"(?i:\b(?:room|flight|suite|apt\.?|apartment|gate|boeing|rtx|gtx) (?:[A-Z]{2} )?)"
_STREET_KINDS = {"St": "Street", "Ave": "Avenue", "Rd": "Road", "Blvd": "Boulevard", "Ln": "Lane"}
_STREET_KINDS |= {"Pkwy": "Parkway", "Ct": "Court", "Hwy": "Highway", "Expy": "Expressway"}
_STREET_KIND = "|".join([*_STREET_KINDS, *_STREET_KINDS.values(), "Drive", "Way"])
_STREET = rf"(?: \w+){{1,3}} (?:{_STREET_KIND})\b"
_DIRECTIONS = {"N": "North", "E": "East", "S": "South", "W": "West"}
_NOT_A_QUANTITY = rf"(?![.,]?\d|%| ?{UNIT}|{PLURAL})"
_AFTER_AMOUNT = Pattern(
    rf"(?<={COUNT_CUE}|(?i:\b(?:(?<!or )equals?|than|about|around|roughly|nearly"
    r"|approximately|exactly|ha[sd]|have|reach(?:ed|es)"
    rf"|(?:grew|rose|fell|up|down|comes?|came|amounts?) (?:to|by))|[=+×÷]){ABOUT} ?)"
)
_AFTER_IDENTIFIER = Pattern(
    r"(?<=(?i:\b(?:numbers?(?! of)|no|id|code|pin|ref|reference|account|order|invoice|ticket"
    r"|case|serial|tel|telephone|phone|mobile|fax|call|dial|ring|text|contact|reach|enter|type"
    r"|isbn|sku|barcode|passport|licen[cs]e|member(?:ship)?|patent|claim|policy|tracking|booking"
    r"|item|part|model))\b\W+(?:(?!total|sum|price|amount|balance)[A-Za-z]+\W+){0,3})"
)
_TELEPHONE_DIGITS = 10
_TOLL_FREE = "8(?:00|33|44|55|66|77|88)"


def _code(match: Match) -> str:
    groups = ", ".join(map(english_digits, re.findall(r"\d+", match[0])))
    return ("plus " if match[0].startswith("+") else "") + groups


def _long_number(match: Match) -> str | None:
    """Seven or more digits are a quantity, unless their words or their form show a code."""
    if _AFTER_AMOUNT.at_start(match):
        return None
    is_code = len(match[0]) >= _TELEPHONE_DIGITS or _AFTER_IDENTIFIER.at_start(match)
    return _code(match) if is_code else None


def _label(match: Match) -> str:
    return english_digits(match[0]) if match[0][0] == "0" else english_pairs(int(match[0]))


def _resolution(match: Match) -> str:
    return " by ".join(english_pairs(int(side)) for side in re.findall(r"\d+", match[0]))


def _version(match: Match) -> str:
    parts = match[0].split(".")
    if len(parts) == 4:  # an IP address
        return " dot ".join(map(english_digits, parts))
    return " point ".join(map(english_number, parts))


# Their hyphens are no operators, so these come first.
TELEPHONES: RuleList = [
    (
        r"(?<![\w)] ?\+?(?<=\d ?|\w))\+\d{1,3}(?:[ .-]?\(?\d{1,5}\)?){2,5}(?<=(?:\d\D{0,2}){8})",
        _code,
    ),
    (
        rf"{ALONE}(?:1[ .-])?(?:\(\d{{3}}\)[ -]?|\d{{3}}[ .-])\d{{3}}[ .-]\d{{4}}(?:-\d+)*+(?!\d)",
        _code,
    ),
    (
        rf"{ALONE}(?:(?:1-\d{{3}}|0?{_TOLL_FREE})(?:-\d{{1,3}})?-(?=[A-Z])|1-{_TOLL_FREE}-(?=[a-z]))",
        lambda match: _code(match).replace("eight zero zero", "eight hundred") + ", ",
    ),
    (
        rf"{ALONE}(?:\d{{3}}-(?!\d\d00)\d{{4}}|\d+(?:-\d+){{2,}}(?<=[\d-]{{9}})){ENDS}(?! ?=)",
        _code,
    ),
    # A chain, such as 9-1-1 or 4-3-3, and the numbers inside a serial number.
    (
        r"(?<=(?<!\d|\d[.:])\d+)-(?=\d+-\d+(?![\d-]* ?=|[.:]\d))|(?<=\d-\d+)-(?=\d+(?![\d-]* ?=))",
        " ",
    ),
    (r"(?<=\b[A-Za-z]{1,2}-\d+)-(?=\d)|(?<=\d)-(?=\d+-(?:[a-z]{1,2}-|[A-Z]))", " "),
    (r"(?<=\b\d\d[1-9])-(?=\d\b)|(?<=\b\d)-(?=\d\d[1-9]\d\b)", " dash "),
]

RULES: RuleList = [
    (rf"(?<=(?i:\b(?:{_DIVISIONS})) )0+(?=[1-9]\d{{0,2}}\b{ENDS})", ""),
    (r"\b[vV](?=\d+\.\d)|\bv(?=\d+\b)", "version "),
    (r"(?<=\d\.\d+\.\d+\.\d+|localhost):(\d{2,5})\b", lambda m: "port " + english_digits(m[1])),
    (
        rf"\b0x[\dA-Fa-f]+\b|{MIXED_CODE}",
        lambda match: " ".join(english_digits(c) or c for c in match[0]),
    ),
    (r"\b\d{3,4} ?[x×] ?\d{3,4}\b", _resolution),
    (rf"{ALONE}\d+(?:\.\d+){{2,}}(?!\d)", _version),
    (
        rf"{ALONE}(?:\d{{4}}(?: \d{{4}}){{2,3}}|(?<!\d )0\d{{2,4}}(?: \d{{3,6}}){{1,2}})(?!\d)",
        _code,
    ),
    (
        rf"(?<={_CODE_CUE}(?:[A-Za-z]{{1,4}}-?)?)\d{{3,}}+(?:[ -]\d{{3,}})*+{_NOT_A_QUANTITY}",
        _code,
    ),
    (rf"(?<!{_LABEL_CUE}\d+){THOUSANDS_SPACE}", ","),
    (
        r"(?<=#|(?i:\b(?:order|invoice|ticket|number) )|\b(?!GDP|US|UK|EU)[A-Z]{2},? )"
        rf"\d{{5,}}+{_NOT_A_QUANTITY}",
        _code,
    ),
    (rf"(?<=[A-Za-z]-?(?:\d+/)?)(?<!\b(?:{CURRENCY_CODES}|\dx))\d{{5,}}", _code),
    (rf"(?<![\d.,]|{CURRENCY} ?)\d{{7,}}+(?<!000){_NOT_A_QUANTITY}", _long_number),
    (rf"(?<={_LABEL_CUE}|\b[A-Z]{{1,2}})[1-9]\d\d(?<!00)\d?{ENDS}", _label),
    # 708 N 1st St. With its dot, an abbreviation may end the sentence, so it stays.
    (
        rf"(?<=\b\d+(?: [A-Z\d]\w*){{1,4}} )(?:{'|'.join(_STREET_KINDS)})\b(?!\.| [A-Z][a-z])",
        lambda match: _STREET_KINDS[match[0]],
    ),
    (rf"(?<=\d )[NESW](?=(?= [A-Z\d]){_STREET})", lambda match: _DIRECTIONS[match[0]]),
    (rf"{ALONE}(?<!{CURRENCY})\d{{3,4}}(?=[pi]\b|(?= [A-Z]){_STREET})", _label),
    (
        rf"{ALONE}\d{{4,8}}(?= is (?:your|the) (?:[\w-]+ ){{0,3}}(?i:code|pin|otp|passcode)\b)",
        _code,
    ),
    (r"#(?=\d)", "number "),
    (
        r"\b40([13])(?:\(([kb])\)|-?(k))(s?)(?!\w)",
        lambda m: f"four oh {english_digits(m[1])} {(m[2] or m[3]).upper()}" + "'s" * bool(m[4]),
    ),
]
