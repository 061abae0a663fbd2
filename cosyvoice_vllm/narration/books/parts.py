"""What the readers of every format produce, and the book that is made of it."""

from dataclasses import dataclass, field
from enum import Enum, auto

MAX_TEXT_BYTES = 32 << 20
MAX_COVER_BYTES = 16 << 20


class Kind(Enum):
    PARAGRAPH = auto()
    HEADING = auto()
    SCENE_BREAK = auto()
    CHAPTER = auto()  # the table of contents points here, with this title
    DOCUMENT = auto()  # the next file of an EPUB begins


@dataclass(frozen=True, slots=True)
class Block:
    kind: Kind
    text: str = ""
    level: int = 0  # of a heading; 1 is the highest
    matter: str = ""  # what the markup calls it, if it is front or back matter
    is_item: bool = False  # of a list or a table


@dataclass
class Details:
    """What a file says about itself."""

    title: str = ""
    author: str = ""
    language: str = ""
    cover: bytes = field(default=b"", repr=False)


@dataclass
class Chapter:
    title: str
    blocks: list[Block]  # headings, paragraphs and scene breaks


@dataclass
class Book:
    details: Details
    chapters: list[Chapter]
    left_out: list[str]  # the names of the parts that are not read
