"""A passage is what one voice reads in one go. Each becomes a row of a batch."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass

from cosyvoice_vllm.batch.rows import Row

_NAME_LENGTH = 32
_EXCERPT_LENGTH = 40
_TAG = re.compile(r"<break\b[^<>]{0,400}>|</?sub\b[^<>]{0,400}>")


@dataclass(frozen=True, slots=True)
class Passage:
    text: str
    place: str  # for messages, such as "chapter 3, paragraph 12"
    voice: str | None = None  # None is the narrator
    pause: float = 0.0  # seconds before it
    language: str | None = None  # only where the text alone cannot show it

    @property
    def id(self) -> str:
        """Its first words and a digest. Its place is no part of it, so that edits move nothing."""
        digest = hashlib.sha256(f"{self.voice or ''}\n{self.text}".encode(errors="replace"))
        start = unicodedata.normalize("NFKD", without_tags(self.text)[:_NAME_LENGTH].lower())
        words = re.findall("[a-z0-9]+", start.encode("ascii", "ignore").decode())
        return "-".join([*words, digest.hexdigest()[:16]])

    @property
    def description(self) -> str:
        text = without_tags(self.text)
        ending = "..." if len(text) > _EXCERPT_LENGTH else ""
        return f"{self.place} ({text[:_EXCERPT_LENGTH].rstrip()}{ending})"

    def as_row(self) -> Row:
        options = {"voice": self.voice, "language": self.language}
        given = {name: value for name, value in options.items() if value}
        return Row(self.description, self.id, self.text, given)


def without_tags(text: str) -> str:
    return _TAG.sub("", text)
