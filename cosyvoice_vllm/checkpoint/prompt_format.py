"""How each generation of CosyVoice lays out the prompt that its LM reads before a text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

SYSTEM_PROMPT = "You are a helpful assistant."
DELIMITER = "<|endofprompt|>"


class TextEncoder(Protocol):
    """What a prompt format needs of the text tokenizer."""

    end_of_prompt_id: int

    def encode(self, text: str, *, control: bool = False) -> list[int]: ...


@dataclass(frozen=True)
class LmPrompt:
    """What the LM reads before every segment of an utterance. Text ids are the tokenizer's own."""

    instruction: tuple[int, ...] = ()
    transcript: tuple[int, ...] = ()
    speech: tuple[int, ...] = ()
    is_system_prompt: bool = False  # the model was trained with its instruction in both layouts


class PromptFormat:
    """CosyVoice2's format: an instruction and the delimiter if one is given, and else nothing."""

    system_prompt = ""

    def plain(self, encoder: TextEncoder) -> LmPrompt:
        """The prompt of a request that has no instruction."""
        return LmPrompt()

    def instructed(self, instruction: str, encoder: TextEncoder) -> LmPrompt:
        """The prompt for an instruction, which must hold no control tokens."""
        return LmPrompt((*encoder.encode(instruction), encoder.end_of_prompt_id))

    def split_transcript(self, transcript: str) -> tuple[str, str]:
        """The instruction that a clip's transcript begins with, and the words of the clip."""
        return "", transcript

    def keeps_clip(self, opening: str) -> bool:
        """Whether the LM still continues the voice's clip when a text opens with these words."""
        return False

    def from_ids(self, ids: tuple[int, ...], encoder: TextEncoder) -> LmPrompt:
        """The prompt for a transcript that was tokenised by CosyVoice's own code."""
        return LmPrompt(transcript=ids)

    def fits(self, ids: Sequence[int], encoder: TextEncoder) -> bool:
        """Whether a voice that CosyVoice saved with this transcript was made for this format."""
        # Upstream cannot use a voice with CosyVoice3 unless its transcript begins with a system
        # prompt. Under CosyVoice2, the delimiter only ever ends an instruction.
        end = encoder.end_of_prompt_id
        usual = encoder.encode(SYSTEM_PROMPT)
        has_system_prompt = end in ids[:-1] or (end in ids and list(ids[: len(usual)]) == usual)
        return has_system_prompt == bool(self.system_prompt)


class SystemPromptFormat(PromptFormat):
    """CosyVoice3's format: always a system prompt, then any instruction, then the delimiter.

    The engine adds the system prompt, but callers may write it too, as upstream's examples do.
    """

    system_prompt = SYSTEM_PROMPT

    def plain(self, encoder: TextEncoder) -> LmPrompt:
        return self.instructed("", encoder)

    def instructed(self, instruction: str, encoder: TextEncoder) -> LmPrompt:
        style = instruction.strip().removeprefix(SYSTEM_PROMPT).strip()
        prompt = super().instructed(f"{SYSTEM_PROMPT} {style}".rstrip(), encoder)
        return replace(prompt, is_system_prompt=True)

    def split_transcript(self, transcript: str) -> tuple[str, str]:
        before, delimiter, after = transcript.partition(DELIMITER)
        return (before, after.lstrip()) if delimiter else ("", transcript)

    def keeps_clip(self, opening: str) -> bool:
        return opening.startswith(SYSTEM_PROMPT)

    def from_ids(self, ids: tuple[int, ...], encoder: TextEncoder) -> LmPrompt:
        if encoder.end_of_prompt_id not in ids:
            return replace(self.plain(encoder), transcript=ids)
        end = ids.index(encoder.end_of_prompt_id) + 1
        return LmPrompt(ids[:end], ids[end:], is_system_prompt=True)
