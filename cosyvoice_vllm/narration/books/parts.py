"""What the readers of every format produce, and the book that is made of it."""

from dataclasses import dataclass, field
from enum import Enum, auto

from cosyvoice_vllm.narration.record import Place, Record

MAX_TEXT_BYTES = 32 << 20
MAX_COVER_BYTES = 16 << 20
_NOWHERE = Place()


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
    is_link: bool = False  # whether all its words link to another place in the book
    place: Place = _NOWHERE
    speaker: str = ""  # the label of its turn, in a script
    voice: str | None = None  # that the speaker was given

    @property
    def is_spoken(self) -> bool:
        return self.kind in (Kind.HEADING, Kind.PARAGRAPH)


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
    record: Record  # of the words that are not spoken
    chapters: list[Chapter] = field(default_factory=list)
    matter: dict[str, None] = field(default_factory=dict)  # the names of the parts left out
    speakers: list[str] = field(default_factory=list)  # a description of each, in a script
