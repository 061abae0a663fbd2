"""Leaves out what is not meant for the listener: an opening instruction, and an LLM's reasoning.

An instruction ends in the model's delimiter, as in `用四川话说这句话<|endofprompt|>你好`. Reasoning
is a thought between <think> and </think>. It needs evidence: it is closed, or it opens the text.
Any other <think> is a word.
"""

from collections.abc import Iterator

import regex

from cosyvoice_vllm.checkpoint.prompt_format import DELIMITER, SYSTEM_PROMPT
from cosyvoice_vllm.text.omissions import INSTRUCTION, REASONING, UNCLOSED_REASONING, Omit
from cosyvoice_vllm.text.patterns import Match, Pattern
from cosyvoice_vllm.text.spanned import Spanned

_SLICE_LENGTH = 512  # of the parts passed on, which bounds the later stages' working memory

_MAX_OPENING_LENGTH = 512  # with the system prompt and the delimiter
_SYSTEM_PROMPT = rf"\s*{regex.escape(SYSTEM_PROMPT)}[\s\S]*?"
_DELIMITER = regex.escape(DELIMITER)
_STOPS = r".!?。！？"
_MANNER = (
    r"\b(?:speak|say|read|talk|whisper|shout|tone|voice|accent|dialect|emotion|style|speed|pace"
    r"|please|you are|imitate|sound)"
    r"|[说說话話读讀请請用]|语[气速调]|表达|模仿|风格|声音|情[感绪]|方式"
)
# A phrase is an instruction. A whole sentence, such as "Done.", is one only if it tells a manner.
_OPENING = Pattern(
    rf"(?P<words>{_SYSTEM_PROMPT}|\s*+(?:[^\n<{_STOPS}]{{1,200}}"
    rf"|(?=[^\n<]{{0,200}}?(?:{_MANNER}))[^\n<]{{1,200}})\s*){_DELIMITER}",
    regex.IGNORECASE,
)
# Streamed text waits for the delimiter only while it begins as instructions do, or is too short to
# be spoken yet. Waiting for more would delay every stream's first audio.
_WORTH_WAITING = Pattern(
    rf"(?:{_SYSTEM_PROMPT}|\s*+(?:[^\n<{_STOPS}]{{1,4}}"
    r"|(?:[请請]?(?:使?用|模仿|尽[量可]|非常)|你(?:能|可以)(?:尝试)?用|(?:please )?(?:speak|say ))"
    rf"[^\n<{_STOPS}]{{0,80}}[{_STOPS}]?) ?){_DELIMITER}",
    regex.IGNORECASE,
)

# How far the end of a thought is looked for, unless the thought opens the text.
MAX_THOUGHT_LENGTH = 65_536
_MAX_TAG_LENGTH = 420
_CONTEXT_LENGTH = 10  # after an opening tag, from which its meaning is judged
_THINK = r"<think(?:ing)?(?:\s[^<>]{0,400})?(?<!/)>"
_CLOSING = r"(?P<closing></think(?:ing)?>)"
_START = Pattern(_THINK, regex.IGNORECASE)
_END = Pattern(_CLOSING, regex.IGNORECASE)
_END_OR_START = Pattern(f"{_CLOSING}|{_THINK}", regex.IGNORECASE)
_TALKED_ABOUT = Pattern(r"`| (?:tag|block|element|token)s?\b| (?:and|or) </| ?(?:标[签记]|タグ)")
_SENTENCE_GOES_ON = Pattern(r" \p{Ll}|[,.;:)，。、]")
_WORD_CHARACTER = Pattern(r"[\p{L}\p{N}]")


