"""Language codes, and telling a text's language from its script."""

import re
from dataclasses import dataclass
from functools import lru_cache

import regex

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.text.patterns import Pattern

EUROPEAN = ("de", "fr", "es", "it", "ru")
LANGUAGES = ("zh", "en", "ja", "ko", "yue", *EUROPEAN)
_ALIASES = {"cmn": "zh", "chinese": "zh", "english": "en", "japanese": "ja", "korean": "ko"}
_ALIASES |= {"jp": "ja", "cantonese": "yue", "german": "de", "french": "fr", "spanish": "es"}
_ALIASES |= {"italian": "it", "russian": "ru"}

_HAN = Pattern(r"[\p{Han}，。！？；：、]")
_KANA = Pattern(r"[\p{Hiragana}\p{Katakana}]")
_HANGUL = Pattern(r"\p{Hangul}")
_LATIN_WORD = Pattern(r"\p{Latin}{2,}|\bI\b")
_STARTS_WIDE = Pattern(r"\P{L}*[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
# Names and terms in Latin letters are common in Chinese. These words are not.
_ENGLISH_WORDS = Pattern(
    r"\b(?:i|the|an|is|are|was|were|has|have|in|on|at|of|to|for|and|you|we|it|he|she|they|this"
    r"|that|with|means)\b",
    regex.IGNORECASE,
)
_CYRILLIC_WORD = Pattern(r"\p{Cyrillic}+")
# Common words, and letters, that tell the languages in Latin script apart. A capital counts only
# at the start, so that names such as Los Angeles do not.
_COMMON_WORDS = {
    "de": "der|die|das|den|dem|des|ein|eine[mnr]?|und|ist|sind|nicht|ich|wir|sie|es|mit|von|zu"
    "|um|im|am|auf|bis|sich|hat|habe|haben|wurde|kostet|Uhr|Jahren?",
    "fr": "le|la|les|un|une|des|du|de|et|est|sont|je|il|elle|nous|vous|ce|pas|que|qui|dans|pour"
    "|avec|au|aux|en|à|ans|heures|[cdjln](?=['’]\\w\\w)",
    "es": "el|la|los|las|un|una|de|del|y|es|son|está|que|en|por|para|con|se|su|al|más|hay|tengo"
    "|tiene|cuesta",
    "it": "il|lo|la|le|gli|un|una|di|del|della|e|è|sono|che|non|per|con|nel|alle|ho|ha|ci|anni"
    "|ore|costa",
}
_OWN_LETTERS = {"de": "äöüß", "fr": "çœêûîô", "es": "ñáíóú", "it": "ìò"}
_SIGNS = {
    language: Pattern(rf"\b(?:{words})\b|^\W*(?i:{words})\b|\b\p{{Ll}}*[{_OWN_LETTERS[language]}]")
    for language, words in _COMMON_WORDS.items()
}
_LEAST_SIGNS = 2
_LATIN_LANGUAGES = ("en", "de", "fr", "es", "it")
_LETTER = Pattern(r"\p{L}")
_NOT_LATIN = Pattern(r"[^\P{L}\p{Latin}]")
_TAG = Pattern(r"\[[^\[\]]{1,24}\]|<[^<>]{1,24}>")
_ENGLISH_REGION = re.compile(r"en(?:[-_]latn)?[-_]([a-z]{2})(?![a-z])", re.IGNORECASE)
_MONTH_FIRST_REGIONS = ("US", "CA", "PH", "PR")


def parse_language(code: str | None) -> str | None:
    """The language of a code such as `en-US`, or None where it is to be detected."""
    name = "" if code is None else str(code).strip().lower()
    if name in ("", "auto"):
        return None
    primary = re.split(r"[-_]", name)[0]
    if (language := _ALIASES.get(primary, primary)) not in LANGUAGES:
        raise InvalidRequestError(
            f"Unknown language {str(code)[:20]!r}; use one of {', '.join(LANGUAGES)}, or auto."
        )
    return language


def writes_day_first(code: str | None) -> bool:
    """Whether a code such as `en-GB` names a region whose English dates begin with the day."""
    region = _ENGLISH_REGION.match(str(code).strip())
    return region is not None and region[1].upper() not in _MONTH_FIRST_REGIONS


def detect_language(text: str, previous: str, *, extended: bool = False) -> str:
    """The language of a text, going by its script and its common words.

    `previous` is the language of the text before, and decides where this one cannot. Only
    `extended` detection finds the languages in `EUROPEAN`.
    """
    language = _by_script(text, previous)
    if not extended or (language not in ("en", *EUROPEAN) and not _CYRILLIC_WORD.search(text)):
        return language
    return _european(text, previous) or language


@dataclass
class Detector:
    """Tells the languages of a stream's sentences or segments, one after another."""

    stated: str | None  # by the request, which leaves nothing to detect
    extended: bool
    previous: str = "en"  # of the last one that is finished

    def detect(self, text: str, known: str | None) -> str:
        """`known` is the language in which a number of the text has been read, if any."""
        return self.stated or known or detect_language(text, self.previous, extended=self.extended)


def is_foreign(text: str, transcript: str, stated: str | None = None) -> bool:
    """Whether a normalised text is in another language than a clip's transcript. In doubt, no."""
    text = _TAG.sub(" ", text)
    language = parse_language(stated)
    if language is None:
        if not _LETTER.search(text):
            return False
        usual = _clip_language(transcript, "en")
        is_other_script = usual not in _LATIN_LANGUAGES and not _NOT_LATIN.search(text)
        language = detect_language(text, "en" if is_other_script else usual, extended=True)
    return {language, _clip_language(transcript, language)} not in ({language}, {"zh", "yue"})


@lru_cache(maxsize=256)
def _clip_language(transcript: str, previous: str) -> str:
    """A transcript's language. In doubt it is `previous`, if that has the same script."""
    transcript = _TAG.sub(" ", transcript)
    if previous not in _LATIN_LANGUAGES and not _NOT_LATIN.search(transcript):
        previous = "en"
    return detect_language(transcript, previous, extended=True)


def _european(text: str, previous: str) -> str | None:
    num_english = len(_ENGLISH_WORDS.findall(text))
    if len(_CYRILLIC_WORD.findall(text)) > num_english + len(_HAN.findall(text)):
        return "ru"
    counts = {language: len(signs.findall(text)) for language, signs in _SIGNS.items()}
    best = max(counts, key=lambda language: (counts[language], language == previous))
    if counts[best] >= max(_LEAST_SIGNS, num_english + 1):
        return best
    return previous if previous in counts and counts[previous] >= num_english else None


def _by_script(text: str, previous: str) -> str:
    words = _LATIN_WORD.findall(text)
    english = len(words) / 2 + 2 * len(_ENGLISH_WORDS.findall(text))
    han, kana, hangul = (len(script.findall(text)) for script in (_HAN, _KANA, _HANGUL))
    if not han + kana + hangul:
        is_only_a_name = len(words) < 2 or not any(word.islower() for word in words)
        return previous if english <= 2 and is_only_a_name else "en"
    if han + kana + hangul + 2 * bool(_STARTS_WIDE.match(text)) < english:
        return "en"
    if hangul > kana:
        return "ko"
    # A short run of kanji, such as a date, is common in Japanese; a long one is not.
    return "ja" if kana or (previous == "ja" and han < 10 and "，" not in text) else "zh"
