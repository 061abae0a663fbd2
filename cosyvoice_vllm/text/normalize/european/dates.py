"""Each language's own rules for dates, times of day, years and ordinals."""

from cosyvoice_vllm.text.normalize.european.words import MONTHS
from cosyvoice_vllm.text.normalize.numerals import spell
from cosyvoice_vllm.text.normalize.rules import ALONE, DASH, DAY, ENDS, MONTH_NUMBER, YEAR, RuleList
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.tags import PAUSE

_HOUR = r"(?<hour>[01]?\d|2[0-4])"
_MINUTE = r"(?<minute>[0-5]\d)"
_CLOCK = rf"{ALONE}{_HOUR}:{_MINUTE}(?!\d|:\d)"
_DATE = (
    rf"{ALONE}(?:(?<day>{DAY})[./](?<month>{MONTH_NUMBER})[./](?<year>{YEAR})"
    rf"|(?<year>{YEAR})-(?<month>{MONTH_NUMBER})-(?<day>{DAY})){ENDS}"
)
# How each language writes a date with the month's name. The later rules read that.
_LONG_DATES = {"de": "{}. {} {}", "es": "{} de {} de {}", "ru": "{} {} {} года"}

_GERMAN_ARTICLE = (
    r"(?i:der|die|das|[ai]m|vom|zu[mr]|beim|de[mns]|(?:[msdk]?ein|ihr|unser|jed)e[mnrs]?)"
)
_AFTER_NOMINATIVE = Pattern(
    r"(?<=\b(?i:(?<!\b(?:in|an|auf|mit|von|bei|nach) )der|die|das|\w?eine|ihre|jede) )"
)
_AFTER_INFLECTED = Pattern(rf"(?<=\b(?:{_GERMAN_ARTICLE}|bis|ab|seit|und) )")
_RUSSIAN_ENDINGS = {"й": "masculine", "я": "feminine", "е": "neuter", "ю": "feminine-accusative"}
_RUSSIAN_ENDINGS |= {"го": "masculine-genitive", "му": "masculine-dative"}
_RUSSIAN_ENDINGS |= {"м": "masculine-locative", "х": "plural-genitive"}
_RUSSIAN_YEARS = {"год": "й", "года": "го", "году": "м"}
_AFTER_IN = Pattern(r"(?<=\b[Вв] )")
_AFTER_TOWARDS = Pattern(r"(?<=\b[Кк] )")


def _month(language: str) -> str:
    return rf"(?:{'|'.join(MONTHS[language].values())})\b"


def _time(match: Match, language: str, form: str, hours: str, link: str = "") -> str:
    """The hour in its `form`, the word for hours, and the minutes after their `link`."""
    minute = int(match["minute"] or 0)
    words = [spell(int(match["hour"]), language, form), hours]
    if minute:
        words += [link, spell(minute, language)]
    return " ".join(filter(None, words))


def _french_time(match: Match) -> str:
    return _time(match, "fr", "cardinal-feminine", "heures" if int(match["hour"]) > 1 else "heure")


def _russian_time(match: Match) -> str:
    minute = int(match["minute"])
    return f"{int(match['hour'])} {'ноль ' * (minute < 10)}{spell(minute, 'ru')}"


def _german_ordinal(match: Match) -> str:
    if _AFTER_NOMINATIVE.at_start(match):
        form = "ordinal"
    else:
        form = "ordinal-n" if _AFTER_INFLECTED.at_start(match) else "ordinal-r"
    return spell(int(match[1]), "de", form)


def _gendered_ordinal(match: Match, language: str) -> str:
    form = "ordinal-feminine" if match["feminine"] else "ordinal-masculine"
    return spell(int(match[1]), language, form)


def _russian_ordinal(value: str, ending: str) -> str:
    words = spell(int(value), "ru", f"ordinal-{_RUSSIAN_ENDINGS[ending]}")
    return words.removeprefix("одна ")


