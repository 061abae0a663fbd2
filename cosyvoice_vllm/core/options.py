"""What a request can ask for."""

import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from numbers import Integral, Real

from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError, VoiceNotFoundError

MIN_SPEED, MAX_SPEED = 0.25, 4.0
MAX_SEGMENT_TOKENS = 1000
MAX_SEED = 2**64 - 1
MAX_VOLUME = 4.0
MAX_PRONUNCIATIONS = 5000


class Mode(StrEnum):
    """Which parts of the voice the model is given."""

    AUTO = "auto"  # instruct with an instruction, else the most that the voice holds
    SPEAKER = "speaker"  # the speaker embedding alone
    ZERO_SHOT = "zero_shot"  # the LM continues the clip and its transcript
    CROSS_LINGUAL = "cross_lingual"  # the clip sets the timbre, but the LM does not see it
    INSTRUCT = "instruct"  # like cross_lingual, with an instruction before the text


class Interleaving(StrEnum):
    """When the LM may begin a segment whose text is still arriving."""

    AUTO = "auto"  # interleave only a segment that is incomplete when speech could begin
    INTERLEAVE = "interleave"
    SENTENCE = "sentence"  # wait for the whole segment


class Output(StrEnum):
    AUDIO = "audio"
    TOKENS = "tokens"
    BOTH = "both"


class Priority(StrEnum):
    LIVE = "live"  # someone is listening: scheduled by playback deadline
    BATCH = "batch"  # takes the capacity that live streams leave


@dataclass(frozen=True, kw_only=True)
class Options:
    """Options of one utterance. Each enumeration may be given as its string."""

    voice: str | None = None
    reference_audio: bytes | None = field(default=None, repr=False)
    reference_text: str = ""
    mode: Mode | str = Mode.AUTO
    instruction: str = ""

    language: str | None = None
    normalize: bool = True
    pronunciations: Mapping[str, str] = field(default_factory=dict)
    voice_tags: bool = True  # whether <voice name="..."> in the text changes the voice
    flush_after: float | None = None  # seconds without text, after which a whole clause is spoken

    seed: int | None = None
    interleaving: Interleaving | str = Interleaving.AUTO
    min_tokens: int | None = None
    max_tokens: int | None = None
    temperature: float = 1.0
    top_p: float | None = None
    top_k: int | None = None
    repetition_aware: bool = True
    adapter: str | None = None

    output: Output | str = Output.AUDIO
    streaming: bool = True
    priority: Priority | str = Priority.LIVE
    speed: float = 1.0
    volume: float = 1.0  # a factor on the samples
    word_times: bool = False
    trim_silence: bool | None = None  # before the first sound; None is the server's choice
    encoding: Encoding | str = Encoding.PCM_S16
    sample_rate: int | None = None

    def __post_init__(self) -> None:
        self._check_sizes()
        for name, kind in _CHOICES.items():
            value = getattr(self, name)
            if value not in list(kind):
                raise InvalidRequestError(
                    f"{name} must be one of {', '.join(kind)}, not {reprlib.repr(value)}."
                )
            object.__setattr__(self, name, kind(value))
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name)
            if value is None:
                continue
            if not isinstance(value, Integral) or not low <= int(value) <= high:
                raise InvalidRequestError(
                    f"{name} must be a whole number from {low} to {high}, not "
                    f"{reprlib.repr(value)}."
                )
            object.__setattr__(self, name, int(value))
        for name, kinds in _TYPES.items():
            if not isinstance(value := getattr(self, name), kinds):
                raise InvalidRequestError(
                    f"{name} must be {kinds[0].__name__}, not {type(value).__name__}."
                )
        self._check_amounts()
        self._check_combinations()

    def _check_sizes(self) -> None:
        """Refuse long texts first, since some work on them grows faster than their length."""
        if isinstance(self.voice, str) and len(self.voice) > _MAX_VOICE_CHARACTERS:
            raise VoiceNotFoundError(
                f"there is no voice {self.voice[:20]!r}...; no name is so long"
            )
        for name, most in _MAX_CHARACTERS.items():
            if isinstance(value := getattr(self, name), str) and len(value) > most:
                raise InvalidRequestError(
                    f"{name} is too long: it has {len(value):,} characters, and the limit is "
                    f"{most:,}."
                )
        terms = self.pronunciations
        if isinstance(terms, Mapping) and len(terms) > MAX_PRONUNCIATIONS:
            raise InvalidRequestError(
                f"The pronunciation list has {len(terms)} entries; the limit is "
                f"{MAX_PRONUNCIATIONS}."
            )

    def _check_amounts(self) -> None:
        for name, (low, high, unit) in _AMOUNTS.items():
            value = getattr(self, name)
            if value is not None and not low <= value <= high:
                raise InvalidRequestError(
                    f"{name} must be from {low:g} to {high:g}{unit}, not {value}."
                )
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise InvalidRequestError(f"top_p must be above 0 and at most 1, not {self.top_p}.")

    def _check_combinations(self) -> None:
        if self.word_times and self.output == Output.TOKENS:
            raise InvalidRequestError("word_times needs audio, but the output is tokens.")
        if (self.min_tokens or 0) > (self.max_tokens or math.inf):
            raise InvalidRequestError("min_tokens must not be above max_tokens.")
        if self.voice and self.reference_audio is not None:
            raise InvalidRequestError("Give either voice or reference_audio, not both.")
        if self.reference_text and self.reference_audio is None:
            raise InvalidRequestError("reference_text needs reference_audio.")
        if self.mode == Mode.INSTRUCT and not self.instruction.strip():
            raise InvalidRequestError("The mode instruct needs an instruction.")
        if self.instruction and self.mode not in (Mode.AUTO, Mode.INSTRUCT):
            raise InvalidRequestError(f"The mode {self.mode} takes no instruction.")


_MAX_VOICE_CHARACTERS = 512  # a name has at most 128 once its accents are composed
_MAX_CHARACTERS = {
    "reference_text": 2000,
    "instruction": 16_384,
    "language": 100,
    "adapter": 128,
}
_CHOICES: dict[str, type[StrEnum]] = {
    "mode": Mode,
    "interleaving": Interleaving,
    "output": Output,
    "priority": Priority,
    "encoding": Encoding,
}
_RANGES = {
    "seed": (0, MAX_SEED),
    "min_tokens": (0, MAX_SEGMENT_TOKENS),
    "max_tokens": (1, MAX_SEGMENT_TOKENS),
    "top_k": (0, 2**31 - 1),
    "sample_rate": (8000, 48000),
}
_AMOUNTS: dict[str, tuple[float, float, str]] = {
    "temperature": (0, 100, ""),
    "volume": (0, MAX_VOLUME, ""),
    "flush_after": (0, 60, " s"),
    "speed": (MIN_SPEED, MAX_SPEED, ""),
}
_TYPES: dict[str, tuple[type, ...]] = {
    "voice": (str, type(None)),
    "reference_audio": (bytes, type(None)),
    "reference_text": (str,),
    "instruction": (str,),
    "language": (str, type(None)),
    "pronunciations": (Mapping,),
    "speed": (float, Real),
    "volume": (float, Real),
    "flush_after": (float, Real, type(None)),
    "voice_tags": (bool,),
    "word_times": (bool,),
    "temperature": (float, Real),
    "top_p": (float, Real, type(None)),
    "repetition_aware": (bool,),
    "trim_silence": (bool, type(None)),
    "adapter": (str, type(None)),
}
