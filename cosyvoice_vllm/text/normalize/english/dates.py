"""English rules for dates and times of day."""

from cosyvoice_vllm.text.normalize.english.cues import PLURAL
from cosyvoice_vllm.text.normalize.numerals import english_cardinal, english_ordinal, english_pairs
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, DAY, ENDS, MONTH_NUMBER, YEAR, RuleList
from cosyvoice_vllm.text.patterns import Match

_MONTHS = ["January", "February", "March", "April", "May", "June", "July", "August"]
_MONTHS += ["September", "October", "November", "December"]
_FULL_NAMES = {month[:3].lower(): month for month in _MONTHS}
SHORT_MONTH = r"(?i:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec)"
_ANY_MONTH = rf"(?i:{'|'.join(_MONTHS)}|{SHORT_MONTH})"
# In lower case, "may" and "march" are verbs unless a year, a day or a preposition says not.
_NO_VERB = (
    rf"(?!ma(?:y|r|rch)\b)|(?=\w+\.? (?:(?:\d\d?,? )?{YEAR}\b|\d\d?(?:st|nd|rd|th)\b))"
    rf"|(?=\w+ {DAY}(?![\w%]|{PLURAL}| (?:km|more|abreast)\b))"
    r"|(?<=\b(?:on|by|in|until|since|from|due|before|after|is)(?: the)?(?: \d\d?\w{0,2}(?: of)?)? )"
    r"(?!\w+ (?:be|have|not)\b)|(?<=\d(?:st|nd|rd|th) of )"
)
MONTH = rf"\b(?={_ANY_MONTH}\b)(?:{_NO_VERB}){_ANY_MONTH}\b"
_DAY = rf"({DAY})(?i:st|nd|rd|th)?"
_NAMED = rf"(?<month>{_ANY_MONTH})"
_MERIDIEM = r"(?i:[ap]\.m\b\.?|[ap]m\b)"
_WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_FULL_NAMES |= {day[:3].lower(): day for day in _WEEKDAYS}
_SHORT_WEEKDAY = "Mon|Tues?|Wed|Thu(?:rs?)?|Fri|Sat|Sun"
_WEEKDAY = rf"(?:{'|'.join(_WEEKDAYS)}|{_SHORT_WEEKDAY}|Tu|Th)"
WEEKDAY_RANGE = rf"\b({_SHORT_WEEKDAY})\.?[-–]({_SHORT_WEEKDAY})\b"
_BEFORE_SHORT_DATE = rf"(?<=(?i:\b(?:on|due|until|dated) )|\b{_WEEKDAY}\.?,? \(?)"
_CLOCK = r"(?:[01]?\d|2[0-4]):[0-5]\d"


def _year(year: str) -> str:
    return english_pairs(int(year)) if year[0] != "0" else f"oh {year[1]}"


def _date(year: str, month: str, day: str) -> str:
    return f"{_MONTHS[int(month) - 1]} {english_ordinal(int(day))}, {_year(year)}"


def _slashed_date(match: Match) -> str | None:
    """Month first, as in the US, unless dots or a number above 12 show the day to be first."""
    first, separator, second, year = match.groups()
    month, day = (second, first) if int(first) > 12 or separator == "." else (first, second)
    if int(month) > 12 or (len(year) == 2 and separator != "/"):
        return None
    return _date(year, month, day)


def _joined_date(match: Match) -> str:
    """A date such as 12-Feb-2025, in any order."""
    words = _FULL_NAMES[match["month"][:3].lower()]
    if match["day"]:
        words += f" {english_ordinal(int(match['day']))}" + "," * bool(match["year"])
    return f"{words} {_year(match['year'])}" if match["year"] else words


def _days(match: Match) -> str:
    return " to ".join(english_ordinal(int(day)) for day in match.groups() if day)


def _days_of(match: Match) -> str:
    has_article = match.string[: match.start()].lower().endswith("the ")
    return f"{'' if has_article else 'the '}{_days(match)} of "


def _time(match: Match) -> str:
    hour, minute = int(match["hour"]), int(match["minute"] or 0)
    if not (hour % 24 or minute or match["second"] or match["half"]):
        return "midnight"
    second = int(match["second"] or 0)
    words = [english_cardinal(hour)]
    if minute:
        words.append(("oh " if minute < 10 else "") + english_cardinal(minute))
    elif (second or not match["half"]) and not match.string.startswith(" o'clock", match.end()):
        words.append("o'clock" if 0 < hour <= 12 else "hundred")
    if second:
        words.append(f"and {english_cardinal(second)} second{'s' * (second > 1)}")
    if half := match["half"]:
        # With its dots it stays an abbreviation, whose last dot may also end the sentence.
        words.append(half if "." in half else half.upper())
    return " ".join(words)


