"""Writes Japanese as katakana with spaces between its words, which is how CosyVoice3 learnt it.

Given kanji, that model reads them as Chinese. The readings come from Open JTalk's dictionary.
"""

import sys
import unicodedata
from collections.abc import Callable
from contextlib import nullcontext, redirect_stdout
from functools import cache
from importlib.util import find_spec
from typing import Any

import regex

from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.text.normalize.japanese_korean import JAPANESE_WORDS
from cosyvoice_vllm.text.normalize.reader import Piece
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.spanned import Spanned
from cosyvoice_vllm.text.tags import WORD_GAP

_MAX_CLAUSE = 200
_MAX_LEADING_KANJI = 12  # after which a sentence without kana is taken for Chinese
_CLAUSE_ENDS = tuple("、。，！？!?\n")
_SENTENCE_END = Pattern(r"(?:[。！？!?\n]|\. )$")
_KANJI = Pattern(r"[\p{Han}&&\p{L}]", regex.V1)
_KANA = Pattern(r"[\p{Hiragana}\p{Katakana}]")
_UNREAD = Pattern(r"[\p{Han}\p{Hiragana}\d]")
_LATIN = Pattern(r"\p{Latin}")
_KATAKANA_SPACE = Pattern(r"(?<=[\p{Katakana}ー]) (?=\p{Katakana})")
_LAST_COMMON_KANJI = "腕".encode("shift_jis")  # of the first level of JIS X 0208


class Katakana:
    """Holds each Japanese clause back until it is whole, and passes other languages on.

    Kanji look like Chinese until the first kana, so a few of them wait at a sentence's start.
    """

    def __init__(self, language: str | None) -> None:
        self._stated = language
        self._held: list[Piece] = []
        self._length = 0  # of the held text
        self._sentence = ""
        self._was_japanese = False  # the sentence before

    def push(self, pieces: list[Piece]) -> list[Piece]:
        """The pieces that are now decided, with Japanese converted. A line break releases all."""
        if self._stated not in (None, "ja"):
            return pieces
        released: list[Piece] = []
        for piece in pieces:
            text = piece.text.text
            self._held.append(piece)
            self._length += len(text)
            self._sentence = (self._sentence + text)[-_MAX_CLAUSE:]
            is_sentence_end = bool(_SENTENCE_END.search(text[-2:]))
            is_japanese = self._is_japanese(is_sentence_end)
            is_clause_end = is_japanese and text.endswith(_CLAUSE_ENDS)
            if is_japanese is False:
                released += self._take()
            elif is_sentence_end or is_clause_end or self._length >= _MAX_CLAUSE:
                released += [_converted(self._take())] if is_japanese else self._take()
            if is_sentence_end and self._sentence.strip():
                self._was_japanese = bool(is_japanese)
            if is_sentence_end:
                self._sentence = ""
        return released

    def _take(self) -> list[Piece]:
        held = self._held
        self._held = []
        self._length = 0
        return held

    def _is_japanese(self, is_whole: bool) -> bool | None:
        """Whether the sentence so far is Japanese. None means that it may yet prove to be."""
        if self._stated:
            return True
        if self._sentence.isascii():
            return self._held[-1].language == "ja"
        kanji = _KANJI.findall(self._sentence)
        num_kana = len(_KANA.findall(self._sentence))
        if not (num_kana or kanji) or (not num_kana and len(kanji) > _MAX_LEADING_KANJI):
            return False
        # Chinese may borrow a の, but soon shows a character that Japanese seldom uses.
        num_chinese = sum(map(_is_rare_in_japanese, kanji)) + self._sentence.count("，")
        if num_kana:
            return num_kana > num_chinese or (False if is_whole else None)
        if is_whole:
            return self._was_japanese and not num_chinese
        return False if num_chinese > 1 or self._sentence.endswith("，") else None


@cache
def _is_rare_in_japanese(kanji: str) -> bool:
    return not b"\x80" < kanji.encode("shift_jis", "replace") <= _LAST_COMMON_KANJI


def _converted(pieces: list[Piece]) -> Piece:
    clause = Spanned()
    for piece in pieces:
        clause.extend(piece.text)
    if not _UNREAD.search(clause.text):
        return Piece(clause.sub(_KATAKANA_SPACE, WORD_GAP), pieces[-1].language)
    for pattern, replacement in JAPANESE_WORDS:
        clause = clause.sub(pattern, replacement)
    result = Spanned(omissions=clause.omissions)
    done = 0
    for word in _dictionary()(clause.text):
        start, end = word["char_span"]
        reading = word["pron"].replace("’", "")  # which marks a whispered vowel
        is_unit = start > 0 and clause.text[start - 1].isdigit() and not word["is_unknown"]
        if not _KANA.search(reading) or (_LATIN.search(clause.text[start:end]) and not is_unit):
            continue
        if end <= start:  # a word that the reading adds, such as the 千 of 千 for "1000"
            start = end = max(done, 1)
            start -= 1
        result.extend(clause[done:start])
        if result.text and unicodedata.category(result.text[-1])[0] == "L":
            result.extend(clause.replacing(start, end, WORD_GAP))
        result.extend(clause.replacing(start, end, reading))
        done = max(done, end)
    result.extend(clause[done:])
    return Piece(result.sub(_KATAKANA_SPACE, WORD_GAP), "ja")


@cache
def _dictionary() -> Callable[[str], list[Any]]:
    """Open JTalk's reader, which gives each word of a text with its place and its sound."""
    keep_private()
    # Without ONNX Runtime, as in a client's dry run, importing it prints a hint.
    hints = nullcontext() if find_spec("onnxruntime") else redirect_stdout(sys.stderr)
    try:
        with hints:
            from pyopenjtalk import g2p_mapping
    except ImportError as error:
        raise ConfigurationError(
            "CosyVoice3 reads Japanese only as katakana. To have it converted, install "
            "cosyvoice-vllm with the extra [ja], or else write it in katakana."
        ) from error
    return g2p_mapping
