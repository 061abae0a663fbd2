"""The text pipeline: clean, protect tags, respell, drop markup, read numbers, segment."""

from collections.abc import Mapping

from cosyvoice_vllm.text.characters import UNSPACED, WIDE_PUNCTUATION, clean
from cosyvoice_vllm.text.events import SegmentEnd, TextEvent
from cosyvoice_vllm.text.language import parse_language
from cosyvoice_vllm.text.markup import MARKUP, SPECIAL_TOKENS
from cosyvoice_vllm.text.normalize.reader import Piece, Reader
from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.pronunciations import compile_pronunciations
from cosyvoice_vllm.text.rewriter import Matcher, Rewriter
from cosyvoice_vllm.text.segmenter import Segmenter
from cosyvoice_vllm.text.spanned import Spanned
from cosyvoice_vllm.text.tags import PAUSE, RESTORE_TAGS

# Bounds the working memory of one large push.
_SLICE_LENGTH = 512
_CHINESE_SPACE = Pattern(
    f"(?<=[{UNSPACED}{WIDE_PUNCTUATION}]) | (?=[{UNSPACED}{WIDE_PUNCTUATION}])"
)


class _Pipeline:
    """Every stage before the segmenter."""

    def __init__(self, matchers: list[Matcher], language: str | None, *, normalize: bool) -> None:
        self._normalize = normalize
        self._rewriters = [Rewriter(matcher) for matcher in matchers]
        self._reader = Reader(language, normalize=normalize)
        self._offset = 0

    def push(self, text: str) -> list[Piece]:
        part = Spanned.at(self._offset, text)
        self._offset += len(text)
        return self._run(clean(part, normalize=self._normalize), is_final=False)

    def flush(self) -> list[Piece]:
        return self._run(Spanned("\n", [(self._offset, self._offset)]), is_final=True)

    def _run(self, text: Spanned, *, is_final: bool) -> list[Piece]:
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
    ) -> None:
        language = parse_language(language)
        matchers: list[Matcher] = [SPECIAL_TOKENS]
        if pronunciations:
            matchers.append(compile_pronunciations(pronunciations, normalize=normalize))
        if normalize:
            matchers.append(MARKUP)
        self._pipeline = _Pipeline(matchers, language, normalize=normalize)
        self._segmenter = Segmenter(language, normalize=normalize)

    def push(self, text: str) -> list[TextEvent]:
        events = []
        for start in range(0, len(text), _SLICE_LENGTH):
            pieces = self._pipeline.push(text[start : start + _SLICE_LENGTH])
            events += self._segmenter.push(pieces, is_final=False)
        return events

    def flush(self) -> list[TextEvent]:
        """Speak what is pending and close the open segment. What follows starts a new line."""
        return self._segmenter.push(self._pipeline.flush(), is_final=True)


def split_text(
    text: str,
    *,
    language: str | None = None,
    normalize: bool = True,
    pronunciations: Mapping[str, str] | None = None,
) -> list[SegmentEnd]:
    stream = TextStream(language=language, normalize=normalize, pronunciations=pronunciations)
    return [event for event in stream.push(text) + stream.flush() if isinstance(event, SegmentEnd)]


def normalize_transcript(text: str) -> str:
    """A reference clip's transcript as one normalised line, with no punctuation added."""
    pipeline = _Pipeline([SPECIAL_TOKENS, MARKUP], None, normalize=True)
    pieces = pipeline.push(" ".join(text.split())) + pipeline.flush()
    spoken = "".join(piece.text.text for piece in pieces).replace(PAUSE, ", ")
    return _CHINESE_SPACE.sub("", " ".join(spoken.split())).translate(RESTORE_TAGS)
