"""Takes out what is no part of a book's text: transcribers' notes, reasoning and a licence."""

import re
from collections.abc import Iterator
from dataclasses import replace

from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Details, Kind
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


def without_asides(blocks: list[Block], record: Record) -> Iterator[Block]:
    """Yield each block as one line, without the notes that transcribers put in brackets."""
    for block in blocks:
        if not block.is_spoken:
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


def without_gutenberg(details: Details, blocks: list[Block], record: Record) -> list[Block]:
    """Cut Project Gutenberg's banner and licence. The banner fills what `details` lacks."""
    start = next((index + 1 for index, own in enumerate(blocks) if _START.search(own.text)), 0)
    ends = (index for index in range(start, len(blocks)) if _END.match(blocks[index].text))
    banner = blocks[:start]
    if re.search("^$|gutenberg|, by ", details.title, re.IGNORECASE):
        details.title = _field("Title", banner) or details.title
    details.author = details.author or _field("Author", banner)
    end = next(ends, len(blocks))
    for block in banner + blocks[end:]:
        if block.is_spoken:
            record.add(block.place, "Project Gutenberg's notice", block.text)
    return blocks[start:end]


def _field(name: str, banner: list[Block]) -> str:
    matches = (re.search(_FIELD.format(name), block.text[:1000]) for block in banner)
    return next((match[1] for match in matches if match), "")
