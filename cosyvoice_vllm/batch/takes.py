"""Speaks a row's text, and speaks single segments again: suspect ones, and those a user names."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Self, TypeVar

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.batch import suspects
from cosyvoice_vllm.batch.alignment import retimed
from cosyvoice_vllm.core.events import FinishReason, Segment, Word
from cosyvoice_vllm.core.seeds import derive_seed

if TYPE_CHECKING:
    from cosyvoice_vllm.batch.proofs import Judge

Synthesize = Callable[..., Awaitable[Speech]]  # as `AsyncClient.synthesize`
Span = tuple[int, int]  # of a row's text


@dataclass(frozen=True)
class Take:
    """One reading of one segment. Of a rejected one from an earlier run, only the seed is known."""

    seed: int
    pcm: bytes = b""
    tokens: tuple[int, ...] = ()  # empty if they were not asked for
    num_speech_tokens: int = 0
    reason: FinishReason = FinishReason.STOP
    words: tuple[Word, ...] = ()  # of the row's text, with samples from the start of `pcm`
    fault: str | None = None
    record: Mapping[str, Any] = field(default_factory=dict)  # the manifest's, of an earlier run
    proof: Mapping[str, Any] = field(default_factory=dict)  # what this run's recogniser found


@dataclass(frozen=True)
class Part:
    """One segment of a row, with every take of it."""

    text: str  # as the model read it
    text_start: int
    text_end: int
    language: str | None  # None in manifests that did not record it
    voice: str  # its name, which a <voice> tag may have set; empty for a reference clip
    opening: str  # the instruction with which the row's text begins, if it has one
    num_text_tokens: int
    silence: int  # samples before it, from the text's breaks
    takes: list[Take]
    kept: Take


Hear = Callable[[Take, Part], Awaitable[Take]]  # adds the proof
_Spanned = TypeVar("_Spanned", Part, Word)


@dataclass(frozen=True)
class Recording:
    """The speech of a row, or of a piece of its text."""

    parts: list[Part]
    silence: int  # samples after the last part
    sample_rate: int
    seed: int
    warnings: tuple[str, ...]

    def shifted(self, offset: int) -> Self:
        """Return the same speech, for a text in which it begins `offset` characters later."""
        parts = []
        for part in self.parts:
            kept = replace(part.kept, words=tuple(_shifted(w, offset) for w in part.kept.words))
            takes = [kept if take is part.kept else take for take in part.takes]
            parts.append(replace(_shifted(part, offset), takes=takes, kept=kept))
        return replace(self, parts=parts)


class Studio:
    """Makes the takes of one row, with its options. A `judge` proofreads them."""

    def __init__(
        self,
        synthesize: Synthesize,
        options: Mapping[str, Any],
        retries: int,
        judge: "Judge | None" = None,
    ) -> None:
        self._judge = judge
        self._synthesize = synthesize
        self._retries = retries
        self._is_checked = suspects.is_checked(options)
        self._options = {**options, "encoding": "pcm_s16", "priority": "batch", "streaming": False}
        if self._is_checked and options["output"] == "audio":
            self._options["output"] = "both"

    async def speak(self, text: str, **changes: Any) -> Recording:
        """Speak a text, and then each suspect segment again by itself."""
        speech = await self._synthesize(text, **self._options | changes)
        finished = speech.finished
        parts = []
        end = 0
        for segment in speech.segments:
            take = self._judged(_take(speech, [segment]), segment.text)
            part = Part(
                text=segment.text,
                text_start=segment.text_start,
                text_end=segment.text_end,
                language=segment.language,
                voice=segment.voice,
                opening=opening_of(text, speech.segments[0].text_start),
                num_text_tokens=segment.num_text_tokens,
                silence=segment.sample_start - end,
                takes=[],
                kept=take,
            )
            parts.append(await self._settled(part, take, segment.index))
            end = segment.sample_end
        silence = finished.num_samples - end
        return Recording(parts, silence, finished.sample_rate, finished.seed, finished.warnings)

    async def retake(self, recording: Recording, spans: Sequence[Span]) -> Recording:
        """Give a new reading to each segment that overlaps one of the spans, and proofread all."""
        parts = list(recording.parts)
        limits = [1 + self._retries] * len(parts)
        for index, part in enumerate(parts):
            if any(start < part.text_end and part.text_start < end for start, end in spans):
                take = await self._speak_again(part, part.takes, index)
                parts[index] = await self._settled(part, take, index)
                limits[index] += len(part.takes)
        if self._judge:
            hear = partial(self._judge.hear_take, rate=recording.sample_rate)
            heard = await asyncio.gather(*(hear(part.kept, part) for part in parts))
            for index, take in enumerate(heard):
                parts[index] = await self._mended(parts[index], take, hear, index, limits[index])
        return replace(recording, parts=parts)

    async def _mended(self, part: Part, heard: Take, hear: Hear, index: int, limit: int) -> Part:
        """Retry while words are wrong, up to `limit` takes in all, and keep the least wrong."""
        earlier = [take for take in part.takes if take is not part.kept]
        new = [heard]
        while new[-1].proof["num_wrong_words"] and len(earlier + new) < limit:
            new.append(await hear(await self._speak_again(part, earlier + new, index), part))
        best = min(new, key=lambda take: (take.proof["num_wrong_words"], bool(take.fault)))
        return replace(part, takes=earlier + new, kept=best)

    async def _settled(self, part: Part, first: Take, index: int) -> Part:
        """Add `first` to the part's takes, retry while it is suspect, and keep the best new one."""
        new = [first]
        while new[-1].fault and len(new) <= self._retries:
            new.append(await self._speak_again(part, part.takes + new, index))
        return replace(part, takes=part.takes + new, kept=_best(new, part.text))

    async def _speak_again(self, part: Part, earlier: Sequence[Take], index: int) -> Take:
        """The seed follows from the number of earlier takes, so it is new even under --seed."""
        changes: dict[str, Any] = {"seed": short_seed(earlier[0].seed, index, len(earlier))}
        changes["pronunciations"] = {}  # the segment's text is respelled already
        if part.language:
            changes["language"] = part.language
        if part.voice:
            changes |= {"voice": part.voice, "reference_audio": None, "reference_text": ""}
        speech = await self._synthesize(part.opening + part.text, **self._options | changes)
        take = _take(speech, speech.segments)
        return self._judged(replace(take, words=retimed(part.kept.words, take.words)), part.text)

    def _judged(self, take: Take, text: str) -> Take:
        if not self._is_checked:
            return take
        cap = self._options.get("max_tokens")
        return replace(take, fault=suspects.fault_of(text, take.tokens, take.reason, cap))


