"""Passes plain words on at once, and holds a clause with digits or symbols until it can be read."""

from typing import NamedTuple

import regex

from cosyvoice_vllm.text.characters import WIDE_PUNCTUATION, is_unspaced
from cosyvoice_vllm.text.language import EUROPEAN, Detector
from cosyvoice_vllm.text.normalize import japanese_korean
from cosyvoice_vllm.text.normalize.chinese import readings as chinese
from cosyvoice_vllm.text.normalize.english import readings as english
from cosyvoice_vllm.text.normalize.european import readings as european
from cosyvoice_vllm.text.normalize.rules import DOTTED_NAME, JUXTAPOSED
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.spanned import Span, Spanned

_RULES = {"en": english.RULES, "zh": chinese.RULES, "yue": chinese.RULES, **japanese_korean.RULES}
_MAX_WORD = 64
_LONG_CLAUSE = 160
_MAX_CLAUSE = 320
_CONTEXT_LENGTH = 400

_NEEDS_READING = Pattern(
    rf"[[\p{{N}}\p{{S}}@#%&/\\_§‰π{JUXTAPOSED}{{}}]--〇]|{DOTTED_NAME}", regex.V1
)
_READ_IN_CONTEXT = Pattern(english.IN_CONTEXT)
# Abbreviations that are spelled out only if a number follows.
_BEFORE_NUMBER = Pattern(rf"\(?(?:{english.BEFORE_NUMBER}) $")
_CLAUSE_END = Pattern(
    rf"""[,.;!?](?<!(?:{english.SHORTENED})\.|\b(?!no)(?:{english.BEFORE_NUMBER}))["'”’)]* $"""
)
_SENTENCE_END = Pattern(r"""(?:[。！？!?\n]|\.["'”’)]* )$""")
_IN_ADDRESS = Pattern(r"(?:[A-Za-z][./][!-~]*| )[!?]$")


class Piece(NamedTuple):
    text: Spanned
    # The language in which its numbers were read; None if it had nothing to read.
    language: str | None


class Reader:
    """Spells out one stream's numbers and symbols, clause by clause.

    It decides one character at a time, so the way that the text was cut cannot matter.
    """

    def __init__(self, detector: Detector, *, normalize: bool, day_first: bool = False) -> None:
        self._rules = _RULES | {"en": english.DAY_FIRST_RULES} if day_first else _RULES
        self._detector = detector
        self._normalize = normalize
        self._held = ""
        self._spans: list[Span] = []
        self._is_in_clause = False
        self._context = ""
        self._sentence = ""
        self._language: str | None = None  # of the sentence, once a clause of it has been read
        self._pieces: list[Piece] = []

    def push(self, text: Spanned) -> list[Piece]:
        """The pieces that the text completes. A line break releases everything."""
        for character, span in zip(text.text, text.spans, strict=True):
            self._take(character, span)
        pieces, self._pieces = self._pieces, []
        return pieces

    def _take(self, character: str, span: Span) -> None:
        if not self._is_in_clause and self._held.endswith(" "):
            self._is_in_clause = character.isdigit()
            if not self._is_in_clause:
                self._release()
        self._held += character
        self._spans.append(span)
        if not self._is_in_clause:
            is_wide = character > "\u2e7f" and (
                is_unspaced(character) or character in WIDE_PUNCTUATION
            )
            # The segment waits for the quotation mark that closes its last sentence.
            is_closing = character in '"”)' and self._context.endswith(tuple("。！？!?"))
            if not (is_wide or is_closing or character in " \n!?" or len(self._held) >= _MAX_WORD):
                return
            self._is_in_clause = self._normalize and self._needs_reading()
        if self._is_in_clause:
            if self._is_clause_complete(character):
                self._release()
        elif not (self._normalize and _BEFORE_NUMBER.match(self._held)):
            self._release()

    def _needs_reading(self) -> bool:
        if _NEEDS_READING.search(self._held):
            return True
        return bool(_READ_IN_CONTEXT.search(self._context + self._held, len(self._context)))

    def _is_clause_complete(self, last: str) -> bool:
        held = self._held
        if last in "\n，。！？；" or len(held) >= _MAX_CLAUSE:
            return True
        if last in "!?":
            return len(held) > 1 and not _IN_ADDRESS.search(held)
        if last == " " and _CLAUSE_END.search(held[-16:]):
            if not european.OPEN_END.search(held[-16:]):
                return True
            return self._detector.detect(self._sentence + held, self._language) not in EUROPEAN
        # A long clause ends between two words: if possible, away from any number.
        if len(held) < _LONG_CLAUSE or not (last == " " or is_unspaced(last)):
            return False
        return len(held) >= _MAX_CLAUSE - _MAX_WORD or not _NEEDS_READING.search(held[-6:])

    def _release(self) -> None:
        written = self._held
        language = None
        text = Spanned(written, self._spans)
        self._sentence = (self._sentence + written)[-_MAX_CLAUSE:]
        if self._is_in_clause:
            language = self._language = self._detector.detect(self._sentence, self._language)
            rules = european.rules(language) if language in EUROPEAN else self._rules[language]
            for pattern, replacement in rules:
                text = text.sub(pattern, replacement, self._context)
        self._pieces.append(Piece(text, language))
        self._context = (self._context + written)[-_CONTEXT_LENGTH:]
        self._held = ""
        self._spans = []
        self._is_in_clause = False
        if _SENTENCE_END.search(written[-6:]):
            self._detector.previous = self._detector.detect(self._sentence, self._language)
            self._sentence = ""
            self._language = None
