"""Reads Markdown, by way of HTML."""

import re
from pathlib import Path

import yaml
from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin
from mdit_py_plugins.front_matter import front_matter_plugin

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.narration.books.html_text import HtmlReader, parse_html
from cosyvoice_vllm.narration.books.parts import Block, Details

# Pandoc's attributes after a heading, and Obsidian's comments.
_EXTENSIONS = re.compile(r"(?<= )\{(?:[#.][^{}\n]{1,200}|-)\} *$|%%[^%]{0,5000}%%", re.MULTILINE)


def read_markdown(text: str, path: Path) -> tuple[Details, list[Block]]:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.use(footnote_plugin).use(front_matter_plugin)
    # People indent their paragraphs, and do not mean code by it.
    parser.disable("code")
    environment: dict = {}
    tokens = parser.parse(_EXTENSIONS.sub("", text.lstrip()), environment)
    reader = HtmlReader()
    html = parser.renderer.render(tokens, parser.options, environment)
    reader.read(parse_html(html, str(path)), path.name)
    has_header = tokens and tokens[0].type == "front_matter"
    return _details(tokens[0].content if has_header else "", path), reader.blocks


def _details(header: str, path: Path) -> Details:
    try:
        fields = yaml.load(header, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError):
        # As in `title: Rain: a Story`, which site generators forgive.
        fields = dict(re.findall(r"^(\w+): *(.*)", header, re.MULTILINE))
    if not isinstance(fields, dict):
        raise InvalidRequestError(
            f"{path}, line 1: `---` opens front matter, but no `key: value` follows. "
            "For a scene break there, write `***`."
        )
    fields = {key.lower(): value for key, value in fields.items()}
    return Details(
        title=_plain(fields.get("title")),
        author=_plain(fields.get("author") or fields.get("authors")),
        language=_plain(fields.get("lang") or fields.get("language")),
    )


def _plain(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    return ", ".join(" ".join(item.split()) for item in items if isinstance(item, str))
