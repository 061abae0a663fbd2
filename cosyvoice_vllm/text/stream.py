"""The text pipeline: clean, obey SSML, keep tags, respell, drop markup, read numbers, segment."""

from collections.abc import Mapping

from cosyvoice_vllm.text.characters import UNSPACED, WIDE_PUNCTUATION, clean
from cosyvoice_vllm.text.clauses import TAIL_LENGTH, ends_a_clause
from cosyvoice_vllm.text.events import SegmentEnd, TextEvent
from cosyvoice_vllm.text.language import parse_language
from cosyvoice_vllm.text.markup.terminal import COLOURS
from cosyvoice_vllm.text.normalize.reader import Piece, Reader
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.rewriter import Matcher, Rewriter
from cosyvoice_vllm.text.segmenter import Segmenter
from cosyvoice_vllm.text.spanned import Spanned
from cosyvoice_vllm.text.ssml import Ssml
from cosyvoice_vllm.text.stages import matchers
from cosyvoice_vllm.text.tags import PAUSE, RESTORE_TAGS

# Bounds the working memory of one large push.
_SLICE_LENGTH = 512
_CHINESE_SPACE = Pattern(
    f"(?<=[{UNSPACED}{WIDE_PUNCTUATION}]) | (?=[{UNSPACED}{WIDE_PUNCTUATION}])"
)


class _Spelling:
    """The stages that turn what is written into what is said."""

    def __init__(self, stages: list[Matcher], reader: Reader) -> None:
        self._rewriters, self._reader = [Rewriter(matcher) for matcher in stages], reader

    def push(self, text: Spanned, *, is_final: bool) -> list[Piece]:
        for rewriter in self._rewriters:
            text = rewriter.push(text, is_final=is_final)
        return self._reader.push(text)


class TextStream:
    """Turns one request's text into segments. How the text is cut into pushes never matters."""

    def __init__(
        self,
        *,
        language: str | None = None,
        normalize: bool = True,
        pronunciations: Mapping[str, str] | None = None,
        extended: bool = False,
    ) -> None:
        """`extended` is for a model that has phoneme tags, and more European languages."""
        language = parse_language(language)
        self._normalize = normalize
        self._colours = Rewriter(COLOURS)
        self._ssml = Ssml(normalize=normalize)
        self._spelling = _Spelling(
            matchers(pronunciations, normalize=normalize, extended=extended),
            Reader(language, normalize=normalize, extended=extended),
        )
        self._segmenter = Segmenter(language, normalize=normalize, extended=extended)
        self._offset = 0
        self._tail = ""  # of the text since the last flush

    @property
    def is_at_clause_end(self) -> bool:
        """Whether a flush now would cut nothing that belongs together."""
        return bool(self._tail) and not self._ssml.is_holding and ends_a_clause("\n" + self._tail)

    def end_early(self, *, at_clause: bool) -> None:
        """End one segment at the next sentence's end however short it is, or at a clause's too."""
        self._segmenter.end_early(at_clause=at_clause)

    def push(self, text: str) -> list[TextEvent]:
        events = []
        for start in range(0, len(text), _SLICE_LENGTH):
            part = Spanned.at(self._offset, text[start : start + _SLICE_LENGTH])
            self._offset += len(part.text)
            events += self._run(part, is_final=False)
        return events

    def flush(self) -> list[TextEvent]:
        """Speak what is pending and close the open segment. What follows starts a new line."""
        return self._run(Spanned("\n", [(self._offset, self._offset)]), is_final=True)

    def _run(self, text: Spanned, *, is_final: bool) -> list[TextEvent]:
        text = clean(self._colours.push(text, is_final=is_final), normalize=self._normalize)
        text = self._ssml.push(text, is_final=is_final)
        self._tail = "" if is_final else (self._tail + text.text)[-TAIL_LENGTH:]
        return self._segmenter.push(self._spelling.push(text, is_final=is_final), is_final=is_final)


def split_text(
    text: str,
    *,
    language: str | None = None,
    normalize: bool = True,
    pronunciations: Mapping[str, str] | None = None,
    extended: bool = False,
) -> list[SegmentEnd]:
    stream = TextStream(
        language=language, normalize=normalize, pronunciations=pronunciations, extended=extended
    )
    return [event for event in stream.push(text) + stream.flush() if isinstance(event, SegmentEnd)]


def normalize_transcript(text: str, *, extended: bool = False) -> str:
    """A reference clip's transcript as one normalised line, with no punctuation added."""
    stages = matchers(None, normalize=True, extended=extended)
    spelling = _Spelling(stages, Reader(None, normalize=True, extended=extended))
    line = clean(Spanned.at(0, " ".join(text.split()) + "\n"), normalize=True)
    spoken = "".join(piece.text.text for piece in spelling.push(line, is_final=True))
    spoken = spoken.replace(PAUSE, ", ")
    return _CHINESE_SPACE.sub("", " ".join(spoken.split())).translate(RESTORE_TAGS)
