"""Cuts Project Gutenberg's banner and licence from a book, in any of its formats."""

import re

from cosyvoice_vllm.narration.books.parts import Block, Details
from cosyvoice_vllm.narration.record import Record

_START = re.compile(r"\* ?(?:START OF TH(?:E|IS) PROJECT GUTENBERG|END\*? ?THE SMALL PRINT)", re.I)
_END = re.compile(r"(?:\*+ ?)?End of (?:the |this )?Project Gutenberg", re.IGNORECASE)
_FIELD = r"\b{}: (.+?)(?= (?:Author|Illustrator|Translator|Editor|Language|\w+ [Dd]ate):|$)"


def without_gutenberg(details: Details, blocks: list[Block], record: Record) -> list[Block]:
    """Return the book's own blocks. The banner's title and author fill what `details` lacks."""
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
