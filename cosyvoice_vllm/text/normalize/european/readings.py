"""How numbers, money, measures and symbols are read in the five languages."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache

from cosyvoice_vllm.text.normalize.european import dates
from cosyvoice_vllm.text.normalize.european.words import (
    CURRENCIES,
    SCALES,
    SUBUNITS,
    SYMBOLS,
    UNITS,
    WORDS,
    Noun,
)
from cosyvoice_vllm.text.normalize.numerals import is_digit_string, spell
from cosyvoice_vllm.text.normalize.rules import (
    ALONE,
    DASH,
    ENDS,
    SUPERSCRIPT,
    UNREAD,
    UNSPOKEN,
    VULGAR_FRACTION,
    YEAR,
    RuleList,
    Rules,
    compile_rules,
    padded,
    piecewise,
    symbol_rule,
)
from cosyvoice_vllm.text.patterns import Match, Pattern, any_of

# 1.234,5 and 1 234,5, or as in English where that cannot be mistaken: 1,234.5 and 3.14.
NUMBER = (
    r"(?<!\d)(?:[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,}(?!\d))"
    r"|[1-9]\d{0,2}(?:[. '’]\d{3})+(?!\d)(?:,\d+)?|\d+(?:[.,]\d+)?)"
)
_DECIMAL = re.compile(r"(.*)[.,](\d+)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:[. '’]\d{3})+|(?:,\d{3}){2,})")
_RUSSIAN_PLACES = ("десят", "сот", "тысячн")

_SHORTENED = "Tsd|Mio|Mrd|Std|Min|тыс|млн|млрд|руб|мин"
# A dot that need not end its clause: that of an ordinal or of an abbreviation.
OPEN_END = Pattern(rf"(?:(?<![\d.,:])\d\d?|\b(?:{_SHORTENED})|\d ?г)\. $")

_AFTER_GENITIVE_CUE = Pattern(
    r"(?<=\b(?i:до|от|из|с|около|более|менее|больше|меньше|свыше|после|без|для|порядка) )"
)
# A number agrees with the word after it, whose gender is guessed from its ending.
_FEMININE = {
    "de": r" \p{Lu}\w*(?:e|ung|heit|keit|ion|Person|Nacht)\b",
    "fr": r" \w*(?:heure|minute|seconde|semaine|personne|page|nuit|foi|ion|ée|té|tte|nce)s?\b",
    "es": r" (?!(?:día|mapa|\w+[ae]ma|idioma|para|hasta|contra)s?\b)\w{2,}(?:as?|ión|iones|dad)\b",
    "it": r" (?!(?:\w+[ae]ma|alla|della|sulla)\b)\w{2,}(?:a|ione)\b",
    "ru": r"(?:(?<=1) \w{2,}[ая]|(?<=2) \w{2,}[ыи])\b",
}
_NOUN = {
    "de": r" \p{Lu}",
    "es": r" (?!(?:del|por|con|más|menos|que|entre|para|hasta|sobre|igual)\b)\p{L}{3}",
    "it": r" (?!(?:per|più|meno|che|con|del\w*|all\w|uguale|diviso)\b)\p{L}{3}",
}


def _one_of(names: Iterable[str]) -> str:
    return rf"(?:{any_of(names)})(?!(?<=\p{{L}})['’]?\p{{L}})"


def _split_number(written: str) -> tuple[str, str]:
    """The digits before and after the decimal mark."""
    decimal = None if _GROUPED.fullmatch(written) else _DECIMAL.fullmatch(written)
    whole, fraction = decimal.groups() if decimal else (written, "")
    return re.sub(r"\D", "", whole), fraction


def _russian_form(last_two: int, noun: Noun, is_genitive: bool) -> str:
    last = 0 if 10 < last_two < 15 else last_two % 10
    if is_genitive:
        return noun.few if last == 1 else noun.many
    return noun.one if last == 1 else noun.few if 2 <= last <= 4 else noun.many


class _Readings:
    """One language's rules, and the wording of what they match."""

    def __init__(self, language: str) -> None:
        self._language = language
        self._words = WORDS[language] | SYMBOLS[language]
        # A scale may be written short, or in any of its forms.
        self._scales = {form: noun for noun in SCALES[language].values() for form in noun[:3]}
        self._scales |= SCALES[language]
        self._feminine = Pattern(_FEMININE[language])
        self._noun = Pattern(_NOUN.get(language, " "))

    def rules(self) -> RuleList:
        words = self._words
        # Russian says a range with a pause: its "to" would need the genitive.
        link = "-" if self._language == "ru" else words["→"]
        currency = rf"(?<currency>{_one_of(CURRENCIES[self._language])})"
        unit = rf"(?<unit>{_one_of(UNITS[self._language])})"
        amount = rf"(?<number>{NUMBER})(?:[,.][-–]{{1,2}})?(?: ?(?<scale>{_one_of(self._scales)}))?"
        return [
            *piecewise(words, self._digits),
            (VULGAR_FRACTION, lambda match: unicodedata.normalize("NFKC", match[0])),
            (rf"(?<=\b(?:{_SHORTENED}))\.(?= ?[\p{{Ll}}\d,€$£₽]| (?:Euro|Dollar|[A-Z]{{3}}))", ""),
            (r"(?<=\b(?:Tsd|Mio|Mrd))\.(?= \p{L})", ""),
            (r"(?<=\d) - (?=[\d ,.+-]+=)", words["−"]),
            (rf"(?<=\d:\d\d|\dh){DASH}(?=\d)|(?<=\d){DASH}(?=[\d:.]+ ?(?:Uhr|h)\b)", words["→"]),
            (rf"(?<=\b{YEAR}){DASH}(?={YEAR}{ENDS})", link),
            *dates.rules(self._language),
            (
                r"(?<!\d ?)\+\d{1,3}(?:[ -]\(?\d{1,8}\)?){2,6}(?<=(?:\d\D{0,2}){8})",
                self._code,
            ),
            (rf"{ALONE}(?<!\d )(?:0\d+(?:[ /-]\d{{2,}})+|\d+(?:-\d+){{2,}})", self._code),
            (r"(?<![\w%°)-]|\d )-(?=[\d€$£])", words["−"]),
            (rf"(?<=\d ?[%€$£]?){DASH}(?=[€$£]?\d)", link),
            (r"(?<=\d ?(?:[%€$£₽]|EUR|руб))/(?=\p{L})", f" {words['per']}"),
            (rf"{amount} ?{currency}|(?<!\p{{L}}){currency} ?{amount}", self._money),
            (r"(?<=\d)/(?=\d+★)", words["of"]),
            (rf"{amount} ?{unit}", self._measure),
            (rf"(?<number>{NUMBER}) ?(?<scale>{_one_of(SCALES[self._language])})", self._scaled),
            (rf"{ALONE}(?![1-9]\d{{0,2}}(?:\.\d{{3}})+(?!\d))\d+(?:\.\d+){{2,}}", self._version),
            (SUPERSCRIPT, lambda match: "^" + unicodedata.normalize("NFKC", match[0])),
            (r"(?<=\d)/(?=\d)", words["÷"] if self._language == "de" else words["of"]),
            (NUMBER, self._number),
            symbol_rule(SYMBOLS[self._language]),
            (rf"(?=\p{{Sc}}){currency}", lambda m: CURRENCIES[self._language][m["currency"]].many),
            ("%", UNITS[self._language]["%"].many),
        ]

    def _digits(self, written: str) -> str:
        return " ".join(spell(int(digit), self._language) for digit in written if digit.isdigit())

    def _spelled(self, written: str, form: str = "numbering") -> str:
        """A written number in words. A whole one takes the grammatical `form`."""
        whole, fraction = _split_number(written)
        if is_digit_string(whole):
            words = self._digits(whole)
        elif self._language == "ru" and 0 < len(fraction) <= len(_RUSSIAN_PLACES):
            return self._russian_decimal(whole, fraction, form.endswith("genitive"))
        else:
            words = spell(int(whole), self._language, "numbering" if fraction else form)
        if not fraction:
            return words
        is_one_number = self._language != "de" and len(fraction) <= 2 and fraction[0] != "0"
        decimals = spell(int(fraction), self._language) if is_one_number else self._digits(fraction)
        return f"{words} {self._words[',']} {decimals}"

    def _russian_decimal(self, whole: str, fraction: str, is_genitive: bool) -> str:
        """A decimal number as wholes and parts, as in "три целых пять десятых"."""
        words = []
        for part, stem in ((whole, "цел"), (fraction, _RUSSIAN_PLACES[len(fraction) - 1])):
            noun = Noun(stem + "ая", stem + ("ой" if is_genitive else "ых"), stem + "ых", True)
            words.append(self._counted(part.lstrip("0") or "0", noun, is_genitive))
        return " ".join(words)

    def _counted(self, written: str, noun: Noun, is_genitive: bool) -> str:
        """A number and a noun that agree. Only Russian has a genitive."""
        form = "cardinal-feminine" if noun.is_feminine else "cardinal-masculine"
        whole, fraction = _split_number(written)
        if self._language == "ru":
            name = noun.few if fraction else _russian_form(int(whole[-2:]), noun, is_genitive)
        elif whole.endswith("000000") and not fraction:
            name = self._after_millions(noun)
        elif self._language == "fr":
            name = noun.one if whole in ("0", "1") else noun.many
        else:
            name = noun.one if whole == "1" and not fraction else noun.many
        return f"{self._spelled(written, form + '-genitive' * is_genitive)} {name}"

    def _after_millions(self, noun: Noun) -> str:
        """A noun as it follows a round million, as in "deux millions d'euros"."""
        if self._language == "fr" and noun.many[0] in "aeiouh":
            return f"d'{noun.many}"
        return {"fr": "de ", "es": "de ", "it": "di "}.get(self._language, "") + noun.many

    def _code(self, match: Match) -> str:
        groups = ", ".join(map(self._digits, re.findall(r"\d+", match[0])))
        return f"{self._words['+']} {groups}" if match[0][0] == "+" else groups

    def _version(self, match: Match) -> str:
        return f" {self._words['.']} ".join(map(self._spelled, match[0].split(".")))

    def _is_genitive(self, match: Match) -> bool:
        return self._language == "ru" and _AFTER_GENITIVE_CUE.at_start(match)

    def _number(self, match: Match) -> str:
        if self._feminine.at_end(match):
            form = "cardinal-feminine"
        elif self._language == "ru" or self._noun.at_end(match):
            form = "cardinal-masculine"
        else:
            form = "numbering"
        form += "-genitive" * self._is_genitive(match)
        return self._spelled(match[0], form)

    def _scaled(self, match: Match) -> str:
        return self._counted(
            match["number"], self._scales[match["scale"]], self._is_genitive(match)
        )

    def _amount(self, match: Match, noun: Noun) -> str:
        if not match["scale"]:
            return self._counted(match["number"], noun, self._is_genitive(match))
        is_thousands = self._scales[match["scale"]] == self._scales["k"]
        name = noun.many if is_thousands else self._after_millions(noun)
        return f"{self._scaled(match)} {name}"

    def _measure(self, match: Match) -> str:
        noun = UNITS[self._language][match["unit"]]
        if match["unit"] in "%‰" and self._language in ("es", "it"):  # "uno por ciento"
            return f"{self._spelled(match['number'])} {noun.one}"
        return self._amount(match, noun)

    def _money(self, match: Match) -> str:
        noun = CURRENCIES[self._language][match["currency"]]
        subunit = SUBUNITS[self._language].get(match["currency"])
        whole, cents = _split_number(match["number"])
        if match["scale"] or len(cents) != 2 or not subunit:
            return self._amount(match, noun)
        parts = []
        if whole.strip("0") or cents == "00":
            parts.append(self._counted(whole, noun, self._is_genitive(match)))
        if cents != "00":
            parts.append(self._counted(cents.lstrip("0"), subunit, self._is_genitive(match)))
        return (" " if self._language == "ru" else f" {self._words['cents']} ").join(parts)


@cache
def rules(language: str) -> Rules:
    return compile_rules([UNSPOKEN, *padded(_Readings(language).rules()), UNREAD])
