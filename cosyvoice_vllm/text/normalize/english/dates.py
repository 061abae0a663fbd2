"""English rules for dates, times of day, years, decades and quarters."""

from cosyvoice_vllm.text.normalize.english.cues import ABOUT, COUNT_CUE, NO_NOUN, PLURAL
from cosyvoice_vllm.text.normalize.numerals import (
    english_cardinal,
    english_ordinal,
    english_pairs,
    verbalize,
)
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, DAY, ENDS, MONTH_NUMBER, YEAR, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCY, UNIT
from cosyvoice_vllm.text.patterns import Match, Pattern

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
_MONTH = rf"\b(?={_ANY_MONTH}\b)(?:{_NO_VERB}){_ANY_MONTH}\b"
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

_SEASON = "spring|summer|fall|autumn|winter|christmas|easter"
_AFTER_SURE_CUE = Pattern(
    rf"(?<={_MONTH}\.?(?: [\w -]{{1,32}},| of| \w+(?:st|nd|rd|th))?,? "
    rf"|(?i:\b(?:(?:{_SEASON}|class|war|revolutions?|act|treaty|battle|fire|panic|census) of"
    r"|the year(?: is| was| of)?|circa|ca?\.|a\.d\.|anno"
    r"|(?:dat(?:es?|ed|ing)|goes) (?:back )?(?:to|from))"
    r"|©) ?|\b(?:In|By|Since|Until|Around|Before|After) (?!\d\d00))"
)
_AFTER_YEAR_CUE = Pattern(
    r"(?<=(?i:\b(?:in|since|by|from|until|till|before|after|during|year|early|late|mid|between"
    r"|prior to|throughout|(?:in|since|from|until|till|before|after) (?:about|around)"
    rf"|{_SEASON}|as of|ad|born|died|dated|q\d|fy|(?:built|founded|written|painted|made|born|died"
    r"|began|composed|published|invented|established|completed|settled|arrived|introduced)"
    r"(?: \w+)? (?:around|about))[ -]|\()"
    rf"|\b{YEAR} (?:and|to|or|through) )"
)
_AFTER_ROUGH_CUE = Pattern(r"(?<=\b(?:around|about|near|towards?|of|[Ii]t was) )")
_AFTER_DETERMINER = Pattern(r"(?<=(?i:\b(?:the|an?|our|its|their|his|her|your|my)|'s) )")
_AFTER_COUNT_CUE = Pattern(rf"(?<={COUNT_CUE})")
# Where an old year would be a surprise.
_AFTER_AMOUNT = Pattern(
    r"(?<=(?:(?i:\b(?:is|are|(?<!it |that )was|were|be|equals?|ha[sd]|have|got|gets?|than|number"
    r"|plus|minus|times|add|subtract|multiply|divide|divided by|(?:root|half|factors?|percent) of"
    rf"|(?:up|rose|grew|fell|comes?) to|needs?|only|all|another))|[=+×⋅÷%]|% of){ABOUT} )"
)
_BEFORE_COUNTED = Pattern(rf"(?! (?:revolutions|elections|riots|uprisings)\b){PLURAL}")
_PAST = (
    "saw|brought|began|came|drew|left|made|took|gave|led|set|put|broke|swept|struck|hit|shook|sent"
    "|became|went|fell|held|kept|found|did|could|may|must|still|also|never|alone"
)
_BEFORE_NO_NOUN = Pattern(rf"(?! ?[-+×⋅÷]){NO_NOUN}| (?:[A-Z]|(?:{_PAST})\b)")
_BEFORE_ERA = Pattern(r" (?:AD|BCE?|CE|A\.D|B\.C)\b")

_SHORT_DECADE = r"['’]?\d0['’]?s\b"
_DECADE = rf"(?:(?:1\d|20)\d0['’]?s\b|{_SHORT_DECADE})"
_PART = r"(?:(?:early|mid|late)[ -])?"
_LINK = rf"(?:,? (?:and|or|to|through) (?:the )?|, |{DASH}|/){_PART}"
_AFTER_DECADE_CUE = Pattern(
    r"(?<=(?i:\b(?:the|his|her|their|your|my|our|early|late|mid|low|high|upper|lower|over"
    rf"|under)[ -])(?:\d0 to )?|\b{YEAR}(?:['’]?s)?{_LINK})"
)
_BEFORE_DECADE_CUE = Pattern(
    rf"(?:{_LINK}{_DECADE})* (?:music|songs?|hits|rock|pop|bands?|kids?|movies?|films?|fashion"
    r"|style|nostalgia|era|vibes?|party|sitcoms?|cartoons?|classics?)\b"
)
_AFTER_LONG_DECADE = Pattern(rf"(?<=(?:\b{YEAR}|00)['’]?s{_LINK})")
_IN_DECADES = Pattern(rf"(?<=\b{_DECADE}{_LINK})|{_SHORT_DECADE}{_LINK}{_DECADE}")
_AFTER_DURATION_CUE = Pattern(
    r"(?<=(?i:\b(?:wait\w*|takes?|took|for|every|timeout|rest|hold|last(?:s|ed)?|within|after|delay"
    rf"|intervals?|pause|about|in)(?: is| of|:)?){ABOUT} (?:{_SHORT_DECADE}{_LINK})*)"
)


def _year(year: str) -> str:
    return english_pairs(int(year)) if year[0] != "0" else f"oh {year[1]}"


def _date(year: str, month: str, day: str) -> str:
    return f"{_MONTHS[int(month) - 1]} {english_ordinal(int(day))}, {_year(year)}"


