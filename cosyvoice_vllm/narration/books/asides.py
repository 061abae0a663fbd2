"""Takes out what is no part of a book's text, and keeps brackets that only look like markup."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Kind
from cosyvoice_vllm.narration.record import Record, at_line

_ASIDE = re.compile(
    r"\s?\[(?:(?:Footnote|Illustration|Sidenote|Transcriber)(?:[^\[\]]|\[[^\[\]]{0,80}\]){0,5000}+"
    r"|(?:Pg|Page|p\.) ?[\divxlc]{1,6})\]"
)
# Reasoning within a line is left to the normaliser. A tag that is talked about opens no line.
_THOUGHT = re.compile(r"(?ims)^ *<think(?:ing)?>((?:(?!</?think).)*+)</think(?:ing)?>")
_ANGLED = re.compile(r"<{1,2}(/?)(?=[^\W_]|[\"“'‘.…])([^<>\s/]*+)([^<>]{0,1000}(?<! ))>{1,2}")
_BROKEN = re.compile(".{0,8}\ufffd.{0,8}")
# After the punctuation of prose, a number in brackets is a citation even without its note.
_NUMBER_IN_BRACKETS = re.compile(
    r"""(?<![.,;:!?”])(?<!\S")[\[【](\d[\d ,，、;–—-]{0,40})[\]】](?!\()"""
)


def without_asides(blocks: list[Block], record: Record) -> Iterator[Block]:
    """Yield each block as one line, without the notes that transcribers put in brackets."""
    for block in blocks:
        if block.kind not in (Kind.HEADING, Kind.PARAGRAPH):
            yield block
            continue
        for aside in _ASIDE.findall(block.text):
            record.add(block.place, "transcriber's note", aside)
        for context in _BROKEN.findall(block.text) if "\ufffd" in block.text else ():
            record.add(block.place, "broken character", context)
        text = signs.tidy(_ASIDE.sub("", block.text))
        if signs.has_words(text):
            yield replace(block, text=text)
        elif text:
            yield Block(Kind.SCENE_BREAK)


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


def with_literal_brackets(text: str) -> str:
    """Rewrite the brackets that the normaliser would take for a tag or a citation, and drop.

    In a paragraph, a tag is one that is closed, closes, has an attribute, or asks for a pause.
    """
    tags = {(match[1], match[2].lower()) for match in _ANGLED.finditer(text)}

    def angled(match: re.Match[str]) -> str:
        name = match[2].lower()
        is_paired = ("/", name) in tags and name not in ("script", "style")
        is_tag = is_paired or name in ("break", "br") or re.search(r"=|/$", match[3])
        is_comparison = match[3] and re.match(
            "[A-Za-z0-9]", text[match.start() - 1 : match.start()]
        )
        return match[0] if is_tag or is_comparison else f"“{match[2]}{match[3]}”"

    return _NUMBER_IN_BRACKETS.sub(r'<sub alias=" \1 ">\g<0></sub>', _ANGLED.sub(angled, text))
