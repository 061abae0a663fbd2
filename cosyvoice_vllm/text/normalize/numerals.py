"""Numbers as words. Callers choose the reading, and a library supplies the words.

unicode-rbnf has the European languages, and wetext English and Chinese. wetext holds the GIL for
as long as a call takes, which grows with the text. It is therefore given one short number at a time
and never a sentence, so that no other thread waits for it.
"""

from collections.abc import Callable
from functools import cache, lru_cache

from unicode_rbnf import RbnfEngine

from cosyvoice_vllm.core.errors import ConfigurationError

NUMBER = r"(?:(?<![\d])(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"
_MAX_DIGITS = 15
_SCALES = ("", " thousand", " million", " billion", " trillion", " quadrillion", " quintillion")
_PROBES = {("21", "en"): "twenty one", ("21", "zh"): "二十一"}


def warm_up() -> None:
    """Load the grammars now, instead of at the first number."""
    _load()


@lru_cache(maxsize=8192)
def verbalize(number: str, language: str) -> str:
    """wetext's reading of one short number, date or time."""
    return _load()(number, lang=language)


@cache
def _load() -> Callable[..., str]:
    try:
        from wetext import normalize

        for (number, language), expected in _PROBES.items():
            if (found := normalize(number, lang=language)) != expected:
                raise ValueError(f"it reads {number} as {found!r}")
    except Exception as error:  # its native code raises several kinds for a damaged grammar
        raise ConfigurationError(
            f"The text normaliser wetext is missing or broken ({error}); install wetext==0.1.8."
        ) from error
    return normalize


@lru_cache(maxsize=8192)
def spell(value: int, language: str, form: str = "numbering") -> str:
    """A European number in words. `form` names a rule set of CLDR, such as `ordinal-feminine`."""
    return speller(language).format_number(value, ruleset_names=[f"spellout-{form}"]).text


@cache
def speller(language: str) -> RbnfEngine:
    """CLDR's rules for a language's numbers. Cantonese uses those of Chinese."""
    return RbnfEngine.for_language("zh" if language == "yue" else language)


def english_digits(digits: str) -> str:
    return " ".join(verbalize(digit, "en") for digit in digits if digit.isdigit())


def english_cardinal(value: int) -> str:
    # By groups of three: given more, wetext takes 1263 for a year and loses the "one" of 1,263.
    groups = [int(group) for group in f"{value:,}".split(",")]
    words = [
        verbalize(str(group), "en") + _SCALES[len(groups) - 1 - index]
        for index, group in enumerate(groups)
        if group or not value
    ]
    if value > 1000 and 0 < groups[-1] < 100:
        words.insert(-1, "and")
    return " ".join(words)


def english_number(written: str) -> str:
    whole, _, fraction = written.replace(",", "").partition(".")
    is_grouped = 0 < written.count(",") < len(_SCALES) and whole[0] != "0"
    if is_digit_string(whole) and not is_grouped:
        words = english_digits(whole)
    else:
        words = english_cardinal(int(whole)) if whole else ""
    return f"{words} point {english_digits(fraction)}".lstrip() if fraction else words


def english_ordinal(value: int) -> str:
    rest = value % 100
    if not rest:
        return english_cardinal(value) + "th"
    suffix = "th" if 10 < rest < 14 else {1: "st", 2: "nd", 3: "rd"}.get(rest % 10, "th")
    last = verbalize(f"{rest}{suffix}", "en")
    return english_cardinal(value).removesuffix(english_cardinal(rest)) + last


def english_pairs(value: int) -> str:
    """A number in two halves, as years and models are said: nineteen oh five, seven twenty."""
    high, low = divmod(value, 100)
    if not high or (value >= 1000 and value % 1000 < 10):
        return english_cardinal(value)
    tail = "hundred" if not low else ("oh " if low < 10 else "") + english_cardinal(low)
    return f"{english_cardinal(high)} {tail}"


def english_fraction(numerator: int, denominator: int) -> str:
    one = {2: "half", 4: "quarter"}.get(denominator) or english_ordinal(denominator)
    if str(denominator).rstrip("0") == "1":
        one = one.removeprefix("one ")
    many = "halves" if denominator == 2 else one + "s"
    return f"{english_cardinal(numerator)} {one if numerator == 1 else many}"


def chinese_digits(digits: str) -> str:
    return "".join(verbalize(digit, "zh") for digit in digits if digit.isdigit())


def chinese_cardinal(value: int) -> str:
    high, low = divmod(value, 10**8)
    if high:
        tail = chinese_cardinal(low) if low else ""
        tail = "一" + tail if tail.startswith("十") else tail
        zero = "零" if 0 < low < 10**7 else ""
        return f"{'两' if high == 2 else chinese_cardinal(high)}亿{zero}{tail}"
    # With decimals: wetext takes a bare 110 for a telephone number, and 10.5 for a date.
    return verbalize(f"{value}.555", "zh").removesuffix("点五五五")


def chinese_number(written: str) -> str:
    whole, _, fraction = written.replace(",", "").partition(".")
    words = chinese_digits(whole) if is_digit_string(whole) else chinese_cardinal(int(whole or 0))
    return f"{words}点{chinese_digits(fraction)}" if fraction else words


def is_digit_string(whole: str) -> bool:
    """Whether a number is read digit by digit: it is very long, or starts with a zero."""
    return len(whole) > _MAX_DIGITS or (len(whole) > 1 and whole[0] == "0")
