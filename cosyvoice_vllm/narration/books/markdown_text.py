"""Reads Markdown, by way of HTML."""

import re
from collections.abc import Sequence

import yaml
from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.books.asides import without_long_asides
from cosyvoice_vllm.narration.books.html_source import without_stray_tags
from cosyvoice_vllm.narration.books.html_text import read_html
from cosyvoice_vllm.narration.books.parts import Book
from cosyvoice_vllm.narration.record import Place, at_line

_MAX_NESTING = 64  # the parser drops what lies deeper. Each level of a list takes two
_INLINE_OPTIONS = {"maxNesting": 8}  # deeper brackets stay text, and each level costs a pass
_MAX_HEADER_LENGTH = 1 << 14  # of the front matter that is searched for a title and an author
_PANDOC_ATTRIBUTES = re.compile(r"(?<= )\{(?:[#.][^{}\n]{1,200}|-)\} *$", re.MULTILINE)
_OBSIDIAN_COMMENT = re.compile(r"(?<!\d)%%([^%]{0,5000})%%")
# Without an address after it, "[Anna]: Hello" is text, and defines no link.
_NO_DEFINITION = re.compile(
    r"^([ >]{0,12})(?=\[[^\^\]\n][^\]\n]{0,200}\]:(?!\s{0,9}<?(?:#|[!-~]{0,200}(?:/|\.[a-z]))))",
    re.MULTILINE,
)


def read_markdown(book: Book, text: str) -> None:
    """Give the book the blocks of a Markdown text, and the details in its front matter."""
    parser = MarkdownIt("commonmark", {"maxNesting": _MAX_NESTING})
    parser.core.ruler.before("inline", "shallow", lambda _: parser.options.update(_INLINE_OPTIONS))
    parser.enable(["table", "strikethrough"])
    parser.use(footnote_plugin, move_to_end=False).use(front_matter_plugin)
    # People indent their paragraphs, and do not mean code by it.
    parser.disable("code")
    parser.add_render_rule("footnote_ref", lambda *_: "")
    text = _PANDOC_ATTRIBUTES.sub("", without_long_asides(text, book.record))
    text = _OBSIDIAN_COMMENT.sub(r"<!--\1-->", text)
    source = _NO_DEFINITION.sub(r"\1\\", without_stray_tags(text, is_html=False)).lstrip()
    first_line = 1 + text[: len(text) - len(text.lstrip())].count("\n")
    environment: dict = {}
    tokens = parser.parse(source, environment)
    _keep_all_words(tokens, source.split("\n"), first_line, book)
    for note in environment.get("footnotes", {}).get("list", {}).values():
        book.record.add(Place(name="an inline note"), "note", note.get("content", ""))
    read_html(book, parser.renderer.render(tokens, parser.options, environment), is_rendered=True)
    header = tokens[0].content if tokens and tokens[0].type == "front_matter" else ""
    book.record.add(at_line(first_line), "YAML front matter", header)
    _read_details(book, header[:_MAX_HEADER_LENGTH])


def _keep_all_words(tokens: Sequence[Token], lines: list[str], first_line: int, book: Book) -> None:
    """Note each element's line, and save the words that rendering would lose."""
    num_columns = 0
    is_counting = False
    line = first_line
    for index, token in enumerate(tokens):
        line = first_line + token.map[0] if token.map else line
        if token.level >= _MAX_NESTING - 2:
            raise InvalidRequestError(
                f"{book.path}, line {line}: Lists or quotations nest too deeply."
            )
        if token.type.startswith("footnote_reference"):
            token.type = "note"  # which has no render rule, and so is written as its tag
            token.tag = "div"
            token.attrSet("role", "doc-footnote")
        if token.type == "html_block":
            token.content = f'<wbr data-line="{line}"/>{token.content}'
        elif token.nesting > 0:
            token.attrSet("data-line", line)
        if token.type == "ordered_list_open":
            is_counting = token.attrGet("start") is None
        elif token.type == "list_item_open" and token.info:
            # As in "1984. What a year", or a countdown.
            if not is_counting or tokens[index + 1].type == "list_item_close":
                token.attrSet("data-number", token.info)
        elif token.type == "tr_open":
            cells = escapedSplit(lines[line - first_line].strip(" >").removeprefix("|"))
            if tokens[index - 1].type == "thead_open":
                num_columns = len(cells) - (not cells[-1])
            book.record.add(at_line(line), "cell outside its table", " ".join(cells[num_columns:]))


def _read_details(book: Book, header: str) -> None:
    """Read the book's details from its YAML front matter."""
    try:
        fields = yaml.load(header, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError):
        # As in `title: Rain: a Story`, which site generators forgive.
        fields = dict(re.findall(r"^(\w+): *(.*)", header, re.MULTILINE))
    if not isinstance(fields, dict):
        raise InvalidRequestError(
            f"{book.path}, line 1: `---` opens front matter, but no `key: value` follows. "
            "For a scene break there, write `***`."
        )
    fields = {key.lower(): _plain(value) for key, value in fields.items()}
    book.title = fields.get("title", "")
    book.author = fields.get("author") or fields.get("authors", "")
    book.language = fields.get("lang") or fields.get("language", "")


def _plain(value: object) -> str:
    """Return a text or a list as one line. It is cut short, since aliases can make it huge."""
    items = value[:20] if isinstance(value, list) else [value]
    return ", ".join(" ".join(item[:500].split()) for item in items if isinstance(item, str))
