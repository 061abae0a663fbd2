"""Takes out what stands in a book but is no part of its text: notes, asides and a licence."""

import re
import unicodedata
from collections import defaultdict

from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Book, Kind
from cosyvoice_vllm.narration.record import Record, at_line

_ASIDE = re.compile(
    r"\s?\[(?:(?:Footnote|Illustration|Sidenote|Transcriber)(?:[^\[\]]|\[[^\[\]]{0,80}\]){0,5000}+"
    r"|(?:Pg|Page|p\.) ?[\divxlc]{1,6})\]"
)
# Reasoning within a line is left to the normaliser. A tag that is talked about opens no line.
_THOUGHT = re.compile(r"(?ims)^ *<think(?:ing)?>((?:(?!</?think).)*+)</think(?:ing)?>")
_BROKEN = re.compile(".{0,8}\ufffd.{0,8}")
_START = re.compile(r"\* ?(?:START OF TH(?:E|IS) PROJECT GUTENBERG|END\*? ?THE SMALL PRINT)", re.I)
_END = re.compile(r"(?:\*+ ?)?End of (?:the |this )?Project Gutenberg", re.IGNORECASE)
_FIELD = r"\b{}: (.+?)(?= (?:Author|Illustrator|Translator|Editor|Language|\w+ [Dd]ate):|$)"

_NUMBER = r"(?:[注註] ?)?(?:\d{1,3}|[一二三四五六七八九十]{1,3})|[注註]"
_SIGN = (
    rf"[\[［〔【]\^?(?:{_NUMBER}|[A-Z*†‡])[\]］〕】]|[(（](?:{_NUMBER})[)）]|\[\^[\w-]{{1,24}}\]"
    "|[①-⒇❶-➓㉑-㉟㈠-㈩㊀-㊉†‡]|[⁰¹²³⁴-⁹]{1,3}"
)
# A sign after a colon opens a list, and a raised one after a digit or a lone letter is a power.
_MARK = re.compile(rf"(?: (?=\[)|(?<=[^\s:：])(?!(?:(?<=\d)|(?<=\b[A-Za-z]))[⁰¹²³⁴-⁹]))({_SIGN})")
_NOTES_TITLE = r"[\[【〔]?(?:(?i:(?:foot|end)? ?notes?)|[脚尾译]?[注註][释釋解]?)[\]】〕]?[:：]?"
_NOTE_START = re.compile(
    rf"(?:{_NOTES_TITLE} ?)?({_SIGN})(?![号號级級个個键瓶])|([注註]\d{{0,3}})[:：]"
)
_LISTED_NOTE_START = re.compile(r"(\d{1,3})[.)、]? ?(?=\D)")
_TRANSCRIBED_NOTE = re.compile(r"\[Footnote (\w+)")  # which is on the record already

_Mark = tuple[int, re.Match[str]]  # a note's mark, with its block's index


def drop_asides(book: Book) -> None:
    """Make each block one line, without the notes that transcribers put in brackets."""
    for block in book.blocks:
        if block.is_spoken:
            for aside in _ASIDE.findall(block.text):
                book.record.add(block.place, "transcriber's note", aside)
            for context in _BROKEN.findall(block.text) if "\ufffd" in block.text else ():
                book.record.add(block.place, "broken character", context)
            block.text = signs.tidy(_ASIDE.sub("", block.text))
    book.blocks = [
        Block(Kind.SCENE_BREAK) if block.is_spoken and not signs.has_words(block.text) else block
        for block in book.blocks
        if block.text or not block.is_spoken
    ]


def without_long_asides(source: str, record: Record) -> str:
    """Take out the reasoning and notes that span lines. The other lines keep their numbers."""
    for pattern, rule in ((_THOUGHT, "reasoning"), (_ASIDE, "transcriber's note")):
        pieces = []
        line = 1
        done = 0
        for match in pattern.finditer(source):
            if "\n" in match[0]:
                line += source.count("\n", done, match.start())
                record.add(at_line(line), rule, match[match.lastindex or 0])
                line += match[0].count("\n")
                pieces += [source[done : match.start()], "\n" * match[0].count("\n")]
                done = match.end()
        source = "".join(pieces) + source[done:]
    return source