def _slashed_date(match: Match) -> str | None:
    """Read a date month first, unless dots or a number above 12 show the day to be first."""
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


def _is_year(match: Match) -> bool:
    value = int(match[0])
    if _AFTER_SURE_CUE.at_start(match) or _BEFORE_ERA.at_end(match):
        return True
    is_counting = _BEFORE_COUNTED.at_end(match)
    has_cue = _AFTER_YEAR_CUE.at_start(match)
    if _AFTER_COUNT_CUE.at_start(match):
        return False
    if 1900 <= value < 2040:
        return has_cue or not is_counting or _AFTER_DETERMINER.at_start(match)
    if is_counting or has_cue:
        return not is_counting
    if not value % 100:  # "thirteen hundred" is also right for a count
        return value > 1000 and _AFTER_ROUGH_CUE.at_start(match)
    if _AFTER_DETERMINER.at_start(match):
        return True
    is_bare = _BEFORE_NO_NOUN.at_end(match) and not _AFTER_AMOUNT.at_start(match)
    return is_bare and 1024 < value < 1900


def _year_range(match: Match) -> str | None:
    first, last = int(match[1]), int(match[2])
    if len(match[2]) == 1:  # 1852-3
        is_range = last > first % 10 and "/" not in match[0]
        return f"{english_pairs(first)} to {english_pairs(last)}" if is_range else None
    is_counting = _BEFORE_COUNTED.at_end(match) and not first % 50 + last % 50
    if is_counting or (last < 100 and last <= first % 100 and first % 100 != 99):
        return None
    return f"{english_pairs(first)} to {english_pairs(last)}"


def _plural(value: int) -> str:
    words = english_pairs(value)
    if words.endswith("y"):
        return words[:-1] + "ies"
    return words + ("es" if words.endswith("x") else "s")


def _is_decade(match: Match) -> bool:
    """Whether a form such as 30s is a decade. It may also be seconds."""
    if len(match[1]) == 4 or not match[0][0].isdigit() or _BEFORE_DECADE_CUE.at_end(match):
        return True
    if match[1] == "10" and not _AFTER_LONG_DECADE.at_start(match):
        return False
    is_listed = _IN_DECADES.at_start(match) and not _AFTER_DURATION_CUE.at_start(match)
    return is_listed or _AFTER_DECADE_CUE.at_start(match)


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
        rf"|(?<year>{YEAR})[-/]{_NAMED}[-/](?<day>{DAY})"
        rf"|(?<!{_MONTH} )(?<day>{DAY})-{_NAMED}(?! \d)"
        rf"|{_NAMED}[-/](?:(?<day>{DAY})(?:[-/](?<year>{YEAR}|\d\d))?|(?<year>{YEAR})))\b{ENDS}",
        _joined_date,
    ),
    (rf"(?<=\d){DASH}(?={_MONTH}|[Pp]resent\b)", " to "),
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
        rf"(?={_MONTH})(?:({SHORT_MONTH})\b\.?(?= \d)|(?<=\d(?:st|nd|rd|th)? )({SHORT_MONTH})\b)",
        lambda match: _FULL_NAMES[(match[1] or match[2])[:3].lower()],
    ),
    (
        rf"{ALONE}(0[1-9]|1[0-2](?=/{YEAR})|(?<=(?i:exp\w*\.?|thru):? )1[0-2])/({YEAR}|\d\d){ENDS}",
        lambda match: f"{_MONTHS[int(match[1]) - 1]} {english_pairs(int(match[2]))}",
    ),
    (rf"(?<={_MONTH} ){_DAY}(?:{DASH}{_DAY})?\b{ENDS}(?! ?{_MERIDIEM}|%)", _days),
    (rf"{ALONE}\b{_DAY}(?:{DASH}{_DAY})? (?:of )?(?={_MONTH})", _days_of),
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

YEARS: RuleList = [
    (r"\b(?:[1-4]Q|[12]H)\d\d\b", lambda match: verbalize(match[0], "en")),
    (
        r"\b(?:10|100|1,?000)s(?= of )",
        lambda m: english_cardinal(10 ** m[0].count("0")).split()[-1] + "s",
    ),
    (r"(?<= )['’](\d\d)\b(?!['’])", lambda match: match[1]),
    (rf"(?<=\b{_DECADE}|\b(?:1\d|20)?\d0){DASH}(?={_PART}{_DECADE})", "to"),
    (rf"(?<=\b{_DECADE})/(?={_DECADE})", "and"),
    (
        rf"{ALONE}['’‘]?((?:1\d|20)?\d0)(?:['’]|(?<=19[1-9]0) )?s\b",
        lambda match: _plural(int(match[1]) or 2000) if _is_decade(match) else None,
    ),
    # More than one of a model, as in "two F-16s".
    (r"(?<=\b(?:[A-Z]\w{0,2}|[a-z])-)([1-9]\d{0,2})s\b", lambda match: _plural(int(match[1]))),
    (rf"{ALONE}(?<!{CURRENCY})({YEAR})(?:{DASH}|/)({YEAR}|\d\d?){ENDS}(?! ?{UNIT})", _year_range),
    (
        rf"{ALONE}(?<!{CURRENCY} ?|(?<!\w)\.|divided by +){YEAR}{ENDS}"
        rf"(?! ?{UNIT}| ?[x×+=](?![a-z])| +divided by|[A-Za-z])",
        lambda match: english_pairs(int(match[0])) if _is_year(match) else None,
    ),
]
