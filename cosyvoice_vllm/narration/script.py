"""Turns a book's chapters into passages, with their voices and the pauses between them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from cosyvoice_vllm.batch.wrapping import ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Chapter, Kind
from cosyvoice_vllm.narration.passages import SENTENCE_BREAK, Passage, language_for
from cosyvoice_vllm.narration.sentences import (
    MAX_SENTENCE_LENGTH,
    split_quotations,
    split_sentences,
)

_CLAUSE_SECONDS = 0.2
_ROMAN = re.compile(r"\b[IVXLC]+\b")


@dataclass(frozen=True)
class Pauses:
    """The pauses of a narration, in seconds from one sound to the next."""

    sentence: float
    paragraph: float
    scene: float
    chapter: float
    turn: float

    @property
    def clause(self) -> float:
        """The pause where a sentence is cut, for its length or for a change of voice."""
        return min(_CLAUSE_SECONDS, self.sentence)


@dataclass(frozen=True)
class Script:
    """One chapter. Its passages are made anew for each use, and so take no memory."""

    number: int
    chapter: Chapter
    pauses: Pauses
    dialogue_voice: str | None = None
    language: str | None = None  # the book's, for a paragraph that is only a number

    @property
    def title(self) -> str:
        return self.chapter.title

    def __iter__(self) -> Iterator[Passage]:
        pause = self.pauses.chapter
        count = 0
        speaker = ""
        for block in self.chapter.blocks:
            if block.kind == Kind.SCENE_BREAK:
                pause = self.pauses.scene if count else pause
                continue
            if speaker and block.speaker not in ("", speaker) and pause == self.pauses.paragraph:
                pause = self.pauses.turn
            speaker = block.speaker
            count += 1
            yield from self._passages(block, f"chapter {self.number}, paragraph {count}", pause)
            pause = self.pauses.paragraph

    def _passages(self, block: Block, place: str, pause: float) -> Iterator[Passage]:
        before = ""
        for stretch, voice in self._stretches(block):
            for text in _in_sentences(signs.with_literal_brackets(stretch)):
                if before:
                    is_new = ends_sentence(before.rstrip("”’\"'»")) and not text[0].islower()
                    pause = self.pauses.sentence if is_new else self.pauses.clause
                yield Passage(text, place, voice, pause, language_for(text, self.language))
                before = text

    def _stretches(self, block: Block) -> Iterator[tuple[str, str | None]]:
        if block.kind == Kind.HEADING or signs.is_bare_number(block.text):
            yield _with_spoken_numeral(block.text), block.voice
        elif self.dialogue_voice is None or block.speaker:
            yield block.text, block.voice
        else:
            for text, is_speech in split_quotations(block.text):
                yield text, self.dialogue_voice if is_speech else None


def _in_sentences(text: str) -> Iterator[str]:
    """Yield the text with a break after each sentence, in pieces of a bounded length."""
    group: list[str] = []
    for sentence in split_sentences(text):
        if group and sum(map(len, group)) + len(sentence) > MAX_SENTENCE_LENGTH:
            yield SENTENCE_BREAK.join(group).strip()
            group = []
        if sentence.strip():
            group.append(sentence)
    if group:
        yield SENTENCE_BREAK.join(group).strip()


def _with_spoken_numeral(heading: str) -> str:
    """Mark a heading's Roman numeral as a number. Elsewhere it may be a word."""
    label = signs.opening_number(heading) or signs.chapter_label(heading)
    label = label or signs.numbered_title(heading)
    if not (numeral := _ROMAN.search(heading, 0, len(label))):
        return heading
    spoken = f'<sub alias="{signs.number_of(numeral[0])}">{numeral[0]}</sub>'
    return heading[: numeral.start()] + spoken + heading[numeral.end() :]
