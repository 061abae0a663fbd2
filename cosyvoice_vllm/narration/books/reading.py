"""Reads a file as a book: its format's reader finds the blocks, and shared steps clean them."""

from collections.abc import Mapping
from pathlib import Path

from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.narration.books import asides
from cosyvoice_vllm.narration.books.chapters import add_chapters
from cosyvoice_vllm.narration.books.epub import read_epub
from cosyvoice_vllm.narration.books.headings import find_headings
from cosyvoice_vllm.narration.books.html_text import read_html
from cosyvoice_vllm.narration.books.markdown_text import read_markdown
from cosyvoice_vllm.narration.books.mending import mend_paragraphs
from cosyvoice_vllm.narration.books.parts import Book, Kind, read_text
from cosyvoice_vllm.narration.books.plain_text import read_plain_text
from cosyvoice_vllm.narration.books.turns import find_turns, read_turn_table
from cosyvoice_vllm.narration.books.word import read_word
from cosyvoice_vllm.text import without_tags

_TEXT_READERS = {
    "markdown": read_markdown,
    "html": read_html,
    "text": read_plain_text,
    "csv": read_turn_table,
}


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
    book = Book(path, encoding)
    if input_format == "epub":
        read_epub(book)
    elif input_format == "docx":
        read_word(book)
    else:
        _TEXT_READERS[input_format](book, read_text(path, encoding))
    find_turns(book, voices or {}, is_table=input_format == "csv")
    asides.drop_asides(book)
    asides.drop_gutenberg(book)
    num_starts = sum(block.kind in (Kind.HEADING, Kind.CHAPTER) for block in book.blocks)
    if input_format == "text" or num_starts < 2:
        find_headings(book.blocks)
    asides.drop_notes(book)
    mend_paragraphs(book)
    add_chapters(book, keeps_matter=keeps_matter)
    if not book.chapters:
        advice = f" but {', '.join(book.matter)}. Give --keep-matter" if book.matter else ""
        raise NothingToSpeakError(f"{path} holds nothing to speak{advice}.")
    book.title = _plain(book.title) or path.stem
    for chapter in book.chapters:
        chapter.title = _plain(chapter.title) or book.title
    return book


def _plain(title: str) -> str:
    return " ".join(without_tags(title).split())
