"""Reads a script: turns that begin with a speaker's label, or a table of speakers and texts."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from cosyvoice_vllm.batch.tables import HEADER_WITHIN_LINES, find_header, read_table
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Book, Kind
from cosyvoice_vllm.narration.record import Record, at_line
from cosyvoice_vllm.narration.speakers import Cast, without_directions

_log = logging.getLogger(__name__)


def read_turn_table(text: str, path: Path, record: Record) -> list[Block]:
    """Read CSV or TSV with the columns `speaker` and `text`. A row with no speaker is narration."""
    blocks: list[Block] = []
    lines = text.split("\n")
    try:
        for row in read_table(iter(lines), _column_of):
            if row.error:
                raise InvalidRequestError(f"line {row.line}: {row.error}")
            if "speaker" not in row.values and not blocks:
                raise InvalidRequestError(f"line {row.line}: There is no column `speaker`.")
            speaker = " ".join(row.values.get("speaker", "").split())
            words = row.values.get("text", "")
            blocks.append(Block(Kind.PARAGRAPH, words, place=at_line(row.line), speaker=speaker))
            record.add(at_line(row.line), "other column", row.unused)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{path}, {error}") from error
    header = find_header(lines[:HEADER_WITHIN_LINES], _column_of)
    for number in range(1, header.line if header else 0):
        record.add(at_line(number), "text above the header", lines[number - 1])
    return blocks


def _column_of(name: str) -> str | None:
    columns = {"speaker": "speaker|character|role|name|说话人|角色", "text": "text|line|台词|文本"}
    word = re.sub(r"[\W_]", "", name).casefold()
    return next((column for column, names in columns.items() if word in names.split("|")), None)


def with_turns(
    book: Book, blocks: list[Block], voices: Mapping[str, str], *, is_table: bool
) -> list[Block]:
    """Give each turn its speaker and voice, if speakers were named or the text is a dialogue."""
    paragraphs = [block.text for block in blocks if block.kind == Kind.PARAGRAPH]
    cast = Cast(voices, (line for own in paragraphs for line in own.split("\n")), len(paragraphs))
    if not (voices or is_table or cast.is_dialogue):
        return blocks
    turns = []
    for block in blocks if is_table else _split_at_labels(blocks, cast, book.record):
        if block.kind == Kind.PARAGRAPH:
            text = without_directions(block.text, block.place, book.record, is_script=True)
            voice = cast.take_turn(block.speaker) if signs.has_words(text) else None
            block = replace(block, text=text, voice=voice)
        turns.append(block)
    if voices and not any(block.voice for block in turns):
        raise InvalidRequestError(
            f"The script has no turn of {' or '.join(voices)}. A turn begins as in "
            f"`{next(iter(voices))}: Hello.`, and a dry run without --speaker lists those found."
        )
    cast.warn_of_unused()
    if others := sorted(
        {own.speaker for own in turns if not own.voice and own.text.strip()} - {""}
    ):
        _log.warning("The narrator reads %s. Give voices with --speaker.", ", ".join(others[:20]))
    book.speakers = cast.listing()
    return turns


def _split_at_labels(blocks: list[Block], cast: Cast, record: Record) -> Iterator[Block]:
    """A turn lasts until the next label, heading or scene break."""
    speaker = ""
    for block in blocks:
        if block.kind != Kind.PARAGRAPH or not signs.has_words(block.text) or _is_heading(block):
            speaker = ""
            yield block
            continue
        lines: list[str] = []
        for line in block.text.split("\n"):
            label, words = cast.split(line, block.place, record)
            if label:
                yield replace(block, text="\n".join(lines), speaker=speaker)
                speaker = label
                lines = []
            lines.append(words)
        yield replace(block, text="\n".join(lines), speaker=speaker)


def _is_heading(block: Block) -> bool:
    return "\n" not in block.text and signs.looks_like_heading(block.text)
