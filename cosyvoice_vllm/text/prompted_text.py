"""A text that may begin with a system prompt, as upstream's CosyVoice3 examples write it."""

from typing import Any

from cosyvoice_vllm.checkpoint.prompt_format import DELIMITER
from cosyvoice_vllm.text.events import TextEvent
from cosyvoice_vllm.text.stream import TextStream

_MAX_OPENING = 512  # characters, delimiter included


class PromptedText(TextStream):
    """A text stream that holds its beginning back for as long as that may be such an opening.

    An opening becomes white space of the same length, so positions in the text stay true.
    """

    def __init__(self, system_prompt: str, **options: Any) -> None:
        """`system_prompt` is the model's, if it has one. The options are `TextStream`'s."""
        super().__init__(**options)
        self._system_prompt = system_prompt
        self._held: str | None = "" if system_prompt else None

    def push(self, text: str) -> list[TextEvent]:
        if self._held is None:
            return super().push(text)
        self._held += text
        opening, delimiter, _ = self._held[:_MAX_OPENING].partition(DELIMITER)
        words = opening.lstrip()
        if delimiter and words.startswith(self._system_prompt):
            self._opening.words = words
            length = len(opening) + len(delimiter)
            self._held = "\n".rjust(length) + self._held[length:]
        elif len(self._held) < _MAX_OPENING and self._system_prompt.startswith(
            words[: len(self._system_prompt)]
        ):
            return []
        return self._release()

    def flush(self) -> list[TextEvent]:
        return self._release() + super().flush()

    def _release(self) -> list[TextEvent]:
        held, self._held = self._held, None
        return super().push(held) if held else []
