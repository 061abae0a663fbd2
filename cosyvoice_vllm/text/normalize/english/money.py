"""English rules for money."""

import re

from cosyvoice_vllm.text.normalize.numerals import NUMBER, english_cardinal, english_number
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCIES, CURRENCY, Name
from cosyvoice_vllm.text.patterns import Match, Pattern

SHORT_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion"}
SHORT_SCALES |= {"bn": "billion", "t": "trillion", "tn": "trillion"}
SCALE = r"(?: (?i:thousand|[mb]illion|trillion)| [mb]n?|(?i:[mbt]n?|k))\b"
_SUBUNITS = {"dollar": ("cent", "cents"), "euro": ("cent", "cents"), "pound": ("penny", "pence")}
# Europe's way of writing 1,234.56.
_DECIMAL_COMMA = r"\d{1,3}(?:\.\d{3})*,\d\d(?![\d,])"
_AMOUNT = rf"(?:{_DECIMAL_COMMA}|{NUMBER})"
_CHINA = Pattern(r"\b(?:China|Chinese|Beijing|Shanghai|Shenzhen|yuan|RMB|CNY|Alipay|WeChat)\b")
_AFTER_ARTICLE = Pattern(r"(?<=\b[Aa]n? [\d.,]* ?)")


def is_attribute(match: Match) -> bool:
    """As in "a $5 bill", where the unit is singular."""
    after = match.string[match.end() : match.end() + 2]
    return _AFTER_ARTICLE.at_start(match) and bool(re.match(" [A-Za-z]", after))


def _scaled(number: str, scale: str | None) -> str:
    if number[-3:-2] == ",":
        number = number.replace(".", "").replace(",", ".")
    word = (scale or "").strip().lower()
    return f"{english_number(number)} {SHORT_SCALES.get(word, word)}".rstrip()


def _has_cents(amount: str) -> bool:
    return amount[-3:-2] in (".", ",") and len(amount) <= 18


def _price(amount: str, name: Name) -> str:
    subunit = _SUBUNITS.get(name.one.split()[-1])
    if subunit and (odd := re.fullmatch(r"([\d,]*\.\d)(\d?)0*", amount)):  # $20.5 or $0.010
        amount = odd[1] + (odd[2] or "0")
    if not _has_cents(amount) or not (subunit or amount[-2:] == "00"):
        return f"{_scaled(amount, None)} {name.one if amount == '1' else name.many}"
    whole, cents = int(amount[:-3].replace(",", "").replace(".", "") or 0), int(amount[-2:])
    parts = []
    if whole or not cents:
        parts.append(f"{english_cardinal(whole)} {name.one if whole == 1 else name.many}")
    if cents and subunit:
        parts.append(f"{english_cardinal(cents)} {subunit[cents != 1]}")
    return " and ".join(parts)


def _money(match: Match) -> str:
    symbol, code = match["currency"], match.groupdict().get("code")
    if symbol == "¥" and not _CHINA.search(match.string):
        symbol = "JPY"
    name = CURRENCIES[code or symbol]
    low, high, scale = match["low"], match["high"], match["scale"]
    if high and not (scale or match["high_scale"]) and (_has_cents(low) or _has_cents(high)):
        return f"{_price(low, name)} to {_price(high, name)}"
    if high:
        return f"{_scaled(low, scale)} to {_scaled(high, match['high_scale'])} {name.many}"
    if name.one == "euro" and not scale and re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", low):
        low = low.replace(".", "")
    if is_attribute(match):
        name = name._replace(many=name.one)
    return f"{_scaled(low, scale)} {name.many}" if scale else _price(low, name)


_LOW = rf"(?<low>{_AMOUNT})(?<scale>{SCALE})?"
_HIGH = rf"{CURRENCY}?(?<high>{_AMOUNT})(?<high_scale>{SCALE})?(?![\d.]*%)"

RULES: RuleList = [
    # Old British money: 7s. 6d., or £3 10s.
    (
        rf"{ALONE}(?:(?<=(?:£\d+|\d pounds),? )|(?=\d\d?s\.? \d\d?d\b))(\d\d?)s\b(?:\.(?= \d))?",
        lambda match: f"{match[1]} shilling{'s' * (match[1] != '1')}",
    ),
    (r"(?<=\d shillings? +\d\d?)d\b", "pence"),
    (
        rf"(?<currency>{CURRENCY}) ?{_LOW}(?:{DASH}{_HIGH})?"
        r"(?: (?<code>USD|CAD|AUD|EUR|GBP|JPY|CNY)\b| dollars\b)?",
        _money,
    ),
    (
        rf"{ALONE}{_LOW}(?:(?: ?[$€£])?{DASH}{_HIGH})? ?(?=\D)"
        rf"(?<currency>{CURRENCY})(?![A-Za-z])",
        _money,
    ),
    # A sign that is talked about. One that opens a line is a shell's prompt.
    (
        r"(?<=[\w/] |[a-z])[$€£](?![^\s.,?])|(?<!\S)[$€£](?= (?:and|or|sign|symbol)\b)",
        lambda match: CURRENCIES[match[0]].one,
    ),
]
