"""Speaks one row, and then each suspect segment again by itself."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.batch import suspects
from cosyvoice_vllm.batch.alignment import retimed
from cosyvoice_vllm.core.events import Finished, FinishReason, Segment, Word
from cosyvoice_vllm.core.seeds import derive_seed

Synthesize = Callable[..., Awaitable[Speech]]  # as `AsyncClient.synthesize`


@dataclass(frozen=True)
class Take:
    """One reading of one segment."""

    seed: int
    pcm: bytes
    tokens: tuple[int, ...]  # empty if they were not asked for
    num_speech_tokens: int
    reason: FinishReason
    words: tuple[Word, ...]  # of the row's text, with samples from the start of `pcm`
    fault: str | None = None


@dataclass(frozen=True)
class Part:
    segment: Segment
    takes: list[Take]
    kept: Take


def short_seed(seed: int, *path: int) -> int:
    """32 bits, which JavaScript and spreadsheets keep exactly."""
    return derive_seed(seed, *path) % 2**32


async def speak_row(
    synthesize: Synthesize, text: str, options: Mapping[str, Any], retries: int
) -> tuple[list[Part], Finished]:
    is_checked = suspects.is_checked(options)
    options = {**options, "encoding": "pcm_s16", "priority": "batch", "streaming": False}
    if is_checked and options["output"] == "audio":
        options["output"] = "both"
    speech = await synthesize(text, **options)

    def judged(take: Take, segment: Segment) -> Take:
        if not is_checked:
            return take
        cap = options.get("max_tokens")
        return replace(take, fault=suspects.fault_of(segment.text, take.tokens, take.reason, cap))

    parts = []
    for segment in speech.segments:
        takes = [judged(_take(speech, [segment]), segment)]
        while takes[-1].fault and len(takes) <= retries:
            seed = short_seed(speech.finished.seed, segment.index, len(takes))
            # The segment's text is respelled already.
            changes = {"seed": seed, "language": segment.language, "pronunciations": {}}
            again = await synthesize(segment.text, **options | changes)
            take = _take(again, again.segments)
            take = replace(take, words=retimed(takes[0].words, take.words))
            takes.append(judged(take, segment))
        parts.append(Part(segment, takes, _best(takes, segment)))
    return parts, speech.finished


def worst_reason(reasons: Sequence[FinishReason]) -> FinishReason:
    return max(reasons, key=lambda reason: reason != FinishReason.STOP, default=FinishReason.STOP)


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


def _best(takes: list[Take], segment: Segment) -> Take:
    if not takes[-1].fault:
        return takes[-1]
    expected = suspects.expected_seconds(segment.text) * suspects.TOKENS_PER_SECOND
    return min(takes, key=lambda take: abs(take.num_speech_tokens - expected))