def _duration(match: Match) -> str:
    """A length of time such as 2:03:59. wetext would say "twenty one hour"."""
    counts = zip(map(int, match[0].split(":")), ("hour", "minute", "second"), strict=True)
    parts = [f"{english_cardinal(n)} {unit}{'s' * (n > 1)}" for n, unit in counts if n]
    return " and ".join(filter(None, [" ".join(parts[:-1]), *parts[-1:]])) or "zero seconds"


def _month_first(match: Match) -> str:
    day, mark, month = match.groups()
    return f"{month}{mark}{day}"


# Where the day is written first, these go before all other rules and put the month first.
DAY_FIRST: RuleList = [
    (
        rf"(?<![\w/.:=-])({DAY})([-/])({MONTH_NUMBER})(?=\2(?:{YEAR}|(?<=/)\d\d){ENDS})",
        _month_first,
    ),
    (rf"{_BEFORE_SHORT_DATE}({DAY})(/)({MONTH_NUMBER}){ENDS}(?! of\b)", _month_first),
]

DATES: RuleList = [
    (WEEKDAY_RANGE, lambda match: " to ".join(_FULL_NAMES[d[:3].lower()] for d in match.groups())),
    (
        rf"{ALONE}(?<![A-Za-z])(?:(?<day>{DAY})(?<mark>[-/.]?){_NAMED}\g<mark>(?<year>{YEAR}|\d\d)"
        rf"|(?<year>{YEAR})[-/]{_NAMED}[-/](?<day>{DAY})|(?<!{MONTH} )(?<day>{DAY})-{_NAMED}(?! \d)"
        rf"|{_NAMED}[-/](?:(?<day>{DAY})(?:[-/](?<year>{YEAR}|\d\d))?|(?<year>{YEAR})))\b{ENDS}",
        _joined_date,
    ),
    (rf"(?<=\d){DASH}(?={MONTH}|[Pp]resent\b)", " to "),
    (
        rf"{ALONE}({YEAR})([-/.])({MONTH_NUMBER})\2({DAY})(?:T(?=\d)|{ENDS})",
        lambda match: _date(match[1], match[3], match[4]) + " at " * match[0].endswith("T"),
    ),
    (rf"{ALONE}({DAY})([-/.])({DAY})\2({YEAR}|\d\d){ENDS}", _slashed_date),
    (
        rf"{_BEFORE_SHORT_DATE}({MONTH_NUMBER})/({DAY}){ENDS}(?! of\b)",
        lambda match: f"{_MONTHS[int(match[1]) - 1]} {english_ordinal(int(match[2]))}",
    ),
    (
        rf"(?={MONTH})(?:({SHORT_MONTH})\b\.?(?= \d)|(?<=\d(?:st|nd|rd|th)? )({SHORT_MONTH})\b)",
        lambda match: _FULL_NAMES[(match[1] or match[2])[:3].lower()],
    ),
    (
        rf"{ALONE}(0[1-9]|1[0-2](?=/{YEAR})|(?<=(?i:exp\w*\.?|thru):? )1[0-2])/({YEAR}|\d\d){ENDS}",
        lambda match: f"{_MONTHS[int(match[1]) - 1]} {english_pairs(int(match[2]))}",
    ),
    (rf"(?<={MONTH} ){_DAY}(?:{DASH}{_DAY})?\b{ENDS}(?! ?{_MERIDIEM}|%)", _days),
    (rf"{ALONE}\b{_DAY}(?:{DASH}{_DAY})? (?:of )?(?={MONTH})", _days_of),
]

TIMES: RuleList = [
    (
        rf"(?<={_CLOCK}|\d ?{_MERIDIEM}){DASH}(?=\d)|(?<=\d){DASH}(?=[\d:]+ ?{_MERIDIEM})",
        " to ",
    ),
    (
        rf"{ALONE}(?<!\b(?:at|by|until|from|to|since) +){_CLOCK}:[0-5]\d{ENDS}"
        rf"(?! ?{_MERIDIEM}| ?(?:Z|UTC|GMT)\b| to )",
        _duration,
    ),
    (
        rf"{ALONE}(?<hour>[01]?\d|2[0-4])(?:(?::|\.(?=\d\d ?{_MERIDIEM}))(?<minute>[0-5]\d)"
        rf"(?::(?<second>[0-5]\d))?(?!\d|:\d)|(?= ?{_MERIDIEM}))"
        rf"(?: ?(?<half>{_MERIDIEM}))?",
        _time,
    ),
]
