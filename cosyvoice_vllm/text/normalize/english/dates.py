"""English rules for dates, times of day and years."""

from cosyvoice_vllm.text.normalize.numerals import english_cardinal, english_ordinal, english_pairs
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, DAY, ENDS, MONTH_NUMBER, YEAR, is_after
from cosyvoice_vllm.text.normalize.units import CURRENCY, UNIT
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Replacement

_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August"]
_MONTHS += ["September", "October", "November", "December"]
_FULL_NAMES = {month[:3]: month for month in _MONTHS}
SHORT_MONTH = r"(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)"
_MONTH = rf"\b(?:{'|'.join(_MONTHS)}|{SHORT_MONTH})\b"
_DAY = rf"({DAY})(?:st|nd|rd|th)?"
_MERIDIEM = r"(?i:[ap]\.m\b\.?|[ap]m\b)"
_CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d"

_AFTER_MONTH = Pattern(rf"(?<={_MONTH}\.?(?: [\w -]{{1,32}},| of| \w+(?:st|nd|rd|th))?,? )")
_AFTER_YEAR_CUE = Pattern(
    r"(?<=(?i:\b(?:in|since|by|from|until|till|before|after|during|year|circa|early|late|mid"
    r"|between|spring|summer|fall|autumn|winter|class of|as of|ad|born|q\d|fy)[ -]|\()"
    rf"|\b{YEAR} (?:and|to|or|through) )"
)
_AFTER_DETERMINER = Pattern(r"(?<=(?i:\b(?:the|an?|our|its|their|his|her|your|my)|'s) )")
_AFTER_COUNT_CUE = Pattern(
    r"(?<=(?i:\b(?:total|score|answer|count|sum|result|price|paid|costs?)(?: is| was| of|:)? ))"
)
_PLURAL = Pattern(
    r" (?!(?:is|was|has|as|his|its|this|us|thus|plus|vs|marks|seems|looks|brings)\b)"
    r"(?:[a-z]+s|people|men|women|children|feet|staff)\b"
)
_ERA = Pattern(r" (?:AD|BCE?|CE)\b")


def _date(year: str, month: str, day: str) -> str:
    spoken_year = english_pairs(int(year)) if year[0] != "0" else f"oh {year[1]}"
    return f"{_MONTHS[int(month) - 1]} {english_ordinal(int(day))}, {spoken_year}"


def _slashed_date(match: Match) -> str | None:
    """Month first, as in the US, unless dots or a number above 12 show the day to be first."""
    first, separator, second, year = match.groups()
    month, day = (second, first) if int(first) > 12 or separator == "." else (first, second)
    if int(month) > 12 or (len(year) == 2 and separator != "/"):
        return None
    return _date(year, month, day)


def _days(match: Match) -> str:
    return " to ".join(english_ordinal(int(day)) for day in match.groups() if day)


def _days_of(match: Match) -> str:
    has_article = match.string[: match.start()].lower().endswith("the ")
    return f"{'' if has_article else 'the '}{_days(match)} of "


def _time(match: Match) -> str:
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    if not (hour % 24 or minute or match["second"] or match["half"]):
        return "midnight"
    words = [english_cardinal(hour)]
    if minute:
        words.append(("oh " if minute < 10 else "") + english_cardinal(minute))
    elif not match["half"] and not match.string.startswith(" o'clock", match.end()):
        words.append("o'clock" if 0 < hour <= 12 else "hundred")
    if second := int(match["second"] or 0):
        words.append(f"and {english_cardinal(second)} second{'s' * (second > 1)}")
    if half := match["half"]:
        # With its dots it stays an abbreviation, whose last dot may also end the sentence.
        words.append(half if "." in half else half.upper())
    return " ".join(words)


def _year(match: Match) -> str | None:
    value = int(match[0])
    is_counting = _PLURAL.match(match.string, match.end()) is not None
    has_cue = is_after(_AFTER_YEAR_CUE, match)
    if is_after(_AFTER_MONTH, match) or _ERA.match(match.string, match.end()):
        is_year = True
    elif 1900 <= value < 2040 and not is_after(_AFTER_COUNT_CUE, match):
        is_year = has_cue or not is_counting or is_after(_AFTER_DETERMINER, match)
    else:
        is_year = (
            has_cue or (value % 100 > 0 and is_after(_AFTER_DETERMINER, match))
        ) and not is_counting
    return english_pairs(value) if is_year else None


