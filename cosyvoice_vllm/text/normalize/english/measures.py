"""English rules for amounts of money and of units, some of which have several meanings."""

import re
from itertools import pairwise

from cosyvoice_vllm.text.normalize.english.cues import ABOUT, COUNT_CUE, NO_NOUN, PLURAL
from cosyvoice_vllm.text.normalize.numerals import NUMBER, english_cardinal, english_number
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, SUPERSCRIPT, YEAR, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCIES, CURRENCY, UNIT, UNITS, Name
from cosyvoice_vllm.text.patterns import Match, Pattern

_SHORT_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion"}
_SHORT_SCALES |= {"bn": "billion", "t": "trillion", "tn": "trillion"}
_SCALE = r"(?: (?i:thousand|[mb]illion|trillion)| [mb]n?|(?i:[mbt]n?|k))\b"
_SUBUNITS = {"dollar": ("cent", "cents"), "euro": ("cent", "cents"), "pound": ("penny", "pence")}
# Europe's way of writing 1,234.56.
_DECIMAL_COMMA = r"\d{1,3}(?:\.\d{3})*,\d\d(?![\d,])"
_AMOUNT = rf"(?:{_DECIMAL_COMMA}|{NUMBER})"
_LOW = rf"(?<low>{_AMOUNT})(?<scale>{_SCALE})?"
_HIGH = rf"{CURRENCY}?(?<high>{_AMOUNT})(?<high_scale>{_SCALE})?(?![\d.]*%)"
_CHINA = Pattern(r"\b(?:China|Chinese|Beijing|Shanghai|Shenzhen|yuan|RMB|CNY|Alipay|WeChat)\b")
_IN_ATTRIBUTE = Pattern(r"(?<=\b[Aa]n? [\d.,]* ?)")

_PERIODS = "day|week|month|year|hour|minute|second|night|person|user|seat|unit|share|gallon|item"
_AFTER_ONE = Pattern(r"(?<=(?:(?<![^ (\n]|\d )\d/\d+|(?<![^ (\nA-Za-z])1) ?)")
# Units whose dot need not end the sentence, as in "5 ft. tall".
DOTTED_UNIT = r"(?<=\d ?|illion |sq\.? |fl\.? )(?:in|ft|yd|mi|lbs?|oz|tsp|[Tt]bsp|gal)"
# A unit after a scale, which the reader holds even if the number is in words.
SCALED_UNIT = rf"(?<=\b(?:thousand|[mb]illion|trillion) )(?<unit>{UNIT}|t\b)"

_TIME_UNITS = {"y": "year", "w": "week", "d": "day", "h": "hour", "m": "minute", "s": "second"}
_COUNT = r"(?<![A-Za-z\d.$€£])(?:\d{1,3}[wdhm]){0,3}\d{1,3}(?:\.\d+)? ?"
# Each letter of 2d 4h or 3h15m, known by its neighbour.
_IN_DURATION = "|".join(
    rf"(?<={_COUNT}){large}(?=,? ?[\d.]{{1,5}} ?{small}(?![A-Za-z]))"
    rf"|(?<={_COUNT}{large}(?:rs?|ours?)?,? ?[\d.]{{1,5}} ?){small}(?![A-Za-z])"
    for large, small in pairwise("wdhms")
)
_AFTER_TIME_CUE = (
    r"(?i:\b(?:in|takes?|took|lasts?|lasted|wait(?:ed|ing)?(?: for)?|eta|every|timer(?: for)?"
    rf"|timeout|duration|runtime|time(?: left| remaining| spent)?|elapsed|delay(?:ed)?|late"
    r"|(?:cook|bake|boil|simmer|roast|steep|soak|chill|rest|sleep|slept|nap|stud[yi]|work|talk|play"
    r"|paus|idle|offline|down|away|timer?|hold)\w{0,4}(?: \w+){0,2} for)"
    rf"(?: is| was| of| by|:)?{ABOUT} ~?)"
)
_BEFORE_TIME_CUE = (
    r" (?:ago|later|earlier|late|early|left|remaining|until|meeting|call|break|nap|timer|timeout"
    r"|delay|wait|session|workout|read|video|episode|commute|of (?:sleep|exercise|rest|play\w*))\b"
)
_MEASURED_IN_METERS = (
    "hurdles|sprints|sprinters|runners|heats|finals|races|events|intervals|repeats|laps|lengths"
    "|waves|swells|cables|ropes|poles|walls|cliffs|towers|peaks|ceilings|boards|pools|sections"
)
_KIND_OF = r"(?: (?:new|more|active|monthly|daily|unique|paying|young|square|[A-Z]\w+)){0,2}"
_IN_MILLIONS = (
    rf"\+?(?! (?:{_MEASURED_IN_METERS})\b){_KIND_OF}{PLURAL}"
    r"| (?:[A-Z][a-z]+[ao]ns|live[ds]?|voted|watched|died|strong"
    r"|(?:were|have been) (?:sold|killed|made|shipped|displaced|affected)"
    r"|worldwide|globally|in (?:sales|revenue))\b"
)

