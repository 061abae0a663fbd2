"""What OpenAI's clients send when their user has chosen nothing."""

from collections.abc import Container

# fmt: off
OPENAI_VOICES = (
    "alloy", "ash", "ballad", "cedar", "coral", "echo", "fable",
    "marin", "nova", "onyx", "sage", "shimmer", "verse",
)
# fmt: on
# The Agents SDK holds this default twice, once with a comma.
_AGENTS_INSTRUCTIONS = [
    f"You will receive partial sentences. Do not complete the sentence{comma} just read out the "
    "text."
    for comma in ("", ",")
]


def is_placeholder_voice(name: object, voices: Container[str], has_clip: bool) -> bool:
    """Whether it is one of OpenAI's names, and stands for the clip or the default voice."""
    return name in OPENAI_VOICES and (has_clip or name not in voices)


def speaking_style(instructions: str | None) -> str:
    """The Agents SDK's default is none. As an instruction it would cost the voice its prompt."""
    return "" if instructions is None or instructions in _AGENTS_INSTRUCTIONS else instructions
