"""From a file to a book."""

from pathlib import Path

from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.core.text_files import read_lines
from cosyvoice_vllm.narration.books.chapters import make_book
from cosyvoice_vllm.narration.books.epub import read_epub
from cosyvoice_vllm.narration.books.gutenberg import without_gutenberg
from cosyvoice_vllm.narration.books.html_text import HtmlReader, details_of, parse_html
from cosyvoice_vllm.narration.books.markdown_text import read_markdown
from cosyvoice_vllm.narration.books.parts import MAX_TEXT_BYTES, Block, Book, Details
from cosyvoice_vllm.narration.books.plain_text import read_plain_text


def read_book(
    path: Path, input_format: str, encoding: str | None = None, *, keeps_matter: bool = False
) -> Book:
    """`input_format` is epub, markdown, html or text."""
    details, blocks = _read(path, input_format, encoding)
    book = make_book(details, without_gutenberg(details, blocks), keeps_matter=keeps_matter)
    if not book.chapters:
        advice = f" but {', '.join(book.left_out)}. Give --keep-matter" if book.left_out else ""
        raise NothingToSpeakError(f"{path} holds nothing to speak{advice}.")
    details.title = details.title or path.stem
    book.chapters[0].title = book.chapters[0].title or details.title
    return book


def read_text(path: Path, encoding: str | None) -> str:
    if path.exists() and path.stat().st_size > MAX_TEXT_BYTES:
        raise InvalidRequestError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MiB.")
    return "\n".join(read_lines(path, encoding))


def _read(path: Path, input_format: str, encoding: str | None) -> tuple[Details, list[Block]]:
    if input_format == "epub":
        return read_epub(path, encoding)
    text = read_text(path, encoding)
    if input_format == "markdown":
        return read_markdown(text, path)
    if input_format == "text":
        return Details(), read_plain_text(text)
    root = parse_html(text, str(path))
    reader = HtmlReader()
    reader.read(root, path.name)
    return details_of(root), reader.blocks