def drop_gutenberg(book: Book) -> None:
    """Cut Project Gutenberg's banner and licence. The banner may give the title and the author."""
    blocks = book.blocks
    start = next((index + 1 for index, own in enumerate(blocks) if _START.search(own.text)), 0)
    ends = (index for index in range(start, len(blocks)) if _END.match(blocks[index].text))
    banner = blocks[:start]
    if re.search("^$|gutenberg|, by ", book.title, re.IGNORECASE):
        book.title = _field("Title", banner) or book.title
    book.author = book.author or _field("Author", banner)
    book.leave_out(banner + blocks[next(ends, len(blocks)) :], "Project Gutenberg's notice")


def _field(name: str, banner: list[Block]) -> str:
    matches = (re.search(_FIELD.format(name), block.text[:1000]) for block in banner)
    return next((match[1] for match in matches if match), "")


def drop_notes(book: Book) -> None:
    """Take out the notes that are written as plain text, and their marks. A lone mark is text."""
    transcribed = (_TRANSCRIBED_NOTE.match(entry.text) for entry in book.record.entries)
    notes, marks = _pairs(book.blocks, {note[1] for note in transcribed if note})
    kept = []
    for index, block in enumerate(book.blocks):
        if index in notes or (index + 1 in notes and re.fullmatch(_NOTES_TITLE, block.text)):
            book.record.add(block.place, "note", block.text)
            continue
        for mark in sorted(marks[index], key=lambda mark: -mark.start()):
            book.record.add(block.place, "note mark", mark[0])
            block.text = block.text[: mark.start()] + block.text[mark.end() :]
        kept.append(block)
    book.blocks = kept


def _pairs(
    blocks: list[Block], known_labels: set[str]
) -> tuple[set[int], defaultdict[int, list[re.Match[str]]]]:
    """Return the notes' indexes, and each block's marks.

    A note stands in its mark's section, under a title such as "Notes", or at the book's end.
    """
    notes: set[int] = set()
    paired = defaultdict(list)
    waiting: defaultdict[str, list[_Mark]] = defaultdict(list)  # by label
    labels: set[str] = set()  # of the notes so far
    section = 0
    is_under_title = False
    texts = (
        index for index, own in enumerate(blocks) if own.text and not _NOTE_START.match(own.text)
    )
    last_text = max(texts, default=0)
    for index, block in enumerate(blocks):
        if re.fullmatch(_NOTES_TITLE, block.text):
            is_under_title = True
        elif block.kind in (Kind.HEADING, Kind.CHAPTER):
            section = index
            is_under_title = False
        start = _NOTE_START.match(block.text)
        start = start or (_LISTED_NOTE_START.match(block.text) if is_under_title else None)
        if start and block.kind == Kind.PARAGRAPH and not block.speaker:
            label = _label(start[start.lastindex or 0])
            least = 0 if is_under_title or index > last_text else section
            nearest = waiting[label][-1] if waiting[label] else None
            is_paired = nearest and nearest[0] >= least and _is_in_order(nearest[1], labels)
            # Endnotes may count from 1 again for each chapter.
            is_later_series = label in labels and least == 0 and index - 1 in notes
            if is_paired or is_later_series:
                notes.add(index)
                for own in [label, *map(_label, re.findall(_SIGN, block.text[start.end() :]))]:
                    labels.add(own)
                    while waiting[own] and waiting[own][-1][0] >= least:
                        owner, mark = waiting[own].pop()
                        paired[owner].append(mark)
                continue
        for mark in _MARK.finditer(block.text) if block.kind != Kind.CHAPTER else ():
            waiting[_label(mark[1])].append((index, mark))
    for label in known_labels:
        for owner, mark in waiting[label]:
            paired[owner].append(mark)
    return notes, paired


def _label(sign: str) -> str:
    """Return what a mark and its note have in common, such as "1" for both ① and [注一]."""
    if len(sign) == 1 and sign.isnumeric():
        return str(int(unicodedata.numeric(sign)))
    name = unicodedata.normalize("NFKC", sign).strip("[]〔〕【】()^注註 ")
    return str(signs.number_of(name)) if name.isnumeric() else name


def _is_in_order(mark: re.Match[str], labels: set[str]) -> bool:
    """Whether a sign that could be a word, as in "rank [S]" or "[3]瓶", is the next of a series."""
    label = _label(mark[1])
    if label.isdecimal():
        is_closing = mark[0][0] != " " and not mark.string[mark.end() : mark.end() + 1].isalnum()
        return is_closing or label == "1" or str(int(label) - 1) in labels
    return not re.fullmatch("[B-Z]", label) or chr(ord(label) - 1) in labels
