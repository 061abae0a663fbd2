"""Finds the headings of a book that has no markup for them, and the ones that begin chapters."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from cosyvoice_vllm.batch.wrapping import columns, ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Book, Kind

_MAX_SUBTITLE_COLUMNS = 60
_FIRST = re.compile(r"[(（]?[1I一]\b")


def find_headings(blocks: list[Block]) -> None:
    """Make headings of the paragraphs that are written as headings."""
    texts = [
        "" if own.speaker or own.is_link or own.kind != Kind.PARAGRAPH else own.text
        for own in blocks
    ]
    chosen = {index for index, text in enumerate(texts) if signs.looks_like_heading(text)}
    _promote(blocks, chosen - _sentences(texts, chosen))
    if not _has_chapters(blocks):
        _promote(blocks, _unnamed_headings(blocks, texts))


def _promote(blocks: list[Block], chosen: set[int]) -> None:
    for index in chosen:
        blocks[index].kind = Kind.HEADING
        blocks[index].level = 2


def _sentences(texts: list[str], candidates: set[int]) -> set[int]:
    """Find the Chinese lines that open with a word such as 第三节, but are prose.

    A line that could be either is a heading only if its number fits those around it.
    """
    by_unit: defaultdict[str, dict[int, re.Match[str]]] = defaultdict(dict)
    for index in sorted(candidates):
        if label := signs.HAN_CHAPTER.match(texts[index]):
            by_unit[label["unit"] or ""][index] = label
    usual = max(
        by_unit, key=lambda unit: (unit == "章", bool(unit), len(by_unit[unit])), default=""
    )
    sentences = set()
    for unit, labels in by_unit.items():
        doubtful = set()
        for index, label in labels.items():
            rest = texts[index][label.end() :]
            is_apart = not re.match(r"[\w，,]", rest) or not unit or label[0].count("第") > 1
            is_usual = unit in (usual, "", *"卷部篇")
            if rest.endswith(("。", "”")) or (rest.strip() and not (is_apart and is_usual)):
                doubtful.add(index)
        if len(doubtful) < len(labels):  # a book that parts label and title does so throughout
            unparted = {own for own in doubtful if texts[own][labels[own].end()].isalnum()}
            sentences |= {own for own in unparted if ends_sentence(texts[own])}
        numbers = {index: signs.number_of(own["number"] or "") for index, own in labels.items()}
        is_alone = unit == "章" and len(labels) == 1 and not ends_sentence(texts[min(labels)])
        if not is_alone:
            sentences |= doubtful - _in_series(numbers, sure=labels.keys() - doubtful)
    return sentences


def _in_series(numbers: dict[int, int], sure: set[int]) -> set[int]:
    """Find the lines whose number fits the last one's or the next one's, and repeats neither."""
    found: set[int] = set()
    last = 0
    later = list(numbers.values())[1:]
    for position, (index, following) in enumerate(pairwise([*numbers, -1])):
        number = numbers[index]
        step = numbers.get(following, -2) - number
        is_repeated = (found and number == last) or (step == 0 and following in sure)
        is_next = number == last + 1 and (found or number + 1 in later[position : position + 3])
        if index in sure or (not is_repeated and (step == 1 or is_next)):
            found.add(index)
            last = number
    return found


def _has_chapters(blocks: list[Block]) -> bool:
    """Whether prose follows a heading other than the title, a part, the contents or a preface."""
    headings = [block for block in blocks if block.kind == Kind.HEADING]
    if len(headings) == 1 and not signs.chapter_label(headings[0].text):
        return False
    heading = ""
    for block in blocks:
        if block.kind == Kind.HEADING:
            label = signs.chapter_label(block.text)
            is_outer = signs.PART.match(label) or signs.OWN_PART.search(label)
            heading = "" if is_outer or signs.is_list_title(block.text) else block.text
        elif heading and signs.is_prose(block.text):
            return True
    return False


def _unnamed_headings(blocks: list[Block], texts: list[str]) -> set[int]:
    """Where no line says "Chapter", find numbered titles, else bare numbers, else capitals."""
    following = [*(block.text for block in blocks[1:]), ""]
    # A page may end in the middle of a sentence, and a chapter does not.
    free = {index for index in range(len(blocks)) if not following[index][:1].islower()}
    numbered = {index for index in free if signs.numbered_title(texts[index])}
    titles = {
        index: signs.number_of(signs.numbered_title(texts[index]).split()[-1])
        for index in sorted(numbered)
        if not {index - 1, index + 1} & numbered
    }
    if len(chosen := _in_series(titles, sure=set())) > 1:
        return chosen
    chosen = {index for index, text in enumerate(texts) if signs.is_bare_number(text)}
    is_counted = chosen and _FIRST.match(texts[min(chosen)]) and chosen <= free
    if not (is_counted and following[max(chosen)]):
        if any(signs.PART.match(signs.chapter_label(block.text)) for block in blocks):
            return set()
        chosen = {index for index in free if _is_in_capitals(texts[index])}
    return chosen if len(chosen) > 1 else set()


def _is_in_capitals(text: str) -> bool:
    is_title = text[:1].isalnum() and text[-1:].isalnum() and text != "THE END"
    return is_title and text.isupper() and columns(text) == len(text) and signs.is_short(text)


def mark_chapters(book: Book) -> None:
    """Begin chapters at the highest level that has several headings, or else at each document."""
    book.blocks = [block for block in book.blocks if block.kind != Kind.CHAPTER]
    book.leave_out(_listed_headings(book.blocks), "contents")
    blocks = book.blocks
    headings = [block for block in blocks if block.kind == Kind.HEADING]
    if not headings:
        book.blocks = [Block(Kind.CHAPTER) if own.kind == Kind.DOCUMENT else own for own in blocks]
        return
    counts = Counter(block.level for block in headings)
    repeated = (level for level, count in Counter(_levels_of_text(blocks)).items() if count > 1)
    level = min(repeated, default=max(counts))
    first = headings[0]
    if first.level == 1 and counts[1] == 1 and not signs.chapter_label(first.text):
        book.title = book.title or first.text
    numbered = _numbered_chapters(blocks, level)
    marked: list[Block] = []
    for block, below in pairwise([*blocks, Block(Kind.DOCUMENT)]):
        is_subtitle = bool(marked) and _is_subtitle(block, marked[-1])
        is_start = block.level <= level or signs.chapter_label(block.text) or block in numbered
        if block.kind == Kind.HEADING and is_start and not is_subtitle:
            title = f"{block.text} {below.text}" if _is_subtitle(below, block) else block.text
            marked.append(Block(Kind.CHAPTER, title))
        marked.append(block)
    book.blocks = marked


def _numbered_chapters(blocks: list[Block], level: int) -> set[Block]:
    """Find numbered headings below `level` that are chapters, since much of the text is theirs.

    Those within a chapter or a numbered story are only its sections.
    """
    found = set()
    prose = Counter[bool | None]()  # by whether it is below such a heading; a preface has None
    may_begin = True
    is_below: bool | None = False
    for block in blocks:
        if block.kind == Kind.HEADING and block.level <= level:
            label = signs.heading_label(block.text)
            may_begin = not label or bool(signs.PART.match(label) or signs.OWN_PART.search(label))
            is_below = None if signs.OWN_PART.search(label) else False
        elif block.kind == Kind.HEADING and may_begin and signs.opening_number(block.text):
            found.add(block)
            is_below = True
        elif block.kind == Kind.PARAGRAPH:
            prose[is_below] += len(block.text)
    top = min((block.level for block in found), default=0)
    found = {block for block in found if block.level == top}
    return found if len(found) > 1 and 3 * prose[True] >= prose[False] else set()


def _levels_of_text(blocks: list[Block]) -> Iterator[int]:
    """Yield the level of each heading that has prose below it, unlike the lines of a title page."""
    above: list[int] = []
    for block in blocks:
        if block.kind == Kind.HEADING:
            above = [level for level in above if level < block.level]
            if not signs.is_contents(block.text):
                above.append(block.level)
        elif block.kind == Kind.PARAGRAPH and signs.is_prose(block.text):
            yield from above
            above = []


def _is_subtitle(block: Block, above: Block) -> bool:
    """Whether it is the name below a heading such as "Chapter 2"."""
    label = signs.heading_label(above.text)
    is_bare = bool(label) and not signs.has_words(above.text[len(label) :])
    is_sentence = ends_sentence(block.text) and not re.search(r" [A-Z]\w*[?!]$", block.text)
    is_name = not (is_sentence or signs.heading_label(block.text))
    is_short = (
        block.is_spoken and not block.speaker and columns(block.text) <= _MAX_SUBTITLE_COLUMNS
    )
    return above.kind == Kind.HEADING and is_bare and is_name and is_short


def _listed_headings(blocks: list[Block]) -> Iterator[Block]:
    """Yield the lines of the contents: headings that have no text below them, and come again later.

    The headings between the two that have nothing below them are such lines too.
    """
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
                    yield blocks[between]
            if label in later and run:
                yield block
            run.setdefault(label, index)
            later.add(label)