_IN_QUOTATION = {
    "inch": Pattern(r"""(?<=(?:“|(?<![\w.,!?])"(?=\S))[^"“”]*)"""),
    "foot": Pattern(r"(?<=(?<![\w.,!?])['‘](?!\d\d\b|\d0s)(?=\S)(?:[^'‘’]|(?<=\w)['’](?=\w))*)"),
}
_BEFORE_CLOSING_QUOTE = Pattern(r"""[^"“”]*[^\s\d]["”](?!\w)""")
_AFTER_ARTICLE = Pattern(r"(?<=\b[Aa]n? [\d./]+)")
_BEFORE_NO_NOUN = Pattern(
    rf"{NO_NOUN}| (?:tall|long|wide|high|deep|thick|of|x|away|apart|across|above|below|up|down|off"
    r"|over|under|each|per|square|between|around|into|overnight|today|last|[a-z]+ly|\w+er than)\b"
)


def _is_attribute(match: Match) -> bool:
    """Whether an amount describes a noun, as in "a $5 bill", where the unit is singular."""
    after = match.string[match.end() : match.end() + 2]
    return _IN_ATTRIBUTE.at_start(match) and bool(re.match(" [A-Za-z]", after))


def _scaled(number: str, scale: str | None) -> str:
    if number[-3:-2] == ",":
        number = number.replace(".", "").replace(",", ".")
    word = (scale or "").strip().lower()
    return f"{english_number(number)} {_SHORT_SCALES.get(word, word)}".rstrip()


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
    symbol = match["currency"]
    code = match.groupdict().get("code")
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
    if _is_attribute(match):
        name = name._replace(many=name.one)
    return f"{_scaled(low, scale)} {name.many}" if scale else _price(low, name)


def _unit(match: Match) -> str:
    name = UNITS[match["unit"]]
    is_one = match[0][0] == "-" or _is_attribute(match) or _AFTER_ONE.at_start(match)
    return " " + (name.one if is_one else name.many)


def _time_unit(match: Match) -> str:
    is_one = _AFTER_ONE.at_start(match) or _is_attribute(match)
    return _TIME_UNITS[match[0]] + "s" * (not is_one)


def _mark(match: Match) -> str | None:
    """An inch or a foot, unless the mark closes a quotation."""
    one, many = ("foot", "feet") if match[0] in ("'", "’", "′") else ("inch", "inches")
    is_quoted = match[0] not in "′″" and _IN_QUOTATION[one].at_start(match)
    if is_quoted and not (
        _AFTER_ARTICLE.at_start(match) or (one == "inch" and _BEFORE_CLOSING_QUOTE.at_end(match))
    ):
        return None
    is_joined = match.string.startswith("-", match.end())
    is_one = is_joined or _AFTER_ONE.at_start(match) or not _BEFORE_NO_NOUN.at_end(match)
    return " " + (one if is_one else many)


