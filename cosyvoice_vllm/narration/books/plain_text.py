"""Finds the paragraphs and headings of plain text, which may be hard-wrapped."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence, full_width, looks_wrapped
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Kind

_MAX_HEADING_COLUMNS = 100
_UNDERLINE = re.compile(r"={3,}|-{3,}")
_HASHES = re.compile(r"(#{1,6}) +(?=\S)")
_FIRST = re.compile(r"(?:[A-Z]+ )?[1I一]\b")
_ITALICS = re.compile(r"(?<![^\W_])_+|_+(?![^\W_])")


def read_plain_text(text: str) -> list[Block]:
    blocks = [block for lines in _paragraphs(text) for block in _blocks(lines)]
    for index, (above, block) in enumerate(pairwise(blocks), 1):
        if _is_contents(above.text) and not ends_sentence(block.text):
            blocks[index] = replace(block, is_item=True)
    return blocks if _has_chapters(blocks) else _with_unnamed_headings(blocks)


def read_preformatted(text: str) -> list[str]:
    """The paragraphs alone."""
    return [_joined(lines) for lines in _paragraphs(text)]


class _Layout:
    """Tells whether a line goes on from the one above it."""

    def __init__(self, lines: list[str]) -> None:
        self._is_wrapped = looks_wrapped(lines)
        self._full = full_width(lines)
        gaps = [above for above, line in pairwise(lines) if above and not line]
        num_lines = sum(map(bool, lines))
        self._has_gaps = len(gaps) * 20 > num_lines  # between paragraphs, and not only chapters

    def continues(self, paragraph: list[str], line: str) -> bool:
        above = paragraph[-1]
        text = line.strip()
        if len(paragraph) == 1 and _UNDERLINE.fullmatch(text):
            return _is_short(above) and not ends_sentence(above)
        if not (signs.has_words(above) and signs.has_words(text)) or text.startswith("***"):
            return False
        if signs.is_page_number(text) or signs.is_page_number(above.strip()):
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

    @property
    def _is_in_block(self) -> bool:
        return self._is_wrapped and self._has_gaps


def _paragraphs(text: str) -> Iterator[list[str]]:
    """Each one's lines."""
    lines = [line.rstrip() for line in signs.without_asides(text).splitlines()]
    layout = _Layout(lines)
    paragraph: list[str] = []
    for line in [*lines, ""]:
        if paragraph and not (line and layout.continues(paragraph, line)):
            yield paragraph
            paragraph = []
        if line:
            paragraph.append(line)


def _blocks(lines: list[str]) -> Iterator[Block]:
    if len(lines) == 2 and _UNDERLINE.fullmatch(lines[1].strip()):
        yield Block(Kind.HEADING, _joined(lines[:1]), 1 if "=" in lines[1] else 2)
    elif hashes := _HASHES.match(text := _joined(lines)):
        kind = Kind.HEADING if signs.has_words(text) else Kind.SCENE_BREAK
        yield Block(kind, text[hashes.end() :], len(hashes[1]))
    elif len(lines) == 1 and _is_heading(text):
        yield Block(Kind.HEADING, text, 2)
    else:
        yield Block(Kind.PARAGRAPH, text)


def _joined(lines: list[str]) -> str:
    text = "\n".join(map(str.strip, lines))
    return signs.tidy(_ITALICS.sub("", text) if signs.has_words(text) else text)


def _has_chapters(blocks: list[Block]) -> bool:
    """Whether prose follows a heading that is not just a part, the contents or a preface."""
    heading = ""
    for block in blocks:
        if block.kind == Kind.HEADING:
            label = signs.chapter_label(block.text)
            is_outer = signs.PART.match(label) or signs.OWN_PART.match(label)
            heading = "" if is_outer or _is_matter(block.text) else block.text
        elif heading and signs.is_prose(block.text):
            return True
    return False


def _with_unnamed_headings(blocks: list[Block]) -> list[Block]:
    """Where no line says "Chapter": numbered titles, or else bare numbers, or else capitals."""
    texts = ["", *(block.text for block in blocks), ""]
    # A page may end in the middle of a sentence, and a chapter does not.
    free = {index for index in range(len(blocks)) if not texts[index + 2][:1].islower()}
    numbered = {index for index in free if signs.numbered_title(blocks[index].text)}
    titles = [index for index in sorted(numbered) if not {index - 1, index + 1} & numbered]
    numbers = [index for index, block in enumerate(blocks) if signs.is_bare_number(block.text)]
    is_counted = numbers and _FIRST.match(blocks[numbers[0]].text) and free >= set(numbers)
    if titles[1:] and _FIRST.match(blocks[titles[0]].text):
        chosen = set(titles)
    elif is_counted and numbers[-1] + 1 < len(blocks):
        chosen = set(numbers)
    elif any(signs.PART.match(signs.chapter_label(text)) for text in texts):
        return blocks
    else:
        chosen = {index for index in free if _is_in_capitals(blocks[index].text)}
    if len(chosen) < 2:
        return blocks
    return [
        Block(Kind.HEADING, block.text, 2) if index in chosen else block
        for index, block in enumerate(blocks)
    ]


def _is_heading(line: str) -> bool:
    text = line.strip()
    if _HASHES.match(text):
        return True
    is_chapter = signs.chapter_label(text) and text[-1] not in "。，,"
    return _is_short(text) and not text[:1].islower() and bool(is_chapter or _is_matter(text))


def _is_matter(text: str) -> bool:
    return _is_contents(text) or text.rstrip(".: ").lower() in ("footnotes", "endnotes")


def _is_contents(text: str) -> bool:
    return signs.CONTENTS_TITLE.fullmatch(text.rstrip(".:： ")) is not None


def _is_in_capitals(text: str) -> bool:
    is_title = text[:1].isalnum() and text[-1:].isalnum() and text != "THE END"
    return is_title and text.isupper() and _is_short(text)


def _is_short(line: str) -> bool:
    return columns(line.strip()) <= _MAX_HEADING_COLUMNS


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
