"""Search and replace over text that is still arriving, with the same result however it is cut."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Replacement, Spanned

# No rule may look further behind.
_CONTEXT_LENGTH = 240


class Inside(NamedTuple):
    """Rewrites a match piece by piece, so that each piece keeps its own span."""

    rewrite: Callable[[Spanned], Spanned]


class Edit(NamedTuple):
    end: int
    text: str | Inside


class Matcher(ABC):
    """Finds edits. It holds no state, so that streams can share it."""

    # Matches one character wherever an edit may start.
    trigger: Pattern

    @abstractmethod
    def is_undecided(self, text: str, start: int) -> bool:
        """Whether more text could change the answer of `edit`."""

    @abstractmethod
    def edit(self, text: str, start: int) -> Edit | None: ...


class Rule(NamedTuple):
    """Patterns must be bounded, and look ahead only through `followed_by`."""

    pattern: str
    replacement: Replacement | Inside
    followed_by: str = ""


class RuleMatcher(Matcher):
    """The first rule that matches wins."""

    def __init__(self, trigger: str, rules: Sequence[Rule]) -> None:
        self.trigger = Pattern(trigger)
        self._rules = [
            (Pattern(f"(?:{rule.pattern})(?={rule.followed_by})"), rule.replacement)
            for rule in rules
        ]
        # Cleaned text has no NUL, so these match only partially: when the text ends inside a rule.
        self._unfinished = [
            Pattern(f"(?:{rule.pattern})(?:{rule.followed_by})\0") for rule in rules
        ]

    def is_undecided(self, text: str, start: int) -> bool:
        for unfinished, (whole, _) in zip(self._unfinished, self._rules, strict=True):
            if unfinished.match(text, start, partial=True):
                return True
            if whole.match(text, start):
                break
        return False

    def edit(self, text: str, start: int) -> Edit | None:
        for pattern, replacement in self._rules:
            if match := pattern.match(text, start):
                new = replacement if isinstance(replacement, str | Inside) else replacement(match)
                return Edit(match.end(), match[0] if new is None else new)
        return None


class PatternMatcher(Matcher):
    """Replaces the matches of one pattern. Unlike a `RuleMatcher`, it needs no clean text."""

    def __init__(
        self, trigger: Pattern, pattern: Pattern, replace: Callable[[Match], str | Inside]
    ) -> None:
        self.trigger = trigger
        self._pattern = pattern
        self._replace = replace

    def is_undecided(self, text: str, start: int) -> bool:
        match = self._pattern.match(text, start, partial=True)
        return match is not None and match.partial

    def edit(self, text: str, start: int) -> Edit | None:
        match = self._pattern.match(text, start)
        return Edit(match.end(), self._replace(match)) if match else None


class FirstOf(Matcher):
    """Asks several matchers in turn, each only where its own trigger matches."""

    def __init__(self, *matchers: Matcher) -> None:
        self.trigger = Pattern("|".join(matcher.trigger.source for matcher in matchers))
        self._matchers = matchers

    def is_undecided(self, text: str, start: int) -> bool:
        triggered = self._triggered(text, start)
        for matcher in triggered:
            if matcher.is_undecided(text, start):
                return True
            if matcher is not triggered[-1] and matcher.edit(text, start):
                break
        return False

    def edit(self, text: str, start: int) -> Edit | None:
        edits = (matcher.edit(text, start) for matcher in self._triggered(text, start))
        return next(filter(None, edits), None)

    def _triggered(self, text: str, start: int) -> list[Matcher]:
        return [matcher for matcher in self._matchers if matcher.trigger.match(text, start)]


class Rewriter:
    """Applies a matcher to one stream."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._context = "\n"
        self._held = Spanned()

    @property
    def is_holding(self) -> bool:
        return bool(self._held.text)

    def push(self, more: Spanned, *, is_final: bool) -> Spanned:
        source, shift = self._held, len(self._context)
        source.extend(more)
        text = self._context + source.text
        result = Spanned(omissions=more.omissions)
        done = position = shift
        stop = len(text)
        while found := self._matcher.trigger.search(text, position):
            start = found.start()
            if not is_final and self._matcher.is_undecided(text, start):
                stop = start
                break
            position = start + 1
            if edit := self._matcher.edit(text, start):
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