def _per(match: Match) -> str:
    return f" per {'day' if match[1] == 'd' else UNITS[match[1]].one}"


# Before codes, which 12h30m looks like.
DURATIONS: RuleList = [
    (rf"(?<={_COUNT}[hm] ?)0(?=\d ?[ms]\b)", ""),
    (rf"{_IN_DURATION}|(?<={_COUNT})[ywd](?= ago\b)", _time_unit),
    (
        rf"(?<={_COUNT})m(?={_BEFORE_TIME_CUE})(?<!\d{{3}} ?m(?= left| remaining))"
        rf"|(?<={_AFTER_TIME_CUE}(?:\d\d?{DASH})?\d\d? ?)m\b(?={NO_NOUN}| each)",
        _time_unit,
    ),
]

RULES: RuleList = [
    # Rates come before money, which may stand before the slash.
    (rf"(?<=\d(?:{_SCALE}| ?{UNIT}| ?{CURRENCY})?) ?/ ?(?=(?:{_PERIODS})\b)", " per "),
    (rf"(?<=\d [a-z]{{2,12}})/(?=(?:{_PERIODS})\b)", " per "),
    (rf"(?<=\d(?:{_SCALE})?(?: ?{UNIT}| [a-z]{{2,12}})?)/({UNIT}|d\b)", _per),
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
    (rf"(?<={DOTTED_UNIT})(?<!in)\.(?= [a-z])", ""),
    (r"(?<=\d° ?\d\d?(?:\.\d+)?)['’′]", " minutes "),
    (r"(?<=\d° ?\d\d? minutes +\d\d?(?:\.\d+)?)(?:[\"”″]|'')", " seconds "),
    (
        r"\b(\d)['’′] ?(\d\d?(?:\.5)?)(?:[\"”″]|''|(?![\w.,]*\w))",
        lambda match: f"{match[1]} foot {match[2]}",
    ),
    (rf"""(?<=\d ?{UNIT}|\d["”″'’′]){DASH}(?=\d)""", " to "),
    (rf"""(?<=\d)(?<![A-Za-z]\d+|\b{YEAR}|['’‘]\d\d)(?:''|["”″'’′])(?!\w)""", _mark),
    (r"(?<=\d/\d\d?)[-–](?=\d)", " to "),
    (r"(?<=\d/\d+)★", "stars"),
    (
        rf"(?<=\d)(?<![A-Za-z]\d+)m(?={_IN_MILLIONS})"
        rf"|(?<=(?:{COUNT_CUE}|home to{ABOUT} )[\d.]+)m\b(?={NO_NOUN})"
        r"(?<!(?i:total|average|result|answer).{1,24})",
        " million",
    ),
    (
        rf"(?<=\d)(?<![A-Za-z]\d+)(?:[kKM]|bn)(?= {UNIT})",
        lambda m: " " + _SHORT_SCALES[m[0].lower()],
    ),
    (SCALED_UNIT, lambda match: "tons" if match[0] == "t" else UNITS[match[0]].many),
    (
        rf"(?<=\d|10{SUPERSCRIPT})(?<!(?<!\d)[A-Za-z]\d+|\d[A-Za-wyz]\d+)"
        rf"[ -]?(?<unit>{UNIT})(?!\d|(?<=\d [ms])\.\w)",
        _unit,
    ),
    (r"(?<=\d)(?:in\b| in\.(?= [a-z])|(?<=feet \d+) in\b)", " inches"),
    (
        r"(?<=\d)(?<![A-Za-z]\d+|\b[248](?=K))(?:[kKM]|bn|(?<=\.\d+|\b\d\d?)B(?= [a-z]+s\b))\b",
        lambda match: " " + _SHORT_SCALES[match[0].lower()],
    ),
]
