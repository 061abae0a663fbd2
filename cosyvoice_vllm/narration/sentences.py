"""Cuts a paragraph into quoted speech and narration, and those into sentences."""

import re
import textwrap
from collections.abc import Iterator

from cosyvoice_vllm.narration.books.signs import has_words
from cosyvoice_vllm.text.clauses import TAIL_LENGTH, ends_a_clause

MAX_SENTENCE_LENGTH = 2000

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
        if is_speech and has_words(quotation[0]):
            if has_words(before):
                yield before.strip(), False
            loose = _LOOSE_PUNCTUATION.match(text, quotation.end())
            start = loose.end() if loose else quotation.end()
            yield text[quotation.start() : start].strip(), True
    if has_words(text[start:]):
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
