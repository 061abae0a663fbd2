"""A passage is what one voice reads in one go. Each becomes a row of a batch."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cosyvoice_vllm.batch.rows import Row
from cosyvoice_vllm.narration.record import excerpt
from cosyvoice_vllm.text.language import detect_language

# It makes each sentence a segment, so that the pause after it can be set when they are joined.
SENTENCE_BREAK = '<break time="1ms"/>'
_NAME_LENGTH = 32
_TAG = re.compile(r"<break\b[^<>]{0,400}>|</?sub\b[^<>]{0,400}>")
_SAMPLE_SIZE = 300
_OPENING = re.compile(r"[^.!?。！？]*(?:\.\d[^.!?。！？]*)*")


@dataclass(slots=True)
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
        start = unicodedata.normalize("NFKD", _TAG.sub("", self.text)[:_NAME_LENGTH].lower())
        words = re.findall("[a-z0-9]+", start.encode("ascii", "ignore").decode())
        return "-".join([*words, digest.hexdigest()[:16]])

    @property
    def description(self) -> str:
        """Its place and first words, for messages."""
        return f"{self.place} ({excerpt(_TAG.sub('', self.text))})"

    def as_row(self) -> Row:
        options = {"voice": self.voice, "language": self.language}
        given = {name: value for name, value in options.items() if value}
        return Row(self.description, self.id, self.text, given)


def main_language(texts: Sequence[str]) -> str | None:
    """Return the language of most of the texts, unless it is English, the fallback anyway."""
    sample = texts[:: 1 + len(texts) // _SAMPLE_SIZE]
    votes = Counter(detect_language(text[:200], "") for text in sample)
    del votes[""]
    return next((language for language, _ in votes.most_common(1) if language != "en"), None)


def language_for(text: str, main: str | None) -> str | None:
    """Return `main` for a text such as "25", which would be read in English if it came alone."""
    if main is None:
        return None
    text = re.sub("<[^<>]*>", "", text)
    opening = _OPENING.findall(text[:200])[0]
    is_open = re.search(r"\d", opening) and detect_language(opening, "") == ""
    return main if is_open and detect_language(text, main) == main else None
