"""Numbers as words. unicode-rbnf supplies CLDR's words; the form is chosen here."""

import re
from functools import cache, lru_cache

from unicode_rbnf import RbnfEngine

from cosyvoice_vllm.text.normalize.european.words import WORDS, Noun

# 1.234,5 and 1 234,5, or as in English where that cannot be mistaken: 1,234.5 and 3.14.
NUMBER = (
    r"(?<!\d)(?:[1-9]\d{0,2}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,}(?!\d))"
    r"|[1-9]\d{0,2}(?:[. '’]\d{3})+(?!\d)(?:,\d+)?|\d+(?:[.,]\d+)?)"
)
_DECIMAL = re.compile(r"(.*)[.,](\d+)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:[. '’]\d{3})+|(?:,\d{3}){2,})")
_MAX_DIGITS = 15
_RUSSIAN_PLACES = ("десят", "сот", "тысячн")


@lru_cache(maxsize=8192)
def spell(value: int, language: str, form: str = "numbering") -> str:
    """`form` names one of CLDR's rule sets, such as `ordinal-feminine`."""
    return speller(language).format_number(value, ruleset_names=[f"spellout-{form}"]).text


@cache
def speller(language: str) -> RbnfEngine:
    """CLDR's rules for a language's numbers. Cantonese uses those of Chinese."""
    return RbnfEngine.for_language("zh" if language == "yue" else language)


def digits(written: str, language: str) -> str:
    return " ".join(spell(int(digit), language) for digit in written if digit.isdigit())


def split_number(written: str) -> tuple[str, str]:
    """The digits before and after the decimal mark."""
    decimal = None if _GROUPED.fullmatch(written) else _DECIMAL.fullmatch(written)
    whole, fraction = decimal.groups() if decimal else (written, "")
    return re.sub(r"\D", "", whole), fraction


def number(written: str, language: str, form: str = "numbering") -> str:
    whole, fraction = split_number(written)
    if len(whole) > _MAX_DIGITS or (len(whole) > 1 and whole[0] == "0"):
        words = digits(whole, language)
    elif language == "ru" and 0 < len(fraction) <= len(_RUSSIAN_PLACES):
        return _russian_decimal(whole, fraction, form.endswith("genitive"))
    else:
        words = spell(int(whole), language, "numbering" if fraction else form)
    if not fraction:
        return words
    is_one_number = language != "de" and len(fraction) <= 2 and fraction[0] != "0"
    decimals = spell(int(fraction), language) if is_one_number else digits(fraction, language)
    return f"{words} {WORDS[language][',']} {decimals}"


def _russian_decimal(whole: str, fraction: str, is_genitive: bool) -> str:
    """As in "три целых пять десятых"."""
    stems = ("цел", _RUSSIAN_PLACES[len(fraction) - 1])
    return " ".join(
        counted(part.lstrip("0") or "0", noun, "ru", is_genitive=is_genitive)
        for part, stem in zip((whole, fraction), stems, strict=True)
        for noun in [Noun(stem + "ая", stem + ("ой" if is_genitive else "ых"), stem + "ых", True)]
    )


def counted(written: str, noun: Noun, language: str, *, is_genitive: bool = False) -> str:
    """A number and a noun that agree. Only Russian has a genitive."""
    form = "cardinal-feminine" if noun.is_feminine else "cardinal-masculine"
    words = number(written, language, form + "-genitive" * is_genitive)
    whole, fraction = split_number(written)
    if language == "ru":
        name = noun.few if fraction else _russian_form(int(whole[-2:]), noun, is_genitive)
    elif whole.endswith("000000") and not fraction:
        name = after_millions(noun, language)
    else:
        is_one = whole in ("0", "1") if language == "fr" else whole == "1" and not fraction
        name = noun.one if is_one else noun.many
    return f"{words} {name}"


def after_millions(noun: Noun, language: str) -> str:
    """As in "deux millions d'euros"."""
    if language == "fr" and noun.many[0] in "aeiouh":
        return f"d'{noun.many}"
    return {"fr": "de ", "es": "de ", "it": "di "}.get(language, "") + noun.many


def _russian_form(last_two: int, noun: Noun, is_genitive: bool) -> str:
    last = 0 if 10 < last_two < 15 else last_two % 10
    if is_genitive:
        return noun.few if last == 1 else noun.many
    return noun.one if last == 1 else noun.few if 2 <= last <= 4 else noun.many
