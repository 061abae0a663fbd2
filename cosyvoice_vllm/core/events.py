"""The one stream of events that an utterance yields, in process and over every transport."""

from dataclasses import dataclass, field
from enum import StrEnum

from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import CosyVoiceError


class FinishReason(StrEnum):
    """Why the model stopped making a segment's speech."""

    STOP = "stop"  # the model ended by itself
    LENGTH = "length"  # a segment reached its maximum length, so words may be missing
    LOOP = "loop"  # a segment was stopped because the model repeated itself; words may be missing
    OTHER = "other"  # a reason that a newer server knows and this client does not


@dataclass(frozen=True, kw_only=True)
class AudioChunk:
    """The next bytes of one continuous audio stream."""

    data: bytes = field(repr=False)
    encoding: Encoding
    sample_rate: int
    sample_end: int  # how many samples of speech this chunk and all before it decode to


@dataclass(frozen=True, kw_only=True)
class SpeechTokens:
    """The next speech tokens of the segment with the index `segment`."""

    tokens: tuple[int, ...]
    segment: int


@dataclass(frozen=True, kw_only=True)
class Word:
    """A word of the caller's own text, or a character in Chinese and Japanese, and its time."""

    text: str
    text_start: int  # in code points of the input. Both spans are half-open
    text_end: int
    sample_start: int  # at the reply's sample rate
    sample_end: int
    is_estimate: bool = False  # from its share of the letters, since the model gave no alignment


@dataclass(frozen=True, kw_only=True)
class WordTimes:
    """The next words. They come before a listener has played them, and before their `Segment`."""

    words: tuple[Word, ...]


@dataclass(frozen=True, kw_only=True)
class Segment:
    """A finished segment, which follows its last audio. Spans are half-open."""

    index: int
    text: str  # as the model read it
    language: str
    text_start: int  # in code points of the input
    text_end: int
    sample_start: int  # at the reply's sample rate
    sample_end: int
    num_text_tokens: int
    num_speech_tokens: int
    reason: FinishReason
    interleaved: bool
    voice: str = ""  # the name of the voice that spoke it; empty for a reference clip


@dataclass(frozen=True, kw_only=True)
class Timings:
    """Seconds that the server spent on the way to the first audio, stage by stage."""

    text: float = 0.0  # the voice, the first words and admission
    first_token: float = 0.0
    tokens: float = 0.0  # the rest of the first block's tokens
    queue: float = 0.0  # waiting for a place in a batch
    flow: float = 0.0
    vocoder: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Finished:
    """The summary of an utterance. It is the last event, unless an error is raised instead."""

    reason: FinishReason
    num_text_tokens: int
    num_speech_tokens: int
    num_samples: int
    sample_rate: int
    encoding: Encoding
    seed: int
    warnings: tuple[str, ...] = ()
    timings: Timings = Timings()
    request_id: str = ""  # as in the server's log


@dataclass(frozen=True, kw_only=True)
class PartialSegment:
    """A segment that was cut short. Its text is all that was known of it, spoken or not."""

    index: int
    text: str
    text_start: int
    text_end: int
    sample_start: int


@dataclass(frozen=True, kw_only=True)
class Cancelled:
    """Acknowledges a cancel in a conversation. Nothing of the utterance follows it."""

    num_samples: int  # that were sent
    partial: PartialSegment | None = None  # some of its audio was sent, but not its `Segment`


@dataclass(frozen=True, kw_only=True)
class Failed:
    """Ends one utterance of a conversation. The others go on."""

    error: CosyVoiceError


Event = AudioChunk | SpeechTokens | WordTimes | Segment | Finished
LastEvent = Finished | Cancelled | Failed
ConversationEvent = Event | Cancelled | Failed