def _year_range(match: Match) -> str | None:
    first, last = int(match[1]), int(match[2])
    is_counting = _PLURAL.match(match.string, match.end()) and not first % 50 + last % 50
    if is_counting or (last < 100 and last <= first % 100 and first % 100 != 99):
        return None
    return f"{english_pairs(first)} to {english_pairs(last)}"


def _decade(match: Match) -> str:
    words = english_pairs(int(match[1]))
    return words[:-1] + "ies" if words.endswith("y") else words + "s"


DATES: list[tuple[str, Replacement]] = [
    (rf"(?<=\d){DASH}(?={_MONTH}|[Pp]resent\b)", " to "),
    (
        rf"{ALONE}({YEAR})([-/.])({MONTH_NUMBER})\2({DAY})(?:T(?=\d)|{ENDS})",
        lambda match: _date(match[1], match[3], match[4]) + " at " * match[0].endswith("T"),
    ),
    (rf"{ALONE}({DAY})([-/.])({DAY})\2({YEAR}|\d\d){ENDS}", _slashed_date),
    (
        rf"(?<=(?i:\b(?:on|due|until|dated) ))({MONTH_NUMBER})/({DAY}){ENDS}(?! of\b)",
        lambda match: f"{_MONTHS[int(match[1]) - 1]} {english_ordinal(int(match[2]))}",
    ),
    (
        rf"\b({SHORT_MONTH})\b\.?(?= \d)|(?<=\d(?:st|nd|rd|th)? )({SHORT_MONTH})\b",
        lambda match: _FULL_NAMES[(match[1] or match[2])[:3]],
    ),
    (
        rf"{ALONE}(0[1-9]|1[0-2](?=/{YEAR})|(?<=(?i:exp\w*\.?|thru):? )1[0-2])/({YEAR}|\d\d){ENDS}",
        lambda match: f"{_MONTHS[int(match[1]) - 1]} {english_pairs(int(match[2]))}",
    ),
    (rf"(?<={_MONTH} ){_DAY}(?:{DASH}{_DAY})?\b{ENDS}(?! ?{_MERIDIEM}|%)", _days),
    (rf"{ALONE}\b{_DAY}(?:{DASH}{_DAY})? (?:of )?(?={_MONTH})", _days_of),
]

TIMES_AND_YEARS: list[tuple[str, Replacement]] = [
    (
        rf"(?<={_CLOCK}|\d ?{_MERIDIEM}){DASH}(?=\d)|(?<=\d){DASH}(?=[\d:]+ ?{_MERIDIEM})",
        " to ",
    ),
    (
        rf"{ALONE}(?<hour>[01]?\d|2[0-4])(?:(?::|\.(?=\d\d ?{_MERIDIEM}))(?<minute>[0-5]\d)"
        rf"(?::(?<second>[0-5]\d))?(?!\d|:\d| ratio| scale)|(?= ?{_MERIDIEM}))"
        rf"(?: ?(?<half>{_MERIDIEM}))?",
        _time,
    ),
    (
        r"\b(?:10|100|1,?000)s(?= of )",
        lambda m: english_cardinal(10 ** m[0].count("0")).split()[-1] + "s",
    ),
    (r"(?<= )['’](\d\d)\b(?!['’])", lambda match: match[1]),
    (rf"{ALONE}['’]?((?:1\d|20)\d0)['’]?s\b", _decade),
    (
        r"(?:['’]|(?<=(?i:\b(?:the|his|her|their|your|my|early|late|mid"
        r"|and)[ -])))([2-9]0)['’]?s\b",
        _decade,
    ),
    (rf"{ALONE}(?<!{CURRENCY})({YEAR})(?:{DASH}|/)({YEAR}|\d\d){ENDS}(?! ?{UNIT})", _year_range),
    (rf"{ALONE}(?<!{CURRENCY} ?){YEAR}{ENDS}(?! ?{UNIT}| ?[x×+=]|[A-Za-z])", _year),
]