def concatenate(pieces: Sequence[Recording | float], has_audio: bool) -> Recording:
    """Join recordings, of which there is at least one, and pauses in seconds."""
    recordings = [piece for piece in pieces if isinstance(piece, Recording)]
    parts: list[Part] = []
    silence = 0
    for piece in pieces:
        if isinstance(piece, Recording):
            for part in piece.parts:
                parts.append(replace(part, silence=silence + part.silence))
                silence = 0
            silence += piece.silence
        elif has_audio:
            silence += round(piece * recordings[0].sample_rate)
    warnings = tuple(dict.fromkeys(chain.from_iterable(own.warnings for own in recordings)))
    return replace(recordings[0], parts=parts, silence=silence, warnings=warnings)


def opening_of(text: str, first_spoken: int) -> str:
    """Return the `instruction<|endofprompt|>` that lies before a text's first segment, if any."""
    opening = re.match(r"(?s).*?<\|endofprompt\|>", text[:first_spoken])
    return opening[0] if opening else ""


def short_seed(seed: int, *path: int) -> int:
    """Derive a seed of 32 bits, which JavaScript and spreadsheets keep exactly."""
    return derive_seed(seed, *path) % 2**32


def worst_reason(reasons: Sequence[FinishReason]) -> FinishReason:
    return max(reasons, key=lambda reason: reason != FinishReason.STOP, default=FinishReason.STOP)


def _shifted(own: _Spanned, offset: int) -> _Spanned:
    start = max(0, own.text_start + offset)
    return replace(own, text_start=start, text_end=own.text_end + offset)


def _take(speech: Speech, segments: Sequence[Segment]) -> Take:
    first, last = segments[0], segments[-1]
    # A segment without tokens has no place in `speech.tokens`.
    start = sum(earlier.num_speech_tokens > 0 for earlier in speech.segments[: first.index])
    count = sum(segment.num_speech_tokens > 0 for segment in segments)
    offset = first.sample_start
    is_last = last is speech.segments[-1]
    words = (
        replace(word, sample_start=word.sample_start - offset, sample_end=word.sample_end - offset)
        for word in speech.words
        if offset <= word.sample_start and (is_last or word.sample_start < last.sample_end)
    )
    return Take(
        seed=speech.finished.seed,
        pcm=speech.data[2 * first.sample_start : 2 * last.sample_end],
        tokens=tuple(chain.from_iterable(speech.tokens[start : start + count])),
        num_speech_tokens=sum(segment.num_speech_tokens for segment in segments),
        reason=worst_reason([segment.reason for segment in segments]),
        words=tuple(words),
    )


def _best(takes: list[Take], text: str) -> Take:
    if not takes[-1].fault:
        return takes[-1]
    expected = suspects.expected_seconds(text) * suspects.TOKENS_PER_SECOND
    return min(takes, key=lambda take: abs(take.num_speech_tokens - expected))
