"""Speaks a row's text, and speaks single segments again: faulty ones, and those a user names."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.batch import suspects
from cosyvoice_vllm.batch.alignment import retimed
from cosyvoice_vllm.batch.jobs import Job, short_seed
from cosyvoice_vllm.core.errors import NothingToSpeakError, OverloadedError
from cosyvoice_vllm.core.events import FinishReason, Segment, Word

if TYPE_CHECKING:
    from cosyvoice_vllm.batch.proofs import Judge

Span = tuple[int, int]  # of a row's text
_Reply = TypeVar("_Reply")

_BUSY_SECONDS = 1.0  # between attempts while the server is full
_BUSY_ATTEMPTS = 600


class Speaker(Protocol):
    """What a run needs of `AsyncClient`, or of an engine in its place."""

    async def synthesize(self, text: str, **options: Any) -> Speech: ...

    async def fingerprint(self, text: str, **options: Any) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Take:
    """One reading of one segment. The manifest records the fields that come before `pcm`."""

    text: str  # as the model read it
    text_start: int
    text_end: int
    language: str | None = None  # None in manifests that did not record it
    voice: str = ""  # its name, which a <voice> tag may have set; empty for a reference clip
    num_text_tokens: int
    num_speech_tokens: int
    reason: str
    seed: int
    fault: str | None = None
    rejected: Sequence[dict[str, Any]] = ()  # the seed and fault of each other reading
    proof: dict[str, Any] | None = None  # what a recogniser found
    pcm: bytes
    tokens: Sequence[int]  # empty if they were not asked for
    words: Sequence[Word]  # of the row's text, with samples from the start of `pcm`
    silence: int = 0  # samples before it, from the text's breaks
    is_new: bool = True  # whether this run has spoken it


@dataclass(frozen=True)
class Recording:
    """The speech of a row, or of a piece of its text."""

    takes: list[Take]  # one for each segment
    silence: int  # samples after the last
    sample_rate: int
    seed: int
    warnings: Sequence[str]

    def shifted(self, offset: int) -> Self:
        """Return the same speech, for a text in which it begins `offset` characters later."""

        def span(own: Take | Word) -> dict[str, Any]:
            return {
                "text_start": max(0, own.text_start + offset),
                "text_end": own.text_end + offset,
            }

        takes = [
            replace(take, **span(take), words=[replace(word, **span(word)) for word in take.words])
            for take in self.takes
        ]
        return replace(self, takes=takes)


class Studio:
    """Asks the engine for the speech of one job, which a `judge` may proofread."""

    def __init__(self, speaker: Speaker, job: Job, judge: "Judge | None") -> None:
        self.job = job
        self.judge = judge
        self._speaker = speaker
        self._fingerprints: dict[str, str | None] = {"": None}
        # A model that is forbidden to stop pads its speech, and would do so with any seed.
        self._is_checked = not job.options.get("min_tokens")
        self._options = dict(job.options, encoding="pcm_s16", priority="batch", streaming=False)
        if self._is_checked and job.options["output"] == "audio":
            self._options["output"] = "both"

    async def fingerprint(self, text: str) -> str | None:
        """Return the engine's digest of how it would read a text, or None if it would be silent."""
        if text not in self._fingerprints:
            try:
                digest = await _patiently(self._speaker.fingerprint, text, self.job.options)
            except NothingToSpeakError:
                digest = None
            self._fingerprints[text] = digest
        return self._fingerprints[text]

    async def reading(self, text: str) -> str | None:
        """Return a digest of all that decides how the job would read a text."""
        return self.job.reading(await self.fingerprint(text))

    async def speak(self, text: str, **changes: Any) -> Recording:
        """Speak a text once, with these changes to the job's options."""
        speech = await _patiently(self._speaker.synthesize, text, self._options | changes)
        finished = speech.finished
        takes = []
        end = 0
        for segment in speech.segments:
            take = self._checked(_cut_out(speech, [segment]))
            takes.append(replace(take, silence=segment.sample_start - end))
            end = segment.sample_end
        silence = finished.num_samples - end
        return Recording(takes, silence, finished.sample_rate, finished.seed, finished.warnings)

    async def mend(self, recording: Recording, retakes: Sequence[Span]) -> Recording:
        """Speak again each segment that overlaps one of the `retakes`, and each faulty one."""
        takes = list(recording.takes)
        rate = recording.sample_rate
        opening = _opening_of(self.job.row.text, takes)
        for index, take in enumerate(takes):
            if any(start < take.text_end and take.text_start < end for start, end in retakes):
                takes[index] = await self._speak_again(take, [take], opening, index)
        heard = await asyncio.gather(*(self._heard(take, rate) for take in takes))
        for index, take in enumerate(heard):
            # A retake has retries of its own. Otherwise those of earlier runs count.
            num_retries = self.job.recipe.retries - (0 if take.is_new else len(take.rejected))
            tried = [take]
            while self._is_faulty(tried[-1]) and len(tried) <= num_retries:
                again = await self._speak_again(take, tried, opening, index)
                tried.append(await self._heard(again, rate))
            best = min(tried, key=self._badness)
            others = [other for other in tried if other is not best]
            takes[index] = replace(best, rejected=_rejections(take, others))
        return replace(recording, takes=takes)

    async def _speak_again(self, take: Take, tried: list[Take], opening: str, index: int) -> Take:
        """Speak a segment alone. Its seed follows from its earlier takes, so it is always new."""
        rejected = _rejections(take, tried)
        options = self._options | {"seed": short_seed(rejected[0]["seed"], index, len(rejected))}
        options["pronunciations"] = {}  # the segment's text is respelled already
        if take.language:
            options["language"] = take.language
        if take.voice:
            options |= {"voice": take.voice, "reference_audio": None, "reference_text": ""}
        speech = await _patiently(self._speaker.synthesize, opening + take.text, options)
        new = _cut_out(speech, speech.segments)
        kept = {name: getattr(take, name) for name in ("text", "text_start", "text_end", "silence")}
        words = retimed(take.words, new.words)
        return self._checked(replace(new, **kept, rejected=rejected, words=words))

    def _checked(self, take: Take) -> Take:
        if not self._is_checked:
            return take
        reason = FinishReason(take.reason)
        cap = self.job.options.get("max_tokens")
        return replace(take, fault=suspects.fault_of(take.text, take.tokens, reason, cap))

    async def _heard(self, take: Take, rate: int) -> Take:
        return await self.judge.hear_take(take, rate) if self.judge else take

    def _num_wrong_words(self, take: Take) -> int:
        return take.proof["num_wrong_words"] if self.judge and take.proof else 0

    def _is_faulty(self, take: Take) -> bool:
        return bool(self._num_wrong_words(take) or (take.is_new and take.fault))

    def _badness(self, take: Take) -> tuple[int, bool, float]:
        """Wrong words count first, then other faults, then the distance from a usual length."""
        expected = suspects.expected_seconds(take.text) * suspects.TOKENS_PER_SECOND
        return self._num_wrong_words(take), bool(take.fault), abs(take.num_speech_tokens - expected)


