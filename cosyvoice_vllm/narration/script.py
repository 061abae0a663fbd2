"""Cuts a book's chapters into passages of sentences, with their voices and their pauses."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from cosyvoice_vllm.batch.wrapping import ends_sentence
from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.parts import Block, Chapter, Kind
from cosyvoice_vllm.narration.passages import SENTENCE_BREAK, Passage, language_for
from cosyvoice_vllm.text.clauses import TAIL_LENGTH, ends_a_clause

MAX_SENTENCE_LENGTH = 2000
_CLAUSE_SECONDS = 0.2
_ROMAN = re.compile(r"\b[IVXLC]+\b")
_CLOSERS = r"""(?:["'”’)»」』）]| [»’](?=\s|$)){0,4}"""
_SENTENCE_END = re.compile(
    rf"(?P<mark>[.!?…]){_CLOSERS}+\s+(?=[\"'“‘„«»(¿¡—– ]{{0,4}}(?P<next>\w))"
    r"|[。！？][”’」』）]{0,4}+\s*+(?=[^。！？])(?!(?<=[」』])[とっ])"
)
_GERMAN_ORDINAL = re.compile(r"\b(?:am|im|vom|zum|zur|bis|de[rnms]|die|das) \d{1,3}\.$", re.I)
# A speech of several paragraphs closes only its last one.
_QUOTATION = re.compile(
    r"“[^“”]*”?|„[^“”]*[“”]?|«[^«»]*»?|»[^«»]*«|「[^「」]*」?|『[^『』]*』?"
    r'|(?<![A-Za-z0-9])"[^"]*"?'
    r"|(?<!\w)['‘](?=\w)(?:[^'‘’]|(?<=\w)['’]|’(?=\w)){1,2000}+['’](?!\w)"
    r"|^‘.*"
)
_SPOKEN_ENDING = re.compile(r"""[,.!?…:;—–，。！？、-][\s"'”’“»«」』]*$|[」』]$""")
_INTRODUCTION = re.compile(r"(?:^|[,:，：—])\s*$")
_LOOSE_PUNCTUATION = re.compile(r"[,.;:!?，。；：！？、]*")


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
    """One chapter as it is read aloud. Its passages are made for each use, and take no memory."""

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


def split_sentences(text: str) -> Iterator[str]:
    """Yield the sentences, each with the space after it."""
    start = 0
    for end in _SENTENCE_END.finditer(text):
        if not end["mark"] or _ends_here(text, end):
            yield from _bounded(text[start : end.end()])
            start = end.end()
    yield from _bounded(text[start:])


def split_quotations(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each stretch of the text, and whether it is speech. A quoted name or term is not."""
    start = 0
    for quotation in _QUOTATION.finditer(text):
        before = text[start : quotation.start()]
        is_speech = _SPOKEN_ENDING.search(quotation[0][-9:]) or _INTRODUCTION.search(before[-9:])
        if is_speech and signs.has_words(quotation[0]):
            if signs.has_words(before):
                yield before.strip(), False
            loose = _LOOSE_PUNCTUATION.match(text, quotation.end())
            start = loose.end() if loose else quotation.end()
            yield text[quotation.start() : start].strip(), True
    if signs.has_words(text[start:]):
        yield text[start:].strip(), False


def _ends_here(text: str, end: re.Match[str]) -> bool:
    before = text[max(0, end.start() - TAIL_LENGTH) : end.end("mark")]
    is_number = end["next"].isdigit() and before.endswith("No.")
    if end["next"].islower() or is_number or _GERMAN_ORDINAL.search(before[-9:]):
        return False
    return ends_a_clause(f"\n{before} ")


def _bounded(sentence: str) -> list[str]:
    if len(sentence) <= MAX_SENTENCE_LENGTH:
        return [sentence]
    return textwrap.wrap(sentence, MAX_SENTENCE_LENGTH, drop_whitespace=False)


def _with_spoken_numeral(heading: str) -> str:
    """Mark a heading's Roman numeral as a number. Elsewhere it may be a word."""
    label = signs.opening_number(heading) or signs.chapter_label(heading)
    label = label or signs.numbered_title(heading)
    if not (numeral := _ROMAN.search(heading, 0, len(label))):
        return heading
    spoken = f'<sub alias="{signs.number_of(numeral[0])}">{numeral[0]}</sub>'
    return heading[: numeral.start()] + spoken + heading[numeral.end() :]
