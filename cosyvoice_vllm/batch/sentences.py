"""Cuts a row's text where its parts can be spoken apart and still be read the same.

The engine decides on segments, and may need the `text` extra that a client lacks. So these cuts
are cautious, and are used only where the engine's segments of an earlier take agree with them.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.batch.takes import Recording

_MAX_BREAK_SECONDS = 10  # as in the engine
_BREAK = re.compile(r"""<break time=["'](\d{1,6}(?:\.\d{1,3})?)(ms|s)["'] ?/>""")
_INLINE_TAG = r"<(?:sub|say-as)\s[^<>]{0,400}>[^<]{0,400}</(?:sub|say-as)>"
_CUT = re.compile(
    rf"{_INLINE_TAG}"
    r"|\b(?:[A-Z][a-z]{0,3}|\w|\d+)\.(?!\w)"  # may be an abbreviation, or an item's number
    r"""|(?:[.!?]["'”’)]{0,3}(?=\s++[^a-z])|[。！？]++[”’」』）]{0,3}+(?!と))(?P<after>\s*)"""
    rf"|{_BREAK.pattern}"
)
_LOCAL_TAG = re.compile(f"{_INLINE_TAG}|{_BREAK.pattern}")
# Other tags, code and links can reach over several sentences, and change how those are read.
_WIDE_MARKUP = re.compile(r"<\S|`|~~~|\]\(|\$\$|\\[\[(]")


@dataclass
class Piece:
    """One or more sentences of a row's text. The last is empty if the row ends with a break."""

    start: int
    end: int
    pause: float = 0.0  # seconds that <break> tags ask for before it
    recording: Recording | None = None  # None while it has no speech


@dataclass(frozen=True)
class Stretch:
    """The fewest whole sentences that fill whole segments of a take."""

    start: int
    end: int
    segments: range


def split_sentences(text: str) -> list[Piece]:
    """Return the sentences in order, or none if the text can only be spoken whole."""
    if _WIDE_MARKUP.search(_LOCAL_TAG.sub("", text)):
        return []
    sentences = []
    start = 0
    pause = 0.0
    for end, next_start, seconds in _cuts(text):
        written = text[start:end]
        if written.strip():
            first = end - len(written.lstrip())
            sentences.append(Piece(first, first + len(written.strip()), pause))
            pause = 0.0
        start = next_start
        pause += seconds
    if pause:
        sentences.append(Piece(len(text), len(text), pause))
    return sentences


def stretches_of(entry: Entry) -> list[Stretch]:
    """Group a finished row's sentences so that no segment lies in two groups."""
    sentences = split_sentences(entry["text"])
    waiting = deque(entry["segments"])
    stretches = []
    first_sentence = first_segment = spoken_end = 0
    for index, sentence in enumerate(sentences):
        while waiting and waiting[0]["text_start"] < sentence.end:
            spoken_end = waiting.popleft()["text_end"]
        if index + 1 < len(sentences) and spoken_end > sentences[index + 1].start:
            continue
        segments = range(first_segment, len(entry["segments"]) - len(waiting))
        if segments:
            stretches.append(Stretch(sentences[first_sentence].start, sentence.end, segments))
        first_sentence = index + 1
        first_segment = segments.stop
    return stretches


def _cuts(text: str) -> Iterator[tuple[int, int, float]]:
    """Yield the span of each cut and the seconds of its break. The text's end is the last."""
    for cut in _CUT.finditer(text):
        if cut["after"] is not None:
            yield *cut.span("after"), 0.0
        elif tag := _BREAK.fullmatch(cut[0]):
            seconds = float(tag[1]) / (1000 if tag[2] == "ms" else 1)
            yield *cut.span(), min(seconds, _MAX_BREAK_SECONDS)
    yield len(text), len(text), 0.0