def delayed(word: Word, num_samples: int) -> Word:
    """Return the word as it is timed in audio that begins this much earlier."""
    start = word.sample_start + num_samples
    return replace(word, sample_start=start, sample_end=word.sample_end + num_samples)


def worst_reason(reasons: Sequence[str]) -> str:
    return max(reasons, key=lambda reason: reason != FinishReason.STOP, default=FinishReason.STOP)


def _cut_out(speech: Speech, segments: Sequence[Segment]) -> Take:
    """Return one take of these adjacent segments."""
    first = segments[0]
    last = segments[-1]
    # A segment without tokens has no place in `speech.tokens`.
    start = sum(earlier.num_speech_tokens > 0 for earlier in speech.segments[: first.index])
    count = sum(segment.num_speech_tokens > 0 for segment in segments)
    is_last = last is speech.segments[-1]
    words = [word for word in speech.words if is_last or word.sample_start < last.sample_end]
    offset = first.sample_start
    return Take(
        text=first.text,
        text_start=first.text_start,
        text_end=last.text_end,
        language=first.language,
        voice=first.voice,
        num_text_tokens=sum(segment.num_text_tokens for segment in segments),
        num_speech_tokens=sum(segment.num_speech_tokens for segment in segments),
        reason=worst_reason([segment.reason for segment in segments]),
        seed=speech.finished.seed,
        pcm=speech.data[2 * offset : 2 * last.sample_end],
        tokens=tuple(chain.from_iterable(speech.tokens[start : start + count])),
        words=[delayed(word, -offset) for word in words if word.sample_start >= offset],
    )


def _rejections(first: Take, takes: Sequence[Take]) -> list[dict[str, Any]]:
    """Return the readings that were rejected before `first`, and then these."""
    return [*first.rejected, *({"seed": take.seed, "fault": take.fault} for take in takes)]


def _opening_of(text: str, takes: Sequence[Take]) -> str:
    """Return the `instruction<|endofprompt|>` that lies before a text's first segment, if any."""
    opening = re.match(r"(?s).*?<\|endofprompt\|>", text[: takes[0].text_start] if takes else "")
    return opening[0] if opening else ""


async def _patiently(
    call: Callable[..., Awaitable[_Reply]], text: str, options: dict[str, Any]
) -> _Reply:
    """Make a call, and repeat it while the server is full."""
    for _ in range(_BUSY_ATTEMPTS - 1):
        with suppress(OverloadedError):
            return await call(text, **options)
        await asyncio.sleep(_BUSY_SECONDS)
    return await call(text, **options)
