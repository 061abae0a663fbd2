"""Groups a book's blocks into chapters, and leaves out what a narrator would not read."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.mending import mended
from cosyvoice_vllm.narration.books.parts import Block, Book, Chapter, Details, Kind

_SPOKEN = (Kind.HEADING, Kind.PARAGRAPH)
_MAX_TITLE_COLUMNS = 160
_MAX_SUBTITLE_COLUMNS = 60
_MAX_NAME_LENGTH = 50  # of a part that is left out


def make_book(details: Details, blocks: list[Block], *, keeps_matter: bool) -> Book:
    blocks = mended(list(_without_notes(blocks)))
    if sum(block.kind == Kind.CHAPTER for block in blocks) < 2:
        blocks = _marked_by_headings(details, [b for b in blocks if b.kind != Kind.CHAPTER])
    book = Book(details, [], [])
    sections = list(_sections(blocks))
    waiting: list[Block] = []  # a part's heading is read at the start of its first chapter
    for section in sections:
        # A file's only section is its text, whatever it looks like.
        is_whole = keeps_matter or len(sections) == 1
        kept = section.blocks if is_whole else _without_matter(section, book)
        if not keeps_matter:
            kept = [block for block in kept if not block.matter]
        if any(block.kind == Kind.PARAGRAPH for block in kept):
            while kept[-1].kind == Kind.SCENE_BREAK:
                kept.pop()
            book.chapters.append(Chapter(_title(section, book), waiting + kept))
            waiting = []
        elif any(block.kind == Kind.HEADING for block in kept):
            waiting += kept
        elif section.title or any(block.kind in _SPOKEN for block in section.blocks):
            matter = next(filter(None, (block.matter for block in section.blocks)), "title page")
            book.left_out.append(_shortened(section.title) or matter)
    if waiting:
        book.chapters.append(Chapter(_title(Chapter("", waiting), book), waiting))
    return book


def _without_notes(blocks: list[Block]) -> Iterator[Block]:
    """A paragraph that has no words is a scene break."""
    marks: set[str] = set()
    for block in blocks:
        if block.kind not in _SPOKEN:
            yield block
            continue
        opening = re.match(r"\[\^?(\w{1,3}|[*†‡])\]|[⁰¹²³⁴-⁹]+", block.text)
        is_note = opening and (opening[1] or opening[0]) in marks
        if block.kind == Kind.PARAGRAPH and is_note:
            continue
        marks.update(mark[1] or mark[2] for mark in signs.NOTE_MARK.finditer(block.text, 1))
        if signs.has_words(text := signs.NOTE_MARK.sub("", block.text).strip()):
            is_too_long = columns(text) > _MAX_TITLE_COLUMNS
            yield replace(block, text=text, kind=Kind.PARAGRAPH if is_too_long else block.kind)
        elif text:
            yield Block(Kind.SCENE_BREAK)


def _marked_by_headings(details: Details, blocks: list[Block]) -> list[Block]:
    """Chapters begin at the highest level that has several headings, or else at each document."""
    blocks = _without_listed_headings(blocks)
    headings = [block for block in blocks if block.kind == Kind.HEADING]
    if not headings:
        return [Block(Kind.CHAPTER) if block.kind == Kind.DOCUMENT else block for block in blocks]
    counts = Counter(block.level for block in headings)
    repeated = (level for level, count in Counter(_levels_of_text(blocks)).items() if count > 1)
    level = min(repeated, default=max(counts))
    first = headings[0]
    if first.level == 1 and counts[1] == 1 and not signs.chapter_label(first.text):
        details.title = details.title or first.text
    marked: list[Block] = []
    for block, below in zip(blocks, [*blocks[1:], Block(Kind.DOCUMENT)], strict=True):
        is_subtitle = bool(marked) and _is_subtitle(block, marked[-1])
        is_start = block.level <= level or signs.chapter_label(block.text)
        if block.kind == Kind.HEADING and is_start and not is_subtitle:
            title = f"{block.text} {below.text}" if _is_subtitle(below, block) else block.text
            marked.append(Block(Kind.CHAPTER, title))
        marked.append(block)
    return marked


def _levels_of_text(blocks: list[Block]) -> Iterator[int]:
    """The level of each heading that has prose below it, unlike the lines of a title page."""
    above: list[int] = []
    for block in blocks:
        if block.kind == Kind.HEADING:
            above = [level for level in above if level < block.level]
            if not signs.CONTENTS_TITLE.fullmatch(_name(block.text)):
                above.append(block.level)
        elif block.kind == Kind.PARAGRAPH and signs.is_prose(block.text):
            yield from above
            above = []


def _is_subtitle(block: Block, above: Block) -> bool:
    """Whether it is the name below a heading such as "Chapter 2"."""
    label = _label(above.text)
    is_bare = bool(label) and not signs.has_words(above.text[len(label) :])
    is_sentence = ends_sentence(block.text) and not re.search(r" [A-Z]\w*[?!]$", block.text)
    is_name = not (is_sentence or _label(block.text))
    is_short = block.kind in _SPOKEN and columns(block.text) <= _MAX_SUBTITLE_COLUMNS
    return above.kind == Kind.HEADING and is_bare and is_name and is_short


def _without_listed_headings(blocks: list[Block]) -> list[Block]:
    """A heading that has no text below it, and comes again later, is a line of the contents.

    So are the headings between the two that have nothing below them.
    """
    listed: set[int] = set()
    later: set[str] = set()
    run: dict[str, int] = {}  # the headings between here and the next text, the nearest last
    for index, block in reversed(list(enumerate(blocks))):
        if block.kind == Kind.PARAGRAPH and signs.is_prose(block.text):
            run.clear()
        elif block.kind == Kind.HEADING:
            label = signs.chapter_label(block.text) or block.text.casefold()
            while label in run and next(reversed(run)) != label:
                between = run.popitem()[1]
                if blocks[between + 1].kind != Kind.PARAGRAPH:
                    listed.add(between)
            if label in later and run:
                listed.add(index)
            run.setdefault(label, index)
            later.add(label)
    return [block for index, block in enumerate(blocks) if index not in listed]


def _sections(blocks: list[Block]) -> Iterator[Chapter]:
    """Front matter ends with its document, and a list of contents also where prose begins."""
    section = Chapter("", [])
    for block in blocks:
        name = _name(section.title)
        is_contents = signs.CONTENTS_TITLE.fullmatch(name)
        is_over = (
            block.kind == Kind.DOCUMENT and (is_contents or _is_outer(name, is_before_text=True))
        ) or (is_contents and _is_text(block))
        if block.kind == Kind.CHAPTER or is_over:
            if section.title or section.blocks:
                yield section
            section = Chapter(block.text if block.kind == Kind.CHAPTER else "", [])
        if block.kind not in (Kind.CHAPTER, Kind.DOCUMENT):
            section.blocks.append(block)
    yield section


def _is_text(block: Block) -> bool:
    return block.kind == Kind.PARAGRAPH and not block.is_item and signs.is_prose(block.text)


def _without_matter(section: Chapter, book: Book) -> list[Block]:
    """The blocks that are left once the section is judged by its title and its place."""
    name = _name(section.title)
    paragraphs = [block.text for block in section.blocks if block.kind == Kind.PARAGRAPH]
    if signs.CONTENTS_TITLE.fullmatch(name) or _is_outer(name, is_before_text=not book.chapters):
        return []
    is_listing = paragraphs and (
        not signs.is_prose(paragraphs[0]) or not paragraphs[0][0].isalpha()
    )
    if signs.BACK_TITLE.fullmatch(name) and book.chapters and (is_listing or not paragraphs):
        return []
    is_title = _letters(name) == _letters(book.details.title) or signs.IMPRINT.search(name)
    is_opening = is_title or not (name and paragraphs)
    if book.chapters or _label(name) or not is_opening:
        return section.blocks
    prose = list(filter(signs.is_prose, paragraphs))
    if 2 * sum(signs.LEGAL.search(text) is not None for text in prose) >= len(prose):
        return []
    return [
        block
        for block in section.blocks
        if signs.is_prose(block.text) or not signs.IMPRINT.search(block.text)
    ]


def _is_outer(name: str, *, is_before_text: bool) -> bool:
    is_front = is_before_text and signs.FRONT_TITLE.fullmatch(name)
    return bool(is_front or signs.OUTER_TITLE.fullmatch(name))


def _title(section: Chapter, book: Book) -> str:
    heading = next((block.text for block in section.blocks if block.kind == Kind.HEADING), "")
    unnamed = f"Section {len(book.chapters) + 1}" if book.chapters else book.details.title
    return section.title or heading or unnamed


def _label(title: str) -> str:
    return signs.chapter_label(title) or signs.opening_number(title)


def _shortened(title: str) -> str:
    return title if len(title) <= _MAX_NAME_LENGTH else f"{title[:_MAX_NAME_LENGTH].rstrip()}..."


def _name(title: str) -> str:
    return title.rstrip(".:： ")


def _letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()
