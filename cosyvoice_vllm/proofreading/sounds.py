"""Turns a text or a transcript into words with their sounds, so that spelling does not count."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache

import jellyfish
import regex
from anyascii import anyascii
from pypinyin import Style, lazy_pinyin, pinyin

from cosyvoice_vllm.text import split_text, tags
from cosyvoice_vllm.text.language import detect_language
from cosyvoice_vllm.text.normalize.numerals import speller

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}']--[{_UNSPACED}]]+", regex.V1)
_HAN = regex.compile(r"\p{Han}")
_PHONEME = "|".join(map(re.escape, tags.PHONEME_TAGS))
_PINYIN_FINAL = "|".join(map(re.escape, tags.FINALS + tags.TONED_FINALS))
_PHONEME_WORD = re.compile(rf"(?:(?!{_PINYIN_FINAL})(?:{_PHONEME}))*(?:{_PHONEME})")
# Digits with no unit or sign beside them. The others are left to the text pipeline.
_BARE_NUMBER = re.compile(r"(?<![A-Za-z\d$£€¥.,:])\d{1,12}(?:[.,:-]\d{1,12}){0,5}(?![A-Za-z\d%°])")
_MAX_DIGITS = 12  # a longer number is said digit by digit
_IN_FULL = {"mr": "mister", "mrs": "missus", "dr": "doctor", "st": "saint", "ok": "okay"}
_IN_FULL |= {"street": "saint"}  # St. is either, so the two have to pass as one
_IN_FULL |= {"两": "二", "兩": "二", "幺": "一", "〇": "零"}
_ACCENTS = re.compile(r"(?<=[zcs])h|(?<=n)g$")  # what many speakers of Mandarin do not tell apart


@dataclass(frozen=True)
class Word:
    """A word, or one character of Chinese or Japanese, at [start, end) of its text."""

    text: str
    start: int
    end: int
    letters: str  # its spelling, in Latin letters
    sound: str  # Metaphone for English, pinyin without tones for Chinese, and otherwise `letters`

    @property
    def is_han(self) -> bool:
        return bool(_HAN.match(self.text))

    @property
    def num_syllables(self) -> int:
        return max(1, len(re.findall("[aeiouy]+", re.sub(r"(?<=\w\w)e[sd]?$", "", self.letters))))

    @property
    def readings(self) -> set[str]:
        """Every sound that it can have. Many Chinese characters have several."""
        if not self.is_han:
            return {self.sound}
        (syllables,) = pinyin(self.text, style=Style.NORMAL, heteronym=True)
        return {self.sound, *(_ACCENTS.sub("", syllable) for syllable in syllables)}


def language_of(text: str) -> str:
    """Tell a text's language, for a segment or a transcript that does not state it."""
    return detect_language(text, "en", extended=True)


def as_spoken(text: str, language: str) -> str:
    """Return the text without tags, with numbers and symbols in words and Japanese in katakana."""
    text = re.sub(tags.TAG_PATTERN, " ", text)
    # A word in phoneme tags gets a capital, so that it is compared as loosely as a name.
    text = _PHONEME_WORD.sub(lambda word: re.sub(r"[\W\d]", "", word[0]).title() + " ", text)
    text = unicodedata.normalize("NFC", text).replace("’", "'")
    if language == "ja" or regex.search(r"[\p{N}\p{S}%&@#/]|\p{L}\.\s*\p{L}", text):
        segments = split_text(text, language=language, extended=True)
        text = " ".join(segment.text for segment in segments)
    return " ".join(text.split())


def words_of(text: str, language: str) -> list[Word]:
    """Split what `as_spoken` returned."""
    matches = [match for match in _WORD.finditer(text) if match[0].strip("'ー")]
    spellings = [_IN_FULL.get(match[0].lower(), match[0]) for match in matches]
    # The characters are read together, since the neighbours decide how one is pronounced.
    characters = "".join(filter(_HAN.match, spellings))
    syllables = iter(lazy_pinyin(characters, errors=list))  # type: ignore[arg-type]
    words = []
    for match, spelling in zip(matches, spellings, strict=True):
        if _HAN.match(spelling):
            letters = sound = _ACCENTS.sub("", next(syllables))
        else:
            letters = sound = re.sub(r"\W", "", anyascii(spelling).lower())
            if language in ("en", "zh", "yue"):
                sound = jellyfish.metaphone(letters).lower() or letters
        words.append(Word(match[0], match.start(), match.end(), letters, sound))
    return words


def numbers_as_in(transcript: str, said: str, language: str) -> str:
    """Spell the transcript's numbers as `said` does, where that is one of their readings.

    A recogniser writes 1987 both for a year and for an amount, and 7.30 or 730 for a time.
    """

    def spelled(number: re.Match[str]) -> str:
        groups = re.findall(r"\d+", number[0])
        digits = "".join(groups)
        groupings = [[digits], groups, list(digits), [digits[:-2], digits[-2:]]]
        patterns = [
            r"\W*(?:point |点)?".join(_readings(group, language) for group in grouping if group)
            for grouping in groupings
        ]
        found = [re.search(rf"(?<![a-z])(?:{each})(?![a-z])", said, re.I) for each in patterns]
        return max((match[0] for match in found if match and match[0]), key=len, default=number[0])

    return _BARE_NUMBER.sub(spelled, transcript)


@cache
def number_words(language: str) -> frozenset[str]:
    """The words that this language's numbers are made of."""
    values = [*range(20), *range(20, 101, 10), 10**3, 10**4, 10**6]
    texts = [speller(language).format_number(value).text for value in values]
    return frozenset(_WORD.findall(" ".join(texts)))


def _readings(digits: str, language: str) -> str:
    """A pattern for the ways to say these digits as one number."""
    if len(digits) > _MAX_DIGITS or (len(digits) > 1 and digits[0] == "0"):
        return r"\W*".join(_readings(digit, language) for digit in digits)
    by_rule = speller(language).format_number(int(digits)).text_by_ruleset
    texts = {text for rule, text in by_rule.items() if "ordinal" not in rule}
    texts |= {"oh"} if digits == "0" else set()
    patterns = []
    for text in sorted(texts, key=len, reverse=True):
        pattern = r"\W*(?:and )?".join(re.findall(r"\w+", text))
        pattern = re.sub(r"^one(?=\\)", "(?:one|a)", pattern)
        patterns.append(pattern.replace("二", "[二两]").replace("一", "[一幺]"))
    return f"(?:{'|'.join(patterns)})"
