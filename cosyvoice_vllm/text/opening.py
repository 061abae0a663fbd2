"""Finds the instruction with which a text may open, as in `用四川话说这句话<|endofprompt|>你好`."""

import regex

from cosyvoice_vllm.checkpoint.prompt_format import DELIMITER, SYSTEM_PROMPT
from cosyvoice_vllm.text.patterns import Pattern

_MAX_LENGTH = 512  # of an opening with the system prompt, delimiter included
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


class Opening:
    """Holds a text's beginning back for as long as it may be such an instruction."""

    def __init__(self, *, is_allowed: bool) -> None:
        self.words = ""  # without the delimiter; known before any other text is passed on
        self.held = ""
        self._is_decided = not is_allowed

    def push(self, more: str, *, is_flushed: bool) -> tuple[int, str]:
        """The length of the opening that has just been found, or 0, and the text to go on with."""
        text = self.held + more
        self.held = ""
        if self._is_decided or not text:
            return 0, text
        opening = _OPENING.match(text[:_MAX_LENGTH])
        may_wait = not (opening or is_flushed) and len(text) < _MAX_LENGTH
        if may_wait and _WORTH_WAITING.match(text, partial=True):
            self.held = text
            return 0, ""
        self._is_decided = True
        if opening is None:
            return 0, text
        self.words = opening["words"].strip()
        return opening.end(), text[opening.end() :]
