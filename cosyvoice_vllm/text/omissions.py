"""The record of what is written but not spoken."""

from collections import Counter
from dataclasses import dataclass, field

# The rules whose text a reader should not see either, as in a subtitle.
COLOUR = "terminal colour"
COMMENT = "comment"
CONTROL_TOKEN = "control token"
INSTRUCTION = "instruction"
REASONING = "reasoning"
UNCLOSED_REASONING = "reasoning that is never closed"
SCRIPT = "script or style sheet"
TAG = "tag"
VOICE_TAG = "forbidden voice tag"
UNSEEN = frozenset(
    [COLOUR, COMMENT, CONTROL_TOKEN, INSTRUCTION, REASONING, UNCLOSED_REASONING, SCRIPT, TAG]
) | {VOICE_TAG}


@dataclass(frozen=True, order=True)
class Omission:
    """A stretch of the input that is not spoken. [start, end) counts its code points."""

    start: int
    end: int
    rule: str  # what it was taken for, as a short phrase
    is_words: bool  # False if it is surely only markup
    parts_words: bool = field(default=False, compare=False, repr=False)  # as <br> does


class Omit(str):
    """A rule's replacement that says nothing of what it replaces, and puts that on the record.

    Its value as a string is what is left behind, such as a space.
    """

    rule: str
    is_words: bool

    def __new__(cls, rule: str, leaving: str = "", *, is_words: bool = False) -> "Omit":
        omit = super().__new__(cls, leaving)
        omit.rule = rule
        omit.is_words = is_words
        return omit

    def over(self, start: int, end: int) -> Omission:
        """The record of this replacement for the input from `start` to `end`."""
        return Omission(start, end, self.rule, self.is_words, parts_words=bool(self))


class OmissionWarnings:
    """Sums up a request's omissions as one warning for each rule that dropped words.

    The warnings give places and quote no text, so they are short and fit for a log.
    """

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first: dict[str, Omission] = {}

    def add(self, omission: Omission) -> None:
        if omission.is_words or omission.rule == VOICE_TAG:
            self._counts[omission.rule] += 1
            self._first.setdefault(omission.rule, omission)

    def messages(self) -> list[str]:
        messages = []
        for first in sorted(self._first.values()):
            what = "Words were not spoken" if first.is_words else "A tag was not obeyed"
            count = self._counts[first.rule]
            others = f", the first of {count:,} places" if count > 1 else ""
            place = f"characters {first.start} to {first.end}"
            messages.append(f"{what} ({first.rule}): {place}{others}.")
        return messages
