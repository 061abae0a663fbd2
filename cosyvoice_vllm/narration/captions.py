"""Groups timed words into subtitle cues of at most two readable lines."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.batch.subtitle_files import SubtitleFile, shown
from cosyvoice_vllm.batch.wrapping import columns
from cosyvoice_vllm.narration.passages import SENTENCE_BREAK

_LINE_COLUMNS = 42
_MAX_SECONDS = 7.0
_LEAST_SECONDS = 1.0  # if the next cue leaves room
_OPENERS = re.compile(r"""(?:«\s?|[“‘„(（「『《¿¡]|(?<!\S)["'»])+$""")
_CLAUSE_END = re.compile(r"""[,;:.!?—…，。；：！？、]["'”’»」』）)]*\s*$""")


@dataclass(frozen=True)
class TimedWord:
    text: str  # with all that lies between it and the next
    start: float
    end: float


def words_by_segment(entry: Entry) -> list[list[TimedWord]]:
    """Return each segment's words. Together they hold all of the entry's text but its tags."""
    text = entry["text"]
    words = entry.get("words", [])
    groups: list[list[TimedWord]] = [[] for _ in entry["segments"]]
    cuts = [0, *(_start_of(text, word["text_start"]) for word in words[1:]), len(text)]
    letters = [*(word["text"][:1] for word in words[1:]), ""]
    for word, first, last, letter in zip(words, cuts, cuts[1:], letters, strict=False):
        index = sum(word["text_start"] >= own["text_end"] for own in entry["segments"][:-1])
        # The letter that follows keeps a space at the end, and decides if a tag leaves one.
        written = text[first:last].replace(SENTENCE_BREAK, "") + letter
        visible = shown(written).removesuffix(letter)
        groups[index].append(TimedWord(visible, word["start"], word["end"]))
    return groups


class Captions:
    """Writes cues for sentences in order. Each waits for the next, which limits its stay."""

    def __init__(self, file: SubtitleFile) -> None:
        self._file = file
        self._waiting: TimedWord | None = None

    def add(self, words: Sequence[TimedWord], shift: float, start: float, end: float) -> None:
        """Add a sentence heard from `start` to `end`. Its words' times move by `shift`."""
        cues = list(_cues(words))
        inner = (min(max(cue[0].start + shift, start), end) for cue in cues[1:])
        times = [*accumulate([start, *inner], max), end]
        for cue, first, last in zip(cues, times, times[1:], strict=False):
            self.close_before(first)
            self._waiting = TimedWord("\n".join(map(_text, _lines(cue))), first, last)

    def close_before(self, time: float) -> None:
        """Write the cue that waited to learn how long it may stay, which is until `time`."""
        if cue := self._waiting:
            end = min(max(cue.end, cue.start + _LEAST_SECONDS), time)
            self._file.add(cue.start, end, cue.text)
        self._waiting = None


def _start_of(text: str, start: int) -> int:
    """Return where a word begins: with the marks that open it, and outside a tag."""
    if (tag := text.rfind("<sub ", 0, start)) >= 0 and text.find(">", tag) == start - 1:
        start = tag
    marks = _OPENERS.search(text, max(0, start - 4), start)
    return marks.start() if marks else start


def _cues(words: Sequence[TimedWord]) -> Iterator[Sequence[TimedWord]]:
    if not words:
        return
    is_brief = words[-1].end - words[0].start <= _MAX_SECONDS
    if len(words) == 1 or (is_brief and max(map(_width, _lines(words))) <= _LINE_COLUMNS):
        yield words
    else:
        cut = _best_cut(words, range(1, len(words)))
        yield from _cues(words[:cut])
        yield from _cues(words[cut:])


def _lines(words: Sequence[TimedWord]) -> list[Sequence[TimedWord]]:
    """Return the words as one line, or as two if one is too long and two fit."""
    if not _LINE_COLUMNS < _width(words) <= 2 * _LINE_COLUMNS + 1:
        return [words]
    cuts = [
        cut
        for cut in range(1, len(words))
        if max(_width(words[:cut]), _width(words[cut:])) <= _LINE_COLUMNS
    ]
    if not cuts:
        return [words]
    cut = _best_cut(words, cuts)
    return [words[:cut], words[cut:]]


def _best_cut(words: Sequence[TimedWord], cuts: Sequence[int]) -> int:
    """Return the cut nearest the middle. One after a clause may be a quarter further off."""
    widths = [0, *accumulate(columns(word.text) for word in words)]

    def cost(cut: int) -> float:
        is_at_clause = _CLAUSE_END.search(words[cut - 1].text) is not None
        return abs(widths[cut] - widths[-1] / 2) - is_at_clause * widths[-1] / 4

    return min(cuts, key=cost)


def _text(words: Sequence[TimedWord]) -> str:
    return " ".join("".join(word.text for word in words).split())


def _width(words: Sequence[TimedWord]) -> int:
    return columns(_text(words))
