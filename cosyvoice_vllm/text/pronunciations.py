"""Respelling names and terms: the list's limits, its file format, and matching it."""

import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

import regex

from cosyvoice_vllm.core.errors import ConfigurationError, InvalidRequestError
from cosyvoice_vllm.core.text_files import read_lines
from cosyvoice_vllm.text.characters import clean, is_unspaced
from cosyvoice_vllm.text.markup import SPECIAL_TOKENS
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.phonemes import PHONEMES
from cosyvoice_vllm.text.rewriter import UNDECIDED, Edit, Matcher, Rewriter
from cosyvoice_vllm.text.spanned import Spanned

MAX_ENTRIES = 5000
MAX_TERM_LENGTH = 64
MAX_RESPELLING_LENGTH = 200

# In order of preference, so that a term such as `E=mc2` can hold an equals sign.
_SEPARATORS = [re.compile(pattern) for pattern in (r"\s[=＝]\s", "[=＝]", r"\t")]
_QUOTED = re.compile(r"""^["'“](.*)["'”]$""")
_APOSTROPHES = "'’‘ʼ′"
_STRAIGHTEN = str.maketrans(dict.fromkeys(_APOSTROPHES, "'"))
_COMMENT = re.compile(r"^#(?!\w\S*\s+[=＝]\s).*|\s#\s.*")


class Pronunciations(Matcher):
    """Replaces the terms of a list by their respellings. The longest whole term wins.

    A term in lower case matches any case, and an apostrophe matches any other, straight or curly.
    """

    def __init__(
        self, entries: tuple[tuple[str, str], ...], normalize: bool, extended: bool
    ) -> None:
        self._respellings: dict[str, str] = {}
        for term, respelling in entries:
            _check_entry(term, respelling)
            if not (key := _prepare(term, normalize, extended).translate(_STRAIGHTEN)):
                raise InvalidRequestError(f"The pronunciation term {term!r} has nothing visible.")
            self._respellings[key] = _prepare(respelling, normalize, extended)
        terms = self._respellings
        self._prefixes = {term[:n].casefold() for term in terms for n in range(1, len(term) + 1)}
        initials = "".join(re.escape(initial) for initial in {term[0] for term in terms})
        initials = initials.replace("'", _APOSTROPHES)
        self.trigger = Pattern(f"[{initials}]", regex.IGNORECASE)

    def edit(self, text: str, start: int, is_final: bool) -> Edit | None:
        if _is_inside_word(text, start):
            return None
        rest = text[start : start + MAX_TERM_LENGTH + 1].translate(_STRAIGHTEN)
        if not is_final and rest.casefold() in self._prefixes:
            return UNDECIDED
        longest = None
        for end in range(start + 1, min(len(text), start + MAX_TERM_LENGTH) + 1):
            term = rest[: end - start]
            if term.casefold() not in self._prefixes:
                break
            respelling = self._respellings.get(term, self._respellings.get(term.lower()))
            if respelling is not None and not _is_inside_word(text, end):
                longest = Edit(end, respelling)
        return longest


def compile_pronunciations(
    entries: Mapping[str, str], *, normalize: bool, extended: bool = False
) -> Pronunciations:
    if not isinstance(entries, Mapping) or not all(
        isinstance(term, str) and isinstance(value, str) for term, value in entries.items()
    ):
        raise InvalidRequestError("Pronunciations must map each term to a respelling, both text.")
    if len(entries) > MAX_ENTRIES:
        raise InvalidRequestError(
            f"The pronunciation list has {len(entries)} entries; the limit is {MAX_ENTRIES}."
        )
    return _compile(tuple(entries.items()), normalize, extended)


# The server's list comes with every request.
_compile = lru_cache(maxsize=8)(Pronunciations)


def read_pronunciations(path: Path, encoding: str | None = None) -> dict[str, str]:
    """Read a file of `term = respelling` lines. Raises ConfigurationError, naming the line."""
    entries: dict[str, str] = {}
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not (line := _COMMENT.sub("", line.strip(" \t")).strip()):
            continue
        try:
            term, respelling = _parse_line(line)
            if entries.setdefault(term, respelling) != respelling:
                raise InvalidRequestError(f"{term!r} already has the respelling {entries[term]!r}.")
            if len(entries) > MAX_ENTRIES:
                raise InvalidRequestError(f"The limit is {MAX_ENTRIES} entries.")
        except InvalidRequestError as error:
            raise ConfigurationError(f"{path}, line {number}: {error}") from None
    return entries


def _parse_line(line: str) -> tuple[str, str]:
    for separator in _SEPARATORS:
        if len(parts := separator.split(line, maxsplit=1)) == 2:
            term, respelling = (_QUOTED.sub(r"\1", " ".join(part.split())) for part in parts)
            _check_entry(term, respelling)
            return term, respelling
    raise InvalidRequestError(f"Expected `term = respelling`, but found {line[:40]!r}.")


def _check_entry(term: str, respelling: str) -> None:
    if not term.strip():
        raise InvalidRequestError("A pronunciation has an empty term.")
    if len(term) > MAX_TERM_LENGTH:
        raise InvalidRequestError(
            f"The pronunciation term {term[:20]!r}... is longer than {MAX_TERM_LENGTH} characters."
        )
    if not respelling.strip():
        raise InvalidRequestError(f"The respelling of {term!r} is empty.")
    if len(respelling) > MAX_RESPELLING_LENGTH:
        raise InvalidRequestError(
            f"The respelling of {term!r} is longer than {MAX_RESPELLING_LENGTH} characters."
        )


def _prepare(text: str, normalize: bool, extended: bool) -> str:
    """Bring an entry into the form that the stream's text has when it is matched."""
    prepared = clean(Spanned.at(0, text), normalize=normalize)
    for matcher in (SPECIAL_TOKENS, PHONEMES) if extended else (SPECIAL_TOKENS,):
        prepared = Rewriter(matcher).push(prepared, is_final=True)
    return " ".join(prepared.text.split())


def _is_inside_word(text: str, position: int) -> bool:
    pair = text[position - 1 : position + 1]
    # Korean attaches particles to a name, so Hangul has no word boundary to wait for.
    return len(pair) == 2 and all(
        character.isalnum() and not is_unspaced(character) and not "가" <= character <= "힣"
        for character in pair
    )
