"""A book as it is read: first a list of blocks, which each step refines, and then chapters."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.text_files import read_lines
from cosyvoice_vllm.narration.record import Place, Record

MAX_TEXT_BYTES = 32 << 20
MAX_COVER_BYTES = 16 << 20
_NOWHERE = Place()


class Kind(Enum):
    """What a block is."""

    PARAGRAPH = auto()
    HEADING = auto()
    SCENE_BREAK = auto()
    CHAPTER = auto()  # the table of contents points here, with this title
    DOCUMENT = auto()  # the next file of an EPUB begins


@dataclass(slots=True, eq=False)
class Block:
    """A paragraph, a heading, or a mark between them. A block is equal only to itself."""

    kind: Kind
    text: str = ""
    level: int = 0  # of a heading; 1 is the highest
    matter: str = ""  # what the markup calls it, if it is front or back matter
    is_item: bool = False  # of a list or a table
    is_link: bool = False  # whether all its words link to another place in the book
    place: Place = _NOWHERE
    speaker: str = ""  # the label of its turn, in a script
    voice: str | None = None  # that the speaker was given

    @property
    def is_spoken(self) -> bool:
        return self.kind in (Kind.HEADING, Kind.PARAGRAPH)


@dataclass
class Chapter:
    title: str
    blocks: list[Block]  # headings, paragraphs and scene breaks


@dataclass
class Book:
    """A file, and all that has been read of it so far."""

    path: Path
    encoding: str | None
    title: str = ""
    author: str = ""
    language: str = ""
    cover: bytes = field(default=b"", repr=False)
    blocks: list[Block] = field(default_factory=list)
    chapters: list[Chapter] = field(default_factory=list)
    record: Record = field(default_factory=Record)  # of the words that are not spoken
    matter: dict[str, None] = field(default_factory=dict)  # the names of the parts left out
    speakers: list[str] = field(default_factory=list)  # a description of each, in a script

    def leave_out(self, blocks: Iterable[Block], rule: str) -> None:
        """Move these blocks from the text to the record."""
        chosen = set(blocks)
        for block in self.blocks:
            if block in chosen and block.is_spoken:
                self.record.add(block.place, rule, block.text)
        self.blocks = [block for block in self.blocks if block not in chosen]


def read_text(path: Path, encoding: str | None) -> str:
    """Return a text file's content, unless it is too large."""
    if path.exists() and path.stat().st_size > MAX_TEXT_BYTES:
        raise InvalidRequestError(f"{path} is over the limit of {MAX_TEXT_BYTES >> 20} MiB.")
    return "\n".join(read_lines(path, encoding))
