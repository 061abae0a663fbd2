"""Groups a book's blocks into chapters, and leaves out what a narrator would not read."""

import re
from collections.abc import Iterator

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.headings import mark_chapters
from cosyvoice_vllm.narration.books.parts import Block, Book, Chapter, Kind
from cosyvoice_vllm.narration.record import excerpt

_MAX_TITLE_COLUMNS = 160
_TITLE_PAGE_BLOCKS = 12  # within which the author's line is looked for


def add_chapters(book: Book, *, keeps_matter: bool) -> None:
    """Fill `book` with its chapters. Front and back matter goes on its record."""
    book.leave_out(_menu_entries(book.blocks), "contents")
    for block in book.blocks:
        if block.kind == Kind.HEADING and columns(block.text) > _MAX_TITLE_COLUMNS:
            block.kind = Kind.PARAGRAPH
    _find_details(book)
    if sum(block.kind == Kind.CHAPTER for block in book.blocks) < 2:
        mark_chapters(book)
    sections = list(_sections(book.blocks))
    waiting: list[Block] = []  # a part's heading is read at the start of its first chapter
    is_in_front = True
    for section in sections:
        # A file's only section is its text, whatever it looks like.
        if len(sections) > 1:
            _name_matter(section, book, is_in_front=is_in_front)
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


def _menu_entries(blocks: list[Block]) -> Iterator[Block]:
    """Yield the paragraphs that only link to a heading or the next page. Other links are text."""
    titles = {_letters(own.text) for own in blocks if own.kind in (Kind.HEADING, Kind.CHAPTER)}
    for link in (block for block in blocks if block.is_link):
        text = link.text
        number = "" if ends_sentence(text) else signs.opening_number(text)
        names = {_letters(text), _letters(number), _letters(text.removeprefix(number))} - {""}
        is_chapter = signs.chapter_label(text) and not ends_sentence(text)
        if is_chapter or names & titles or signs.NAVIGATION.fullmatch(_letters(text)):
            yield link


def _find_details(book: Book) -> None:
    """Take a missing author or title from lines such as "作者：…" before the first chapter."""
    for block in book.blocks[:_TITLE_PAGE_BLOCKS]:
        if signs.chapter_label(block.text):
            return
        if line := signs.DETAIL.fullmatch(block.text):
            book.author = book.author or line["author"] or line["writer"] or ""
            book.title = book.title or line["title"] or line["work"] or ""


def _sections(blocks: list[Block]) -> Iterator[Chapter]:
    """Cut the blocks at each chapter mark, and where front matter or a list of contents ends.

    Front matter ends with its document, and a list of contents also where prose begins.
    """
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


def _name_matter(section: Chapter, book: Book, *, is_in_front: bool) -> None:
    """Set `matter` on the blocks that their words, or the section's title, show to be matter."""
    name = section.title.rstrip(".:： ")
    paragraphs = [block.text for block in section.blocks if block.kind == Kind.PARAGRAPH]
    is_listing = not (paragraphs and signs.is_prose(paragraphs[0]) and paragraphs[0][0].isalpha())
    is_back = name.lower() in ("notes", "index") and book.chapters and is_listing
    is_title = _letters(name) == _letters(book.title) or signs.is_imprint(name)
    if is_back or signs.is_matter_title(name, is_before_text=is_in_front):
        for block in section.blocks:
            block.matter = excerpt(section.title)
    elif is_in_front and not signs.heading_label(name) and (is_title or not (name and paragraphs)):
        _name_title_page(section.blocks, book.title)


def _name_title_page(blocks: list[Block], title: str) -> None:
    """Set `matter` on imprint lines and, where the page has no prose, on the book's title."""
    is_imprint = [signs.is_imprint(block.text) for block in blocks]
    has_prose = any(map(_is_text, blocks))
    for index, block in enumerate(blocks):
        is_display = (block.text.isupper() or index == 0) and not ends_sentence(block.text)
        is_title = block.kind == Kind.HEADING or _letters(block.text) == _letters(title)
        is_title |= is_display and any(is_imprint[index : index + 3])
        is_matter = is_imprint[index] or signs.is_contents(block.text)
        if (is_matter or (is_title and not has_prose)) and not block.speaker:
            block.matter = block.matter or "title page"


def _without_matter(blocks: list[Block], book: Book) -> list[Block]:
    for block in blocks:
        if block.matter and block.text:
            book.record.add(block.place, f"front or back matter ({block.matter})", block.text)
            book.matter[block.matter] = None
    return [block for block in blocks if not block.matter]


def _title(section: Chapter, book: Book) -> str:
    heading = next((block.text for block in section.blocks if block.kind == Kind.HEADING), "")
    unnamed = f"Section {len(book.chapters) + 1}" if book.chapters else book.title
    return section.title or heading or unnamed


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()
