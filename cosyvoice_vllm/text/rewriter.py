"""Search and replace over text that is still arriving, with the same result however it is cut."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cosyvoice_vllm.text.patterns import Pattern
from cosyvoice_vllm.text.spanned import Replacement, Spanned

# No rule may look further behind.
_CONTEXT_LENGTH = 240


class Inside(NamedTuple):
    """Rewrites a match piece by piece, so that each piece keeps its own span."""

    rewrite: Callable[[Spanned], Spanned]


class Edit(NamedTuple):
    """What replaces the text from the place that a matcher was asked about, up to `end`."""

    end: int
    text: str | Inside


# A matcher's answer while more text could still change it.
UNDECIDED = Edit(-1, "")


class Matcher(ABC):
    """Finds the edits of one stage. Unless it keeps state, streams can share it."""

    # Matches one character wherever an edit may start.
    trigger: Pattern

    @abstractmethod
    def edit(self, text: str, start: int, is_final: bool) -> Edit | None:
        """The edit at `start`, if any. It is never `UNDECIDED` once the text is final."""


class Rule(NamedTuple):
    """A pattern and its replacement. It is bounded, and looks ahead only through `followed_by`."""

    pattern: str
    replacement: Replacement | Inside
    followed_by: str = ""
    is_closed: bool = False  # no more text can lengthen a match, so it need not wait for any


class RuleMatcher(Matcher):
    """Tries its rules in order, and the first that matches wins."""

    def __init__(self, trigger: str, rules: Sequence[Rule]) -> None:
        self.trigger = Pattern(trigger)
        self._rules = []
        for pattern, replacement, followed_by, is_closed in rules:
            whole = Pattern(f"(?:{pattern})(?={followed_by})")
            # Cleaned text has no NUL, so this matches only partially: where the text ends in it.
            unfinished = whole if is_closed else Pattern(f"(?:{pattern})(?:{followed_by})\0")
            self._rules.append((unfinished, whole, replacement))

    def edit(self, text: str, start: int, is_final: bool) -> Edit | None:
        for unfinished, whole, replacement in self._rules:
            begun = None if is_final else unfinished.match(text, start, partial=True)
            if begun and begun.partial:
                return UNDECIDED
            if match := whole.match(text, start):
                new = replacement if isinstance(replacement, str | Inside) else replacement(match)
                return Edit(match.end(), match[0] if new is None else new)
        return None


class FirstOf(Matcher):
    """Asks several matchers in turn, each only where its own trigger matches."""

    def __init__(self, *matchers: Matcher) -> None:
        self.trigger = Pattern("|".join(matcher.trigger.source for matcher in matchers))
        self._matchers = matchers

    def edit(self, text: str, start: int, is_final: bool) -> Edit | None:
        for matcher in self._matchers:
            if matcher.trigger.match(text, start) and (edit := matcher.edit(text, start, is_final)):
                return edit
        return None


class Rewriter:
    """Applies a matcher to one stream, holding the text back from where it is undecided."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._context = "\n"
        self._held = Spanned()

    @property
    def is_holding(self) -> bool:
        return bool(self._held.text)

    def push(self, more: Spanned, *, is_final: bool) -> Spanned:
        source = self._held
        shift = len(self._context)
        source.extend(more)
        text = self._context + source.text
        result = Spanned(omissions=more.omissions)
        done = position = shift
        stop = len(text)
        while found := self._matcher.trigger.search(text, position):
            start = found.start()
            edit = self._matcher.edit(text, start, is_final)
            if edit is UNDECIDED:
                stop = start
                break
            position = start + 1
            if edit:
                result.extend(source[done - shift : start - shift])
                if isinstance(edit.text, Inside):
                    result.extend(edit.text.rewrite(source[start - shift : edit.end - shift]))
                else:
                    result.extend(source.replacing(start - shift, edit.end - shift, edit.text))
                done = position = edit.end
        result.extend(source[done - shift : stop - shift])
        self._context = text[:stop][-_CONTEXT_LENGTH:]
        self._held = source[stop - shift :]
        return result