def _russian_year(match: Match) -> str:
    word = match["word"] or ("году" if _AFTER_IN.at_start(match) else "года")
    ending = "му" if _AFTER_TOWARDS.at_start(match) else _RUSSIAN_YEARS[word]
    return f"{_russian_ordinal(match[1], ending)} {'году' if ending == 'му' else word}"


_RULES: dict[str, RuleList] = {
    "de": [
        (
            rf"{ALONE}{_HOUR}(?:[:.]{_MINUTE})? Uhr\b|{_CLOCK}",
            lambda match: _time(match, "de", "cardinal-masculine", "Uhr"),
        ),
        (rf"(?<=\d\.){DASH}(?=\d\d?\. )", "bis"),
        # At the start of a line, the dot was taken for that of a list.
        (
            rf"{ALONE}({DAY})(?:\. ?|{PAUSE})(?=(?:(?:bis|und) \d\d?\. )?{_month('de')})",
            _german_ordinal,
        ),
        (rf"(?<=\b{_GERMAN_ARTICLE} )(\d{{1,2}})\.(?= \p{{L}})", _german_ordinal),
        (
            rf"{ALONE}1[1-9]\d\d{ENDS}(?! ?[%€$£]| (?!bis)\p{{Lu}}| [km]?[mg]\b)"
            rf"|(?<=\b(?:Jahre?|[Ss]eit|{_month('de')}) )1[1-9]\d\d{ENDS}",
            lambda match: spell(int(match[0]), "de", "numbering-year"),
        ),
    ],
    "fr": [
        (rf"{ALONE}{_HOUR} ?h(?: ?{_MINUTE})?\b|{_CLOCK}", _french_time),
        (rf"{ALONE}1(?= {_month('fr')})", "premier"),
        (
            r"(?<!\d)(\d{1,3})(?:(?<feminine>[èe]?re)|er|i?[èe]me|e)\b",
            lambda match: _gendered_ordinal(match, "fr"),
        ),
    ],
    "es": [
        (rf"{_CLOCK}(?: ?h\b)?", lambda match: _time(match, "es", "cardinal-feminine", "", "y")),
        (
            r"(?<!\d)(\d{1,2})\.?er\b",
            lambda match: spell(int(match[1]), "es", "ordinal-masculine-adjective"),
        ),
        (
            r"(?<!\d)(\d{1,3})(?:\.?(?<feminine>ª)|\.°|(?<=\b(?:[Ee]l|del|al) \d+)°)",
            lambda match: _gendered_ordinal(match, "es"),
        ),
    ],
    "it": [
        (
            rf"{_CLOCK}|(?<=\b(?:alle|dalle|ore) ){_HOUR}\.{_MINUTE}(?!\d)",
            lambda match: _time(match, "it", "cardinal-feminine", "", "e"),
        ),
        (rf"{ALONE}1°?(?= {_month('it')})", "primo"),
        (
            r"(?<!\d)(\d{1,3})(?:(?<feminine>ª)|(?<=\b(?i:il|[dn]el|d?al|sul) \d+)°)",
            lambda match: _gendered_ordinal(match, "it"),
        ),
    ],
    "ru": [
        (_CLOCK, _russian_time),
        (
            rf"{ALONE}({YEAR}) ?(?:(?<word>год[ау]?)\b|г(?:\.(?= \p{{Ll}}|,)|(?=\.)))",
            _russian_year,
        ),
        (rf"{ALONE}({DAY})(?= {_month('ru')})", lambda match: _russian_ordinal(match[1], "го")),
        (
            rf"(?<!\d)(\d{{1,4}})-[оыа]?({'|'.join(_RUSSIAN_ENDINGS)})\b",
            lambda match: _russian_ordinal(match[1], match[2]),
        ),
    ],
}


def rules(language: str) -> RuleList:
    def long_date(match: Match) -> str:
        month = MONTHS[language][match["month"].lstrip("0")]
        return _LONG_DATES.get(language, "{} {} {}").format(int(match["day"]), month, match["year"])

    return [(_DATE, long_date), *_RULES[language]]
