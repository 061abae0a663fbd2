"""Finds the notes that a book writes as plain text, by pairing each with its mark."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Kind
from cosyvoice_vllm.narration.record import Record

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

_Marks = defaultdict[str, list[tuple[int, re.Match[str]]]]  # by label, with their blocks' indexes


def without_notes(blocks: list[Block], record: Record) -> Iterator[Block]:
    """Yield the blocks without notes and their marks. A mark that has no note is text."""
    transcribed = (_TRANSCRIBED_NOTE.match(entry.text) for entry in record.entries)
    notes, marks = _pairs(blocks, {note[1] for note in transcribed if note})
    for index, block in enumerate(blocks):
        if index in notes or (index + 1 in notes and re.fullmatch(_NOTES_TITLE, block.text)):
            record.add(block.place, "note", block.text)
            continue
        text = block.text
        for mark in sorted(marks[index], key=lambda mark: -mark.start()):
            record.add(block.place, "note mark", mark[0])
            text = text[: mark.start()] + text[mark.end() :]
        yield replace(block, text=text)


def _pairs(
    blocks: list[Block], known_labels: set[str]
) -> tuple[set[int], defaultdict[int, list[re.Match[str]]]]:
    """Return the notes' indexes, and each block's marks.

    A note stands in its mark's section, under a title such as "Notes", or at the book's end.
    """
    notes: set[int] = set()
    paired = defaultdict(list)
    waiting: _Marks = defaultdict(list)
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
