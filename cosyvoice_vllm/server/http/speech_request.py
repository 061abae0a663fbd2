"""Reads the body of OpenAI's speech request, which has a few more fields here."""

import base64
from dataclasses import fields
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.options import MAX_SPEED, MAX_VOLUME, MIN_SPEED, Mode, Options, Priority
from cosyvoice_vllm.voices import VoiceLibrary

# The bundled voice that is most like each of OpenAI's.
OPENAI_VOICES = {
    **dict.fromkeys(["alloy", "marin", "nova", "shimmer"], "default"),
    **dict.fromkeys(["ash", "ballad", "cedar", "echo", "onyx", "verse"], "male"),
    **dict.fromkeys(["coral", "fable", "sage"], "british"),
}
# The Agents SDK's default is ignored, since an instruction would cost the voice its prompt. The
# SDK holds it twice, once with a comma.
_AGENTS_INSTRUCTIONS = [
    f"You will receive partial sentences. Do not complete the sentence{comma} just read out the "
    "text."
    for comma in ("", ",")
]
# The fields that are the engine's options of the same name, with the same defaults.
_OPTIONS = {field.name for field in fields(Options)} - {"voice"}


class VoiceId(BaseModel):
    """A voice's name, in the form that OpenAI uses for custom voices."""

    id: str


class SpeechRequest(BaseModel):
    """A text to speak, and how. A field that is null counts as left out."""

    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"input": "Hello there.", "voice": "ash"}]}
    )

    input: str = Field(min_length=1, description="The text to speak")
    model: str | None = Field(None, description="Any name; the server has one model")
    voice: str | VoiceId | None = Field(
        None, description="A voice's name. OpenAI's names stand for built-in voices"
    )
    instructions: str | None = Field(None, description="How to speak")
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "mulaw", "alaw"] | None = (
        "mp3"
    )
    speed: float | None = Field(1.0, ge=MIN_SPEED, le=MAX_SPEED)
    stream_format: Literal["audio", "sse"] | None = "audio"

    stream: bool | None = Field(
        None, description="false waits, and sends one complete file. That is the default for flac"
    )
    mode: Mode | None = Field(None, description="Which parts of the voice the model is given")
    priority: Priority | None = Field(None, description="batch takes what live requests leave")
    normalize: bool | None = Field(True, description="false reads the text exactly as it is")
    pronunciations: dict[str, str] | None = Field(
        None, fail_fast=True, description="Terms, and how each is respelled"
    )
    voice_tags: bool | None = Field(True, description="false ignores <voice> tags in the text")
    seed: int | None = None
    language: str | None = Field(None, description="Whose rules read numbers and symbols")
    sample_rate: int | None = None
    volume: float | None = Field(1.0, ge=0, le=MAX_VOLUME, description="A factor on the samples")
    word_times: bool | None = Field(False, description="Send each word's time. It needs sse")
    flush_after: float | None = Field(None, description="As in a conversation")
    trim_silence: bool | None = Field(None, description="Drop the silence before the first sound")
    ref_audio: str | None = Field(None, description="A clip to clone, as base64 or a data: URL")
    ref_text: str | None = Field(None, description="What the clip says")

    @field_validator("input", mode="before")
    @classmethod
    def _without_halves(cls, text: object) -> object:
        """Replace half an emoji at either end, where a client cut its text into requests."""
        if not isinstance(text, str):
            return text
        return "".join((_whole(text[:1]), text[1:-1], _whole(text[1:][-1:])))

    @property
    def wants_whole_file(self) -> bool:
        """Whether the reply waits for the end. FLAC does, since its readers need the length."""
        return self.response_format == "flac" if self.stream is None else not self.stream

    def to_options(self, voices: VoiceLibrary) -> Options:
        """Return the engine's options. `voices` tells which names exist."""
        if self.word_times and self.stream_format != "sse":
            raise InvalidRequestError('word_times needs "stream_format": "sse".')
        voice = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        instruction = self.instructions or ""
        name = self.response_format or "mp3"
        given = {field: value for field, value in self if field in _OPTIONS and value is not None}
        return Options(
            voice=resolve_voice(voice, voices, self.ref_audio is not None),
            reference_audio=None if self.ref_audio is None else _decode(self.ref_audio),
            reference_text=self.ref_text or "",
            instruction="" if instruction in _AGENTS_INSTRUCTIONS else instruction,
            streaming=self.stream is not False,
            encoding=Encoding.PCM_S16 if name == "pcm" else name,
            **given,
        )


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


def _whole(character: str) -> str:
    return "\N{REPLACEMENT CHARACTER}" if "\ud800" <= character <= "\udfff" else character


def _decode(clip: str) -> bytes:
    if clip.startswith("data:"):
        clip = clip.partition(",")[2]
    try:
        return base64.b64decode(clip.replace("\n", ""), validate=True)
    except ValueError as error:
        raise InvalidRequestError(
            "ref_audio must be an audio file in base64, or a data: URL of one. The server opens "
            "no paths and fetches no URLs."
        ) from error
