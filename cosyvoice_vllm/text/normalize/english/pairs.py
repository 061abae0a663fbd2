"""English rules for two numbers with a slash or a colon: idioms, ratios, verses and fractions."""

from cosyvoice_vllm.text.normalize.numerals import english_cardinal, english_fraction
from cosyvoice_vllm.text.normalize.rules import ALONE, ENDS, RuleList
from cosyvoice_vllm.text.patterns import Match

_BOOKS = (
    "Genesis|Exodus|Leviticus|Numbers|Deuteronomy|Joshua|Judges|Samuel|Kings|Chronicles|Job|Psalms?"
    "|Proverbs|Ecclesiastes|Isaiah|Jeremiah|Ezekiel|Daniel|Micah|Matthew|Mark|Luke|John|Acts|Romans"
    "|Corinthians|Galatians|Ephesians|Philippians|Colossians|Thessalonians|Timothy|Hebrews|James"
    "|Peter|Revelation|Quran|Surah"
)
_BEFORE_RATIO = (
    r"(?i:\b(?:ratios?|scale|odds|dilut\w+|mix\w*|proportion|aspect)"
    r"(?: (?!at\b|by\b|until\b)[a-z-]+){0,6}:? |\b(?:dilute\w*|mixed) (?:it )?at )"
)
_RATIO_NOUN = (
    r"(?: [a-z-]+(?= ratio))?"
    r"[ -](?:ratio|scale|odds|dilution|mix|mixture|solution|aspect|model|replica|diecast|map|split)"
)
_METER = r"(?:[2-9]|12)/(?:2|4|8|16)"
_MUSIC = (
    r"(?i:signature|met(?:er|re)|waltz|jig|march|song|piece|tune|beat|rhythm|written|played|groove"
    r"|feel\b|count(?= it in))"
)


def _side_by_side(match: Match) -> str:
    """The numbers of the match, one after the other."""
    return " ".join(english_cardinal(int(number)) for number in match.captures("number"))


def _shares(match: Match) -> str | None:
    """Two shares of a hundred, as in "a 60/40 split"."""
    return _side_by_side(match) if sum(map(int, match.captures("number"))) == 100 else None


def _fraction(numerator: int, denominator: int, whole: str | None) -> str:
    words = english_fraction(numerator, denominator)
    if not whole:
        return words
    return f"{whole} and {'a ' + words[4:] if words in ('one half', 'one quarter') else words}"


def _sure_fraction(match: Match) -> str:
    """Read what is surely a fraction: it has an ordinal's ending, or comes from a formula."""
    whole, numerator, denominator = match[1], int(match[2]), int(match[3].replace(",", ""))
    if denominator > 1 and (numerator < denominator or "/" in match[0]):
        return _fraction(numerator, denominator, whole)
    return f"{whole + ' and ' if whole else ''}{match[2]} over {match[3]}"


def _slashed(match: Match) -> str | None:
    whole, numerator, denominator = match[1], int(match[2]), int(match[3])
    is_score = denominator in (5, 10, 100) and not match.string.startswith(" of", match.end())
    if not whole and numerator <= denominator and is_score:
        return f"{match[2]} out of {match[3]}"
    if whole and numerator > denominator:
        return f"{whole} and {match[2]} over {match[3]}"
    if not 0 < numerator < denominator:
        return None
    if denominator > 16 and denominator not in (32, 64) and not whole:
        return f"{match[2]} out of {match[3]}"
    return _fraction(numerator, denominator, whole)


_PAIR = r"(?<number>\d+)[/:](?<number>\d+)"

# Before dates and times, which they look like.
IDIOMS: RuleList = [
    (
        rf"{ALONE}(?:(\d{{1,3}})[ -])?(\d{{1,3}})/(\d{{1,3}}(?:,\d{{3}}){{1,2}}|\d{{1,7}})"
        r"(?i:(?:st|nd|rd|th)s?)\b",
        _sure_fraction,
    ),
    (rf"{ALONE}(?=24/7){_PAIR}(?:/(?<number>365))?{ENDS}", _side_by_side),
    (
        rf"{ALONE}(?=[79]/11\b(?! of the)|7/7 (?i:bomb|attack)|20/\d+ (?:vision|eyesight))"
        rf"{_PAIR}{ENDS}",
        _side_by_side,
    ),
    (
        rf"{ALONE}(?:(?={_METER}(?:(?:,| or| and) {_METER})*[ -](?:time\b|{_MUSIC}|bars?\b))"
        rf"|(?<=\b{_MUSIC}\w*(?: [a-z]+){{0,3}} (?:in|is|of|to) )(?={_METER}(?! of))){_PAIR}{ENDS}",
        _side_by_side,
    ),
    (rf"{ALONE}(?<!\b(?:scored?|got) )(?=[1-9][05]/|[5-9][05]:){_PAIR}{ENDS}", _shares),
    (rf"(?<=\b(?:{_BOOKS}) )(?=\d+:[1-9]){_PAIR}(?! ?[ap]\.?m\b)", _side_by_side),
    (rf"(?<={_BEFORE_RATIO}[\d:]*\d):(?=[1-9])|(?<=\d):(?=[\d:,]+{_RATIO_NOUN})", " to "),
    (r"(?<=\b1):(?=\d+,\d{3}\b|\d+ [a-z]+[ -]to[ -]water\b)", " to "),
    (r"(?<=\b(?<!(?:at|by|until|from|to) )16):(?=10 (?:screen|display|monitor|panel))", " to "),
    (r"(?<=\bodds (?:of |are |were )?\d+)/(?=\d)|(?<=\d)/(?=\d+ (?:odds|favou?rite))", " to "),
]

FRACTIONS: RuleList = [
    (r"(?<![\d.^√]|⁄)(?:(\d{1,3}) )?(\d{1,3})⁄(\d{1,4})(?![\d^]|\.\d)", _sure_fraction),
    (rf"{ALONE}(?:(\d{{1,3}})[ -])?(\d{{1,3}})/(\d{{1,3}})(?!\d|[.,:/]\d)", _slashed),
    (rf"{ALONE}(\d\d)\K/(?=\1{ENDS})", " "),
    (r"(?<=\d\.\d)/(?=(?:5|10)\b)", " out of "),
    (rf"{ALONE}\d+\K/(?=\d+{ENDS})", " over "),
]
