"""Groups a book's blocks into chapters, and leaves out what a narrator would not read."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.headings import with_chapter_marks
from cosyvoice_vllm.narration.books.parts import Block, Book, Chapter, Kind
from cosyvoice_vllm.narration.record import Record, excerpt

_MAX_TITLE_COLUMNS = 160
_TITLE_PAGE_BLOCKS = 12  # within which the author's line is looked for


def add_chapters(book: Book, blocks: list[Block], *, keeps_matter: bool) -> None:
    """Fill `book` with its chapters. Front and back matter goes on its record."""
    blocks = [_as_paragraph_if_long(block) for block in _without_menus(blocks, book.record)]
    _find_details(book, blocks)
    if sum(block.kind == Kind.CHAPTER for block in blocks) < 2:
        unmarked = [block for block in blocks if block.kind != Kind.CHAPTER]
        blocks = with_chapter_marks(book.details, unmarked, book.record)
    sections = list(_sections(blocks))
    waiting: list[Block] = []  # a part's heading is read at the start of its first chapter
    is_in_front = True
    for section in sections:
        # A file's only section is its text, whatever it looks like.
        if len(sections) > 1:
            section.blocks = _with_matter_named(section, book, is_in_front=is_in_front)
        kept = section.blocks if keeps_matter else _without_matter(section.blocks, book)
        if any(block.kind == Kind.PARAGRAPH for block in kept):
            while kept[-1].kind == Kind.SCENE_BREAK:
                kept.pop()
            book.chapters.append(Chapter(_title(section, book), waiting + kept))
            waiting = []
            is_in_front = is_in_front and not section.title and len(book.chapters) < 3
        elif any(block.kind == Kind.HEADING for block in kept):
            waiting += kept
    if waiting:
        book.chapters.append(Chapter(_title(Chapter("", waiting), book), waiting))


def _as_paragraph_if_long(block: Block) -> Block:
    is_too_long = block.kind == Kind.HEADING and columns(block.text) > _MAX_TITLE_COLUMNS
    return replace(block, kind=Kind.PARAGRAPH) if is_too_long else block


def _without_menus(blocks: list[Block], record: Record) -> Iterator[Block]:
    """Drop the paragraphs that only link to a heading or the next page. Other links are text."""
    titles = {_letters(own.text) for own in blocks if own.kind in (Kind.HEADING, Kind.CHAPTER)}
    for block in blocks:
        if block.is_link and _is_menu_entry(block.text, titles):
            record.add(block.place, "contents", block.text)
        else:
            yield block


def _is_menu_entry(text: str, titles: set[str]) -> bool:
    number = "" if ends_sentence(text) else signs.opening_number(text)
    names = {_letters(text), _letters(number), _letters(text.removeprefix(number))} - {""}
    is_chapter = signs.chapter_label(text) and not ends_sentence(text)
    return bool(is_chapter or names & titles or signs.NAVIGATION.fullmatch(_letters(text)))


def _find_details(book: Book, blocks: list[Block]) -> None:
    """Take a missing author or title from lines such as "作者：…" before the first chapter."""
    for block in blocks[:_TITLE_PAGE_BLOCKS]:
        if signs.chapter_label(block.text):
            return
        if line := signs.DETAIL.fullmatch(block.text):
            book.details.author = book.details.author or line["author"] or line["writer"] or ""
            book.details.title = book.details.title or line["title"] or line["work"] or ""


def _sections(blocks: list[Block]) -> Iterator[Chapter]:
    """Front matter ends with its document, and a list of contents also where prose begins."""
    section = Chapter("", [])
    for block in blocks:
        is_over = block.kind == Kind.DOCUMENT and signs.is_matter_title(section.title)
        is_over |= signs.is_contents(section.title) and _is_text(block)
        if block.kind == Kind.CHAPTER or is_over:
            if section.title or section.blocks:
                yield section
            section = Chapter(block.text if block.kind == Kind.CHAPTER else "", [])
        if block.kind not in (Kind.CHAPTER, Kind.DOCUMENT):
            section.blocks.append(block)
    yield section


def _is_text(block: Block) -> bool:
    is_running = block.kind == Kind.PARAGRAPH and not block.is_item
    return is_running and bool(block.speaker or signs.is_prose(block.text))


def _with_matter_named(section: Chapter, book: Book, *, is_in_front: bool) -> list[Block]:
    """Set `matter` on the blocks that their words, or the section's title, show to be matter."""
    name = section.title.rstrip(".:： ")
    paragraphs = [block.text for block in section.blocks if block.kind == Kind.PARAGRAPH]
    is_listing = not (paragraphs and signs.is_prose(paragraphs[0]) and paragraphs[0][0].isalpha())
    is_back = name.lower() in ("notes", "index") and book.chapters and is_listing
    if is_back or signs.is_matter_title(name, is_before_text=is_in_front):
        return [replace(block, matter=excerpt(section.title)) for block in section.blocks]
    is_title = _letters(name) == _letters(book.details.title) or signs.is_imprint(name)
    if not is_in_front or signs.heading_label(name) or (name and paragraphs and not is_title):
        return section.blocks
    return list(_with_title_page_named(section.blocks, book.details.title))


def _with_title_page_named(blocks: list[Block], title: str) -> Iterator[Block]:
    """Set `matter` on imprint lines and, where the page has no prose, on the book's title."""
    is_imprint = [signs.is_imprint(block.text) for block in blocks]
    has_prose = any(map(_is_text, blocks))
    for index, block in enumerate(blocks):
        is_display = (block.text.isupper() or index == 0) and not ends_sentence(block.text)
        is_title = block.kind == Kind.HEADING or _letters(block.text) == _letters(title)
        is_title |= is_display and any(is_imprint[index : index + 3])
        is_matter = (
            is_imprint[index] or signs.is_contents(block.text) or (is_title and not has_prose)
        )
        is_kept = block.matter or block.speaker or not is_matter
        yield block if is_kept else replace(block, matter="title page")


def _without_matter(blocks: list[Block], book: Book) -> list[Block]:
    for block in blocks:
        if block.matter and block.text:
            book.record.add(block.place, f"front or back matter ({block.matter})", block.text)
            book.matter[block.matter] = None
    return [block for block in blocks if not block.matter]


def _title(section: Chapter, book: Book) -> str:
    heading = next((block.text for block in section.blocks if block.kind == Kind.HEADING), "")
    unnamed = f"Section {len(book.chapters) + 1}" if book.chapters else book.details.title
    return section.title or heading or unnamed


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()
