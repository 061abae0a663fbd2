"""A text that may begin with CosyVoice3's system prompt, as upstream's examples write it."""

from typing import Any

from cosyvoice_vllm.checkpoint.families import Family
from cosyvoice_vllm.core.system_prompt import DELIMITER, SYSTEM_PROMPT
from cosyvoice_vllm.text import TextEvent, TextStream

_MAX_OPENING = 512  # characters, delimiter included


def new_text_stream(family: Family, **options: Any) -> TextStream:
    """For a model of that family. The options are `TextStream`'s."""
    kind = PromptedText if family.has_system_prompt else TextStream
    return kind(extended=family.has_extended_text, **options)


class PromptedText(TextStream):
    """Holds the text's beginning back for as long as it may be such an opening.

    An opening becomes white space of the same length, so positions in the text stay true.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._held: str | None = ""
        self.opening = ""  # without its delimiter; it is known before the first event

    def push(self, text: str) -> list[TextEvent]:
        if self._held is None:
            return super().push(text)
        self._held += text
        opening, delimiter, _ = self._held[:_MAX_OPENING].partition(DELIMITER)
        words = opening.lstrip()
        if delimiter and words.startswith(SYSTEM_PROMPT):
            self.opening = words
            length = len(opening) + len(delimiter)
            self._held = "\n".rjust(length) + self._held[length:]
        elif len(self._held) < _MAX_OPENING and SYSTEM_PROMPT.startswith(
            words[: len(SYSTEM_PROMPT)]
        ):
            return []
        return self._release()

    def flush(self) -> list[TextEvent]:
        return self._release() + super().flush()

    def _release(self) -> list[TextEvent]:
        held, self._held = self._held, None
        return super().push(held) if held else []
