"""What a text stream produces."""

from dataclasses import dataclass, field

from cosyvoice_vllm.text.spanned import Span


@dataclass(frozen=True)
class Words:
    """More text for the open segment. The first one opens it."""

    text: str
    # It ends in a whole word. Given to `TokenStream.push`, it frees the last word at once.
    is_word_end: bool = False
    # Where in the input each character came from. That of an added one is empty.
    spans: tuple[Span, ...] = field(default=(), compare=False, repr=False)
    voice: str | None = None  # as a <voice> tag names it. None is the request's own


@dataclass(frozen=True)
class SegmentEnd:
    """Closes the open segment. [start, end) counts code points of all the input so far."""

    text: str
    start: int
    end: int
    language: str
    voice: str | None = None


@dataclass(frozen=True)
class Pause:
    """Silence between two segments."""

    seconds: float
    warning: str = ""  # why it is not what was written


TextEvent = Words | SegmentEnd | Pause