class Asides:
    """Passes on one stream's text without its asides, and holds back what may yet be one."""

    def __init__(self, *, opening: bool) -> None:
        """Only with `opening` may the text begin with an instruction."""
        self.instruction = ""  # without the delimiter; known before any other text is passed on
        self._may_open = opening
        self._held = ""
        self._offset = 0  # of the held text in the input
        self._last_visible = ""  # the last character passed on that is no white space
        self._num_searched = 0  # characters of the held text in which no closing tag starts
        self._thought_start: int | None = None  # in the input, of the thought being skipped
        self._thought_has_words = False

    @property
    def flushable(self) -> str:
        """The held text, if a flush would speak it. A likely thought waits for its end."""
        if self._thought_start is not None:
            return ""
        tag = _START.match(self._held)
        return self._held if tag is None or self._is_inside_sentence(tag) else ""

    @property
    def input_length(self) -> int:
        return self._offset + len(self._held)

    def push(self, text: str) -> Iterator[Spanned]:
        """The parts that are now decided. An aside becomes a line break, with its omission."""
        for start in range(0, len(text), _SLICE_LENGTH):
            self._held += text[start : start + _SLICE_LENGTH]
            while (part := self._next_part(is_flushed=False, is_last=False)) is not None:
                yield part

    def flush(self, is_last: bool) -> Iterator[Spanned]:
        """The held text. Unless the text ends here, a likely thought goes on waiting."""
        while (part := self._next_part(is_flushed=True, is_last=is_last)) is not None:
            yield part

    def _next_part(self, *, is_flushed: bool, is_last: bool) -> Spanned | None:
        """Take what the held text starts with. None means that more text must come first."""
        if self._thought_start is not None:
            return self._skip_thought(self._thought_start, is_last)
        if not self._held:
            return None
        if self._may_open:
            if opening := _OPENING.match(self._held[:_MAX_OPENING_LENGTH]):
                self._may_open = False
                self.instruction = opening["words"].strip()
                self._drop(opening.end())
                return self._omitted(0, Omit(INSTRUCTION, "\n"))
            may_wait = not is_flushed and len(self._held) < _MAX_OPENING_LENGTH
            if may_wait and _WORTH_WAITING.match(self._held, partial=True):
                return None
            self._may_open = False
        if tag := _START.match(self._held):
            return self._judge(tag, is_last or (is_flushed and bool(self.flushable)))
        start = 0
        while (start := self._held.find("<", start, _SLICE_LENGTH)) >= 0:
            if _START.match(self._held, start, partial=not is_flushed):
                return self._pass_on(start) if start else None
            start += 1
        return self._pass_on(_SLICE_LENGTH)

    def _judge(self, tag: Match, is_final: bool) -> Spanned | None:
        """Decide whether the tag that starts the held text is a word or opens a thought."""
        after = self._held[tag.end() : tag.end() + _CONTEXT_LENGTH]
        end = _END_OR_START.search(self._held, max(tag.end(), self._num_searched))
        if len(after) < _CONTEXT_LENGTH and not (is_final or (end and end["closing"])):
            return None
        if _TALKED_ABOUT.match(after):
            return self._pass_on(tag.end())
        is_closed = end and end["closing"] and end.end() <= MAX_THOUGHT_LENGTH
        opens_text = not self._last_visible and after.strip() and not _SENTENCE_GOES_ON.match(after)
        if opens_text or is_closed:
            self._thought_start = self._offset
            self._thought_has_words = False
            self._drop(tag.end())
            return Spanned()
        if end or is_final or len(self._held) >= MAX_THOUGHT_LENGTH:
            return self._pass_on(tag.end())
        self._num_searched = len(self._held) - _MAX_TAG_LENGTH
        return None

    def _skip_thought(self, start: int, is_last: bool) -> Spanned | None:
        end = _END.search(self._held)
        if end:
            length = end.start()
        else:  # what may be the start of the closing tag is kept
            length = len(self._held) if is_last else max(0, len(self._held) - len("</thinking>"))
        self._thought_has_words |= bool(_WORD_CHARACTER.search(self._held[:length]))
        self._drop(end.end() if end else length)
        if not (end or is_last):
            return None
        self._thought_start = None
        rule = REASONING if end else UNCLOSED_REASONING
        return self._omitted(start, Omit(rule, "\n", is_words=self._thought_has_words))

    def _omitted(self, start: int, omit: Omit) -> Spanned:
        """What stands for the input from `start` up to the held text."""
        return Spanned(str(omit), [(start, self._offset)], (omit.over(start, self._offset),))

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
