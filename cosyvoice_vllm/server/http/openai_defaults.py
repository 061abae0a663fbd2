"""What OpenAI's clients send when their user has chosen nothing."""

from cosyvoice_vllm.voices import VoiceLibrary

# The bundled voice that is most like each of OpenAI's.
OPENAI_VOICES = {
    **dict.fromkeys(["alloy", "marin", "nova", "shimmer"], "default"),
    **dict.fromkeys(["ash", "ballad", "cedar", "echo", "onyx", "verse"], "male"),
    **dict.fromkeys(["coral", "fable", "sage"], "british"),
}
# The Agents SDK holds this default twice, once with a comma.
_AGENTS_INSTRUCTIONS = [
    f"You will receive partial sentences. Do not complete the sentence{comma} just read out the "
    "text."
    for comma in ("", ",")
]


def resolve_voice(name: str | None, voices: VoiceLibrary, has_clip: bool) -> str | None:
    """Return the voice that a name stands for. None is the request's clip, or else the default.

    One of OpenAI's names stands for a bundled voice, unless there is a voice of that name.
    """
    if name not in OPENAI_VOICES:
        return name
    if has_clip:
        return None
    if name in voices:
        return name
    return OPENAI_VOICES[name] if voices.is_bundled(OPENAI_VOICES[name]) else None


def speaking_style(instructions: str | None) -> str:
    """The Agents SDK's default is none. As an instruction it would cost the voice its prompt."""
    return "" if instructions is None or instructions in _AGENTS_INSTRUCTIONS else instructions
