"""English rules for money, measures and fractions."""

import re

from cosyvoice_vllm.text.normalize.numerals import (
    NUMBER,
    english_cardinal,
    english_fraction,
    english_number,
)
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH
from cosyvoice_vllm.text.normalize.units import CURRENCIES, CURRENCY, UNIT, UNITS
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Replacement

_SHORT_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion"}
_SHORT_SCALES |= {"bn": "billion", "t": "trillion", "tn": "trillion"}
_SCALE = r"(?: (?i:thousand|[mb]illion|trillion)|(?i:[mbt]n?|k))\b"
_PERIODS = "day|week|month|year|hour|minute|second|night|person|user|seat|unit|share|gallon|item"
_SUBUNITS = {"dollar": ("cent", "cents"), "euro": ("cent", "cents"), "pound": ("penny", "pence")}
# Europe's way of writing 1,234.56.
_DECIMAL_COMMA = r"\d{1,3}(?:\.\d{3})*,\d\d(?![\d,])"
_FRACTION = Pattern(r"\d/\d+$")
_AMOUNT = rf"(?:{_DECIMAL_COMMA}|{NUMBER})"


def _scaled(number: str, scale: str | None) -> str:
    if number[-3:-2] == ",":
        number = number.replace(".", "").replace(",", ".")
    word = (scale or "").strip().lower()
    return f"{english_number(number)} {_SHORT_SCALES.get(word, word)}".rstrip()


def _is_attribute(match: Match, start: int) -> bool:
    """As in "a $5 bill", where the unit is singular."""
    before, after = match.string[:start], match.string[match.end() :]
    return bool(re.search(r"\b[Aa]n? [\d.,]* ?$", before) and re.match(" [A-Za-z]", after))


def _money(match: Match) -> str:
    symbol, code = match["currency"], match.groupdict().get("code")
    name = CURRENCIES[code or symbol]
    low, high, scale = match["low"], match["high"], match["scale"]
    if high:
        return f"{_scaled(low, scale)} to {_scaled(high, match['high_scale'])} {name.many}"
    if name.one == "euro" and not scale and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", low):
        low = low.replace(".", "")
    if _is_attribute(match, match.start()):
        name = name._replace(many=name.one)
    subunit = _SUBUNITS.get(name.one.split()[-1])
    if scale or low[-3:-2] not in (".", ",") or len(low) > 18 or not (subunit or low[-2:] == "00"):
        return f"{_scaled(low, scale)} {name.one if low == '1' and not scale else name.many}"
    whole, cents = int(low[:-3].replace(",", "").replace(".", "") or 0), int(low[-2:])
    parts = []
    if whole or not cents:
        parts.append(f"{english_cardinal(whole)} {name.one if whole == 1 else name.many}")
    if cents and subunit:
        parts.append(f"{english_cardinal(cents)} {subunit[cents != 1]}")
    return " and ".join(parts)


def _unit(match: Match) -> str:
    name, before = UNITS[match["unit"]], match.string[: match.start()]
    *_, article, number = ["", "", *before.split()]
    is_attribute = match[0][0] == "-" or _is_attribute(match, match.start())
    is_one = number.lstrip("(") == "1" or (_FRACTION.match(number) and not article.isdigit())
    return " " + (name.one if is_one or is_attribute else name.many)


def _fraction(match: Match) -> str | None:
    whole, numerator, denominator = match[1], int(match[2]), int(match[3])
    is_score = denominator in (5, 10, 100) and not match.string.startswith(" of", match.end())
    if not whole and numerator <= denominator and is_score:
        return f"{match[2]} out of {match[3]}"
    if not 0 < numerator < denominator:
        return None
    if denominator > 16 and denominator not in (32, 64) and not whole:
        return f"{match[2]} out of {match[3]}"
    words = english_fraction(numerator, denominator)
    if not whole:
        return words
    return f"{whole} and {'a ' + words[4:] if words in ('one half', 'one quarter') else words}"


_RANGE = (
    rf"(?<low>{_AMOUNT})(?<scale>{_SCALE})?"
    rf"(?:{DASH}{CURRENCY}?(?<high>{_AMOUNT})(?<high_scale>{_SCALE})?(?![\d.]*%))?"
)

RULES: list[tuple[str, Replacement]] = [
    (rf"(?<=\d(?:{_SCALE}| ?{UNIT}| ?{CURRENCY})?) ?/ ?(?=(?:{_PERIODS})\b)", " per "),
    (rf"(?<=\d [a-z]{{2,12}})/(?=(?:{_PERIODS})\b)", " per "),
    (
        rf"(?<=\d(?:{_SCALE}| ?{UNIT}| [a-z]{{2,12}})?)/({UNIT})",
        lambda match: f" per {UNITS[match[1]].one}",
    ),
    (
        rf"(?<currency>{CURRENCY}) ?{_RANGE}(?: (?<code>USD|CAD|AUD|EUR|GBP|JPY|CNY)\b"
        rf"| dollars\b)?",
        _money,
    ),
    (rf"{ALONE}{_RANGE} ?(?=\D)(?<currency>{CURRENCY})(?![A-Za-z])", _money),
    (r"\b(\d)['’′] ?(\d\d?)(?:[\"”″]|'')", lambda match: f"{match[1]} foot {match[2]}"),
    (rf"(?<=\d ?{UNIT}){DASH}(?=\d)", " to "),
    (r"(?<=\d/\d\d?)[-–](?=\d)", " to "),
    (rf"(?<=\d)(?<![A-Za-z]\d+)[ -]?(?<unit>{UNIT})(?!\d|(?<=\d [ms])\.\w)", _unit),
    (r"(?<=\d)(?:in\b| in\.(?= [a-z])|(?<=feet \d+) in\b)", " inches"),
    (
        r"(?<=\d)(?<![A-Za-z]\d+|\b[248](?=K))(?:[kKM]|bn|(?<=\.\d+|\b\d\d?)B(?= [a-z]+s\b))\b",
        lambda match: " " + _SHORT_SCALES[match[0].lower()],
    ),
    (rf"{ALONE}(?:(\d{{1,3}})[ -])?(\d{{1,3}})/(\d{{1,3}})(?!\d|[.,:/]\d)", _fraction),
    (r"(?<=\b(\d\d))/(?=\1\b)", " "),
    (r"(?<=\d\.\d)/(?=(?:5|10)\b)", " out of "),
    (r"(?<=\d{2,3})/(?=\d{2,3} millimeters of)|(?<=\b1\d\d)/(?=[5-9]\d\b)", " over "),
]
