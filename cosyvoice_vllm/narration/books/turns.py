"""Reads a script: turns that begin with a speaker's label, or a table of speakers and texts."""

import logging
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from cosyvoice_vllm.batch.tables import HEADER_WITHIN_LINES, find_header, read_table
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Book, Kind
from cosyvoice_vllm.narration.record import Record, at_line
from cosyvoice_vllm.narration.speakers import Cast, without_directions

_log = logging.getLogger(__name__)


def read_turn_table(book: Book, text: str) -> None:
    """Read CSV or TSV with the columns `speaker` and `text`. A row with no speaker is narration."""
    lines = text.split("\n")
    try:
        for row in read_table(iter(lines), _column_of):
            if row.error:
                raise InvalidRequestError(f"line {row.line}: {row.error}")
            if "speaker" not in row.values and not book.blocks:
                raise InvalidRequestError(f"line {row.line}: There is no column `speaker`.")
            speaker = " ".join(row.values.get("speaker", "").split())
            words = row.values.get("text", "")
            place = at_line(row.line)
            book.blocks.append(Block(Kind.PARAGRAPH, words, place=place, speaker=speaker))
            book.record.add(place, "other column", row.unused)
    except InvalidRequestError as error:
        raise InvalidRequestError(f"{book.path}, {error}") from error
    header = find_header(lines[:HEADER_WITHIN_LINES], _column_of)
    for number in range(1, header.line if header else 0):
        book.record.add(at_line(number), "text above the header", lines[number - 1])


def _column_of(name: str) -> str | None:
    columns = {"speaker": "speaker|character|role|name|说话人|角色", "text": "text|line|台词|文本"}
    word = re.sub(r"[\W_]", "", name).casefold()
    return next((column for column, names in columns.items() if word in names.split("|")), None)


def find_turns(book: Book, voices: Mapping[str, str], *, is_table: bool) -> None:
    """Give each turn its speaker and voice, if speakers were named or the text is a dialogue."""
    paragraphs = [block.text for block in book.blocks if block.kind == Kind.PARAGRAPH]
    cast = Cast(voices, (line for own in paragraphs for line in own.split("\n")), len(paragraphs))
    if not (voices or is_table or cast.is_dialogue):
        return
    blocks = book.blocks if is_table else _split_at_labels(book.blocks, cast, book.record)
    book.blocks = []
    for block in blocks:
        if block.kind == Kind.PARAGRAPH:
            block.text = without_directions(block.text, block.place, book.record, is_script=True)
            block.voice = cast.take_turn(block.speaker) if signs.has_words(block.text) else None
        book.blocks.append(block)
    if voices and not any(block.voice for block in book.blocks):
        raise InvalidRequestError(
            f"The script has no turn of {' or '.join(voices)}. A turn begins as in "
            f"`{next(iter(voices))}: Hello.`, and a dry run without --speaker lists those found."
        )
    cast.warn_of_unused()
    unvoiced = {block.speaker for block in book.blocks if not block.voice and block.text.strip()}
    if others := sorted(unvoiced - {""}):
        _log.warning("The narrator reads %s. Give voices with --speaker.", ", ".join(others[:20]))
    book.speakers = cast.listing()


def _split_at_labels(blocks: list[Block], cast: Cast, record: Record) -> Iterator[Block]:
    """Yield a block for each turn, which lasts until the next label, heading or scene break."""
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
