"""The one record of a segment, from its first text until its `Segment` event."""

import asyncio
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral

from cosyvoice_vllm.acoustic.stream import VocoderStream
from cosyvoice_vllm.acoustic.stretch import Stretcher
from cosyvoice_vllm.audio.pcm import Samples
from cosyvoice_vllm.audio.silence import LeadTrimmer
from cosyvoice_vllm.core.errors import EngineError, InvalidRequestError
from cosyvoice_vllm.core.events import FinishReason
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS, Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.words.clock import WordClock
from cosyvoice_vllm.lm.interleaver import Interleaver
from cosyvoice_vllm.scheduler.jobs import Job, Listener
from cosyvoice_vllm.text import SegmentEnd


@dataclass(frozen=True)
class Chunk:
    """The audio that one batch gave for one segment. Times are by `time.monotonic`."""

    samples: Samples
    is_last: bool
    started_at: float  # when its batch began
    flow_seconds: float
    ready_at: float | None = None  # when the segment had the tokens for its first chunk
    num_dropped: int = 0  # samples of silence that were trimmed before it


@dataclass(eq=False, repr=False)
class OpenSegment:
    """A segment's text, speech tokens and audio. It holds data, and calls no stage.

    `Generation` fills in the text and the tokens, `Renderer` the audio, and `EventWriter` reads.
    """

    listener: Listener
    voice: Voice  # as the flow is to see it
    options: Options
    index: int = 0
    is_after_pause: bool = False
    is_before_pause: bool = False  # then the pause takes the place of its last silence

    voice_name: str = ""
    layout: Interleaver | None = None  # None if the caller gave the speech tokens
    text: SegmentEnd | None = None  # once all of it has come
    clock: WordClock | None = None  # if word times are wanted

    tokens: list[int] = field(default_factory=list)  # all that the LM has made
    heard: list[int] = field(default_factory=list)  # their indices, less those of long silences
    num_used: int = 0  # of the heard tokens: the flow or the caller has them, so they must stay
    reason: FinishReason | None = None  # why the LM stopped

    job: Job = field(init=False)  # what the scheduler knows of it
    stretcher: Stretcher = field(init=False)
    vocoder: VocoderStream = field(init=False)
    trimmer: LeadTrimmer | None = None  # until its first audio has left
    num_frames: int = field(init=False)  # of mel that are dealt with, the prompt's included
    chunks: asyncio.Queue[Chunk | EngineError | None] = field(default_factory=asyncio.Queue)
    is_admitted: asyncio.Event = field(default_factory=asyncio.Event)
    has_audio: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        voice = self.voice
        is_streaming = self.options.streaming
        speed = self.options.speed
        self.job = Job(self.listener, voice.key, len(voice.tokens), is_streaming, speed)
        self.stretcher = Stretcher(speed, is_whole=not is_streaming)
        self.num_frames = len(voice.mel)

    def heard_tokens(self) -> list[int]:
        """The tokens that the flow turns into sound."""
        return [self.tokens[index] for index in self.heard]

    def set_tokens(self, tokens: Sequence[int]) -> None:
        """Take all of its tokens at once, to be heard just as they are."""
        self.tokens = list(tokens)
        self.heard = list(range(len(tokens)))

    def rewind(self, count: int) -> None:
        """Keep only the first `count` tokens, for the LM to go on from there."""
        del self.tokens[count:]
        del self.heard[bisect_left(self.heard, count) :]
        self.reason = None
        self.job.token_pace.start = None
        if self.clock:
            self.clock.rewind(len(self.heard))

    async def next_chunk(self) -> Chunk | None:
        """Wait for the next piece of its audio. None follows the last."""
        chunk = await self.chunks.get()
        if isinstance(chunk, EngineError):
            raise chunk
        self.has_audio.set()
        return chunk


def checked_tokens(tokens: Sequence[int], num_speech: int, least: int = 1) -> list[int]:
    """The speech tokens that a caller gives for one segment, if their number and ids are valid."""
    if not least <= len(tokens) <= MAX_SEGMENT_TOKENS:
        raise InvalidRequestError(
            f"A segment must have {least} to {MAX_SEGMENT_TOKENS} tokens, not {len(tokens)}."
        )
    if set(map(type, tokens)) == {int} and min(tokens) >= 0 and max(tokens) < num_speech:
        return list(tokens)  # without a loop in Python, since callers share this thread
    for token in tokens:
        if not isinstance(token, int | Integral) or not 0 <= token < num_speech:
            raise InvalidRequestError(
                f"Speech tokens are from 0 to {num_speech - 1}, but one is {token!r}."
            )
    return [int(token) for token in tokens]
