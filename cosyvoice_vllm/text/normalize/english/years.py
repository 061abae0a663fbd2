"""English rules for years, decades and quarters."""

from cosyvoice_vllm.text.normalize.english.cues import ABOUT, COUNT_CUE, NO_NOUN, PLURAL
from cosyvoice_vllm.text.normalize.english.dates import MONTH
from cosyvoice_vllm.text.normalize.grammar import verbalize
from cosyvoice_vllm.text.normalize.numerals import english_cardinal, english_pairs
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, ENDS, YEAR, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCY, UNIT
from cosyvoice_vllm.text.patterns import Match, Pattern

_SEASON = "spring|summer|fall|autumn|winter|christmas|easter"
_AFTER_SURE_CUE = Pattern(
    rf"(?<={MONTH}\.?(?: [\w -]{{1,32}},| of| \w+(?:st|nd|rd|th))?,? "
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
    """30s may also be seconds."""
    if len(match[1]) == 4 or not match[0][0].isdigit() or _BEFORE_DECADE_CUE.at_end(match):
        return True
    if match[1] == "10" and not _AFTER_LONG_DECADE.at_start(match):
        return False
    is_listed = _IN_DECADES.at_start(match) and not _AFTER_DURATION_CUE.at_start(match)
    return is_listed or _AFTER_DECADE_CUE.at_start(match)


RULES: RuleList = [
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
