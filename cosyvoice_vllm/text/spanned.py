"""Text that remembers where in the input each of its characters came from."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from cosyvoice_vllm.text.omissions import Omission, Omit
from cosyvoice_vllm.text.patterns import Match, Pattern

Span = tuple[int, int]
# A literal, or a function of the match. None leaves the match as it is.
Replacement = str | Callable[[Match], str | None]


@dataclass(slots=True)
class Spanned:
    """A text, the span of the input that each character stands for, and what rules left out.

    The omissions travel with the text through `extend` and `sub`. A slice has none.
    """

    text: str = ""
    spans: list[Span] = field(default_factory=list)
    omissions: tuple[Omission, ...] = ()

    @classmethod
    def at(cls, offset: int, text: str) -> Spanned:
        return cls(text, [(index, index + 1) for index in range(offset, offset + len(text))])

    def __getitem__(self, part: slice) -> Spanned:
        return Spanned(self.text[part], self.spans[part])

    def extend(self, other: Spanned) -> None:
        self.text += other.text
        self.spans += other.spans
        self.omissions += other.omissions

    def replacing(self, start: int, end: int, text: str) -> Spanned:
        """`text` with the span of the characters that it stands for."""
        span = (self.spans[start][0], self.spans[end - 1][1])
        omissions = (text.over(*span),) if isinstance(text, Omit) else ()
        return Spanned(str(text), [span] * len(text), omissions)

    def sub(self, pattern: Pattern, replacement: Replacement, context: str = "") -> Spanned:
        """Replace every match. Lookbehinds also see `context`, the text that came before."""
        result = Spanned(omissions=self.omissions)
        done = 0
        shift = len(context)
        for match in pattern.finditer(context + self.text, shift):
            text = replacement if isinstance(replacement, str) else replacement(match)
            if text is not None:
                start, end = match.start() - shift, match.end() - shift
                result.extend(self[done:start])
                result.extend(self.replacing(start, end, text))
                done = end
        if not done:
            return self
        result.extend(self[done:])
        return result
