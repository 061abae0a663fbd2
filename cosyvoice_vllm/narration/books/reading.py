"""From a file to a book."""

from collections.abc import Mapping
from pathlib import Path

from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.core.text_files import read_lines
from cosyvoice_vllm.narration.books import asides
from cosyvoice_vllm.narration.books.chapters import add_chapters
from cosyvoice_vllm.narration.books.epub import read_epub
from cosyvoice_vllm.narration.books.headings import with_headings
from cosyvoice_vllm.narration.books.html_text import read_html
from cosyvoice_vllm.narration.books.markdown_text import read_markdown
from cosyvoice_vllm.narration.books.mending import mended
from cosyvoice_vllm.narration.books.notes import without_notes
from cosyvoice_vllm.narration.books.parts import MAX_TEXT_BYTES, Block, Book, Details, Kind
from cosyvoice_vllm.narration.books.plain_text import read_plain_text
from cosyvoice_vllm.narration.books.turns import read_turn_table, with_turns
from cosyvoice_vllm.narration.books.word import read_word
from cosyvoice_vllm.narration.record import Record
from cosyvoice_vllm.text import without_tags


def read_book(
    path: Path,
    input_format: str,
    encoding: str | None = None,
    *,
    keeps_matter: bool = False,
    voices: Mapping[str, str] | None = None,
) -> Book:
    """Read a book or a script. Each of its words is in a chapter, or on the book's record.

    `input_format` is epub, docx, markdown, html, text or csv. `voices` maps speakers to voices.
    """
    record = Record()
    details, blocks = _read(path, input_format, encoding, record)
    book = Book(details, record)
    blocks = with_turns(book, blocks, voices or {}, is_table=input_format == "csv")
    blocks = asides.without_gutenberg(details, list(asides.without_asides(blocks, record)), record)
    num_starts = sum(block.kind in (Kind.HEADING, Kind.CHAPTER) for block in blocks)
    if input_format == "text" or num_starts < 2:
        blocks = with_headings(blocks)
    blocks = mended(list(without_notes(blocks, record)), record)
    add_chapters(book, blocks, keeps_matter=keeps_matter)
    if not book.chapters:
        advice = f" but {', '.join(book.matter)}. Give --keep-matter" if book.matter else ""
        raise NothingToSpeakError(f"{path} holds nothing to speak{advice}.")
    details.title = _plain(details.title) or path.stem
    for chapter in book.chapters:
        chapter.title = _plain(chapter.title) or details.title
    return book


def read_text(path: Path, encoding: str | None) -> str:
    if path.exists() and path.stat().st_size > MAX_TEXT_BYTES:
        raise InvalidRequestError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MiB.")
    return "\n".join(read_lines(path, encoding))


def _plain(title: str) -> str:
    return " ".join(without_tags(title).split())


def _read(
    path: Path, input_format: str, encoding: str | None, record: Record
) -> tuple[Details, list[Block]]:
    if input_format == "epub":
        return read_epub(path, encoding, record)
    if input_format == "docx":
        return read_word(path, record)
    text = read_text(path, encoding)
    if input_format == "csv":
        return Details(), read_turn_table(text, path, record)
    if input_format == "markdown":
        return read_markdown(asides.without_long_asides(text, record), path, record)
    if input_format == "text":
        return Details(), read_plain_text(asides.without_long_asides(text, record))
    return read_html(text, path, record)
