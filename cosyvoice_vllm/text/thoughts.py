"""Leaves out the reasoning that a language model writes between <think> and </think>.

A thought needs evidence: it is closed, or it opens the text. Any other <think> is a word.
"""

from collections.abc import Iterator

import regex

from cosyvoice_vllm.text.omissions import REASONING, UNCLOSED_REASONING, Omit
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Spanned

# How far the end of a thought is looked for, unless the thought opens the text.
MAX_THOUGHT_LENGTH = 65_536
_SLICE_LENGTH = 512  # which bounds the later stages' working memory
_MAX_TAG_LENGTH = 420
_CONTEXT_LENGTH = 10  # on either side of an opening tag, from which its meaning is judged

_OPENING = r"<think(?:ing)?(?:\s[^<>]{0,400})?(?<!/)>"
_CLOSING = r"(?P<closing></think(?:ing)?>)"
_START = Pattern(_OPENING, regex.IGNORECASE)
_END = Pattern(_CLOSING, regex.IGNORECASE)
_END_OR_START = Pattern(f"{_CLOSING}|{_OPENING}", regex.IGNORECASE)
_TALKED_ABOUT = Pattern(r"`| (?:tag|block|element|token)s?\b| (?:and|or) </| ?(?:标[签记]|タグ)")
_SENTENCE_GOES_ON = Pattern(r" \p{Ll}|[,.;:)，。、]")
_WORD_CHARACTER = Pattern(r"[\p{L}\p{N}]")


class Thoughts:
    """Passes on the text outside thoughts, and holds back what may yet prove to be one."""

    def __init__(self) -> None:
        self._held = ""
        self._offset = 0  # of the held text in the input
        self._last_visible = ""  # the last character passed on that is no white space
        self._num_searched = 0  # characters of the held text in which no closing tag starts
        self._skipping_since: int | None = None  # the start of a thought that opens the text
        self._has_skipped_words = False

    @property
    def flushable(self) -> str:
        """The held text, if a flush would speak it. A likely thought waits for its end."""
        if self._skipping_since is not None:
            return ""
        tag = _START.match(self._held)
        return self._held if tag is None or self._is_inside_sentence(tag) else ""

    def skip(self, length: int, omit: Omit) -> Spanned:
        """Leave out the next `length` characters of the input. None of them may be held."""
        start = self._offset
        self._offset += length
        return Spanned(str(omit), [(start, self._offset)], (omit.over(start, self._offset),))

    def push(self, more: str, *, is_flushed: bool, is_last: bool) -> Iterator[Spanned]:
        self._held += more
        while self._held or self._skipping_since is not None:
            if self._skipping_since is not None:
                parts = self._skip_thought(self._skipping_since, is_last)
            elif tag := _START.match(self._held):
                parts = self._judge(tag, is_last or (is_flushed and bool(self.flushable)))
            else:
                parts = self._pass_on_to_tag(is_flushed)
            if not parts:
                return
            yield from parts

    def _pass_on_to_tag(self, is_flushed: bool) -> list[Spanned]:
        start = 0
        while (start := self._held.find("<", start, _SLICE_LENGTH)) >= 0:
            if _START.match(self._held, start, partial=not is_flushed):
                return [self._pass_on(start)] if start else []
            start += 1
        return [self._pass_on(_SLICE_LENGTH)]

    def _judge(self, tag: Match, is_final: bool) -> list[Spanned]:
        """Decide what the tag that starts the held text is. No parts mean that it cannot yet."""
        after = self._held[tag.end() : tag.end() + _CONTEXT_LENGTH]
        end = _END_OR_START.search(self._held, max(tag.end(), self._num_searched))
        if len(after) < _CONTEXT_LENGTH and not (is_final or (end and end["closing"])):
            return []
        if _TALKED_ABOUT.match(after):
            return [self._pass_on(tag.end())]
        is_in_reach = end is not None and end.end() <= MAX_THOUGHT_LENGTH
        opens_text = not self._last_visible and after.strip() and not _SENTENCE_GOES_ON.match(after)
        if opens_text or (end and is_in_reach and end["closing"]):
            self._skipping_since = self._offset
            self._has_skipped_words = False
            self._drop(tag.end())
            return [Spanned()]
        if end or is_final or len(self._held) >= MAX_THOUGHT_LENGTH:
            return [self._pass_on(tag.end())]
        self._num_searched = len(self._held) - _MAX_TAG_LENGTH
        return []

    def _skip_thought(self, start: int, is_last: bool) -> list[Spanned]:
        end = _END.search(self._held)
        if end:
            length = end.start()
        else:  # what may be the start of the closing tag is kept
            length = len(self._held) if is_last else max(0, len(self._held) - len("</thinking>"))
        self._has_skipped_words |= bool(_WORD_CHARACTER.search(self._held[:length]))
        self._drop(end.end() if end else length)
        if not (end or is_last):
            return []
        omit = Omit(
            REASONING if end else UNCLOSED_REASONING, "\n", is_words=self._has_skipped_words
        )
        length = self._offset - start
        self._offset = start
        self._skipping_since = None
        return [self.skip(length, omit)]

    def _is_inside_sentence(self, tag: Match) -> bool:
        return self._last_visible.isalnum() and bool(_SENTENCE_GOES_ON.match(self._held, tag.end()))

    def _pass_on(self, length: int) -> Spanned:
        part = Spanned.at(self._offset, self._held[:length])
        self._last_visible = part.text.replace("\ufeff", "").rstrip()[-1:] or self._last_visible
        self._drop(len(part.text))
        return part

    def _drop(self, length: int) -> None:
        self._held = self._held[length:]
        self._offset += length
        self._num_searched = 0
