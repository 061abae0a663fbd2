"""English rules for units, with the short ones that have several meanings."""

from itertools import pairwise

from cosyvoice_vllm.text.normalize.english.cues import ABOUT, COUNT_CUE, NO_NOUN, PLURAL
from cosyvoice_vllm.text.normalize.english.money import SCALE, SHORT_SCALES, is_attribute
from cosyvoice_vllm.text.normalize.rules import DASH, SUPERSCRIPT, YEAR, RuleList
from cosyvoice_vllm.text.normalize.units import CURRENCY, UNIT, UNITS
from cosyvoice_vllm.text.patterns import Match, Pattern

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


def _unit(match: Match) -> str:
    name = UNITS[match["unit"]]
    is_one = match[0][0] == "-" or is_attribute(match) or _AFTER_ONE.at_start(match)
    return " " + (name.one if is_one else name.many)


def _time_unit(match: Match) -> str:
    is_one = _AFTER_ONE.at_start(match) or is_attribute(match)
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

# Before money, which may stand before the slash.
RATES: RuleList = [
    (rf"(?<=\d(?:{SCALE}| ?{UNIT}| ?{CURRENCY})?) ?/ ?(?=(?:{_PERIODS})\b)", " per "),
    (rf"(?<=\d [a-z]{{2,12}})/(?=(?:{_PERIODS})\b)", " per "),
    (rf"(?<=\d(?:{SCALE})?(?: ?{UNIT}| [a-z]{{2,12}})?)/({UNIT}|d\b)", _per),
]

RULES: RuleList = [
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
        lambda m: " " + SHORT_SCALES[m[0].lower()],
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
        lambda match: " " + SHORT_SCALES[match[0].lower()],
    ),
]
