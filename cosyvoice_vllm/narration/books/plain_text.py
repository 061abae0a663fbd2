"""Finds the paragraphs of plain text, which may be hard-wrapped."""

import re
from collections.abc import Iterator
from itertools import pairwise

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence, full_width, looks_wrapped
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.asides import without_long_asides
from cosyvoice_vllm.narration.books.parts import Block, Book, Kind
from cosyvoice_vllm.narration.record import Place, at_line

_UNDERLINE = re.compile(r"={3,}|-{3,}")
_HASHES = re.compile(r"(#{1,6}) +(?=\S)")
_ITALICS = re.compile(r"(?<![^\W_])_+|_+(?![^\W_])")


def read_plain_text(book: Book, text: str) -> None:
    """Give the book the paragraphs and the marked headings of plain text."""
    paragraphs = _paragraphs(without_long_asides(text, book.record))
    book.blocks = [_block(lines, at_line(number)) for number, lines in paragraphs]
    for above, block in pairwise(book.blocks):
        block.is_item = signs.is_contents(above.text) and not ends_sentence(block.text)


def read_preformatted(text: str) -> list[str]:
    """Return the paragraphs of an HTML <pre> element."""
    return [_joined(lines) for _, lines in _paragraphs(text)]


class _Layout:
    """Tells whether a line goes on from the one above it."""

    def __init__(self, lines: list[str]) -> None:
        self._is_wrapped = looks_wrapped(lines)
        self._full = full_width(lines)
        gaps = [above for above, line in pairwise(lines) if above and not line]
        num_lines = sum(map(bool, lines))
        self._has_gaps = len(gaps) * 20 > num_lines  # between paragraphs, and not only chapters
        self._is_in_block = self._is_wrapped and self._has_gaps

    def continues(self, paragraph: list[str], line: str) -> bool:
        above = paragraph[-1]
        text = line.strip()
        if len(paragraph) == 1 and _UNDERLINE.fullmatch(text):
            return signs.is_short(above) and not ends_sentence(above)
        if not (signs.has_words(above) and signs.has_words(text)) or text.startswith("***"):
            return False
        if signs.is_page_number(text) or signs.is_page_number(above.strip()):
            return False
        if line.startswith("\u3000") or any(map(signs.DETAIL.fullmatch, (above, text))):
            return False
        is_full = self._is_wrapped and columns(above) >= self._full
        if len(paragraph) == 1 and _is_heading(above) and not (is_full and text[0].islower()):
            return False
        if not ends_sentence(above):
            if _is_heading(line) and not is_full:
                return False
            return is_full or text[0].islower() or above[-1] in ",;，、" or self._is_in_block
        is_indented = _indent(line) > _indent(above) or _indent(line) == _indent(paragraph[0]) > 0
        if _is_heading(line) or (is_indented and not self._has_gaps):
            return False
        return text[0].islower() or is_full or self._is_in_block


def _paragraphs(text: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of each paragraph's first line, and its lines."""
    lines = [line.rstrip() for line in text.splitlines()]
    layout = _Layout(lines)
    paragraph: list[str] = []
    for number, line in enumerate([*lines, ""], 1):
        if paragraph and not (line and layout.continues(paragraph, line)):
            yield number - len(paragraph), paragraph
            paragraph = []
        if line:
            paragraph.append(line)


def _block(lines: list[str], place: Place) -> Block:
    if len(lines) == 2 and _UNDERLINE.fullmatch(lines[1].strip()):
        return Block(Kind.HEADING, _joined(lines[:1]), 1 if "=" in lines[1] else 2, place=place)
    text = _joined(lines)
    if hashes := _HASHES.match(text):
        return Block(Kind.HEADING, text[hashes.end() :], len(hashes[1]), place=place)
    return Block(Kind.PARAGRAPH, text, place=place)


def _joined(lines: list[str]) -> str:
    text = "\n".join(map(str.strip, lines))
    return _ITALICS.sub("", text) if signs.has_words(text) else text


def _is_heading(line: str) -> bool:
    text = " ".join(line.split())
    return bool(_HASHES.match(text)) or (signs.looks_like_heading(text) and text[-1] != "。")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
