"""Rollouts and scores of one prompt. They run on the event loop, and need only the LM."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from numbers import Integral

from cosyvoice_vllm.core.errors import InvalidRequestError, NothingToSpeakError
from cosyvoice_vllm.core.events import FinishReason
from cosyvoice_vllm.core.options import Interleaving, Options
from cosyvoice_vllm.core.rollout import MAX_SAMPLES, Rollout, Sample
from cosyvoice_vllm.core.seeds import derive_seed
from cosyvoice_vllm.engine.request.handles import Call
from cosyvoice_vllm.engine.request.prompts import MAX_PROMPT_TEXT_TOKENS, Cast, check_length
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.segment import checked_tokens
from cosyvoice_vllm.lm.backend import LmRequest, Policy, Trace, speech_only
from cosyvoice_vllm.lm.interleaver import Interleaver
from cosyvoice_vllm.text import OmissionWarnings, SegmentEnd

_UNSPACED = ("zh", "yue", "ja")
_MAX_CHARACTERS = 16 * MAX_PROMPT_TEXT_TOKENS  # a longer text is refused before it is normalised


class Sampling:
    """One call for rollouts or scores. The LM reads its text as one segment, however long."""

    def __init__(self, stages: Stages, options: Options, text: str, call: Call) -> None:
        if not isinstance(text, str):
            raise InvalidRequestError(f"Text must be str, not {type(text).__name__}.")
        if len(text) > _MAX_CHARACTERS:
            raise InvalidRequestError(f"The text is longer than {_MAX_CHARACTERS:,} characters.")
        if options.interleaving == Interleaving.INTERLEAVE:
            raise InvalidRequestError("Rollouts and scores read the text whole, not interleaved.")
        self._stages = stages
        self._options = options
        self._text = text
        self._vocabulary = stages.config.lm.vocabulary
        self._call = call
        call.num_characters = len(text)
        self._seed = secrets.randbits(32) if options.seed is None else options.seed

    async def rollout(self, n: int) -> Rollout:
        """Draw `n` samples of speech tokens, with their log-probabilities."""
        if not isinstance(n, Integral) or not 1 <= n <= MAX_SAMPLES:
            raise InvalidRequestError(f"n must be from 1 to {MAX_SAMPLES}, not {n!r}.")
        return await self._run([()] * n)

    async def score(self, sequences: Sequence[Sequence[int]]) -> Rollout:
        """Give the log-probabilities of the caller's own sequences of speech tokens."""
        return await self._run(self._with_end_tokens(sequences))

    async def distributions(self, tokens: Sequence[int]) -> list[list[float]]:
        """The log-probabilities of all outputs, before each token and after the last."""
        (forced,) = self._with_end_tokens([tokens])
        async with self._layout() as (layout, _):
            request = layout.whole_request(self._seed, forced)
            return (await self._stages.backend.trace(request, with_rows=True)).rows

    def _with_end_tokens(self, sequences: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
        if not 1 <= len(sequences) <= MAX_SAMPLES:
            raise InvalidRequestError(
                f"From 1 to {MAX_SAMPLES} sequences can be scored at once, not {len(sequences)}."
            )
        num_speech = self._vocabulary.num_speech
        eos = self._vocabulary.eos
        return [(*checked_tokens(tokens, num_speech, least=0), eos) for tokens in sequences]

    @asynccontextmanager
    async def _layout(self) -> AsyncIterator[tuple[Interleaver, Policy]]:
        """Lay out the prompt and the text, and hold the weights meanwhile."""
        stages = self._stages
        options = self._options
        cast = Cast(stages.prompts, options, self._call.caller)
        reading = stages.text_threads.submit_behind(self._read_text)
        ids, text, opening = await asyncio.wrap_future(reading)
        prompt = (await cast.role(None, opening)).prompt_for(text)
        async with stages.versions.hold(options) as policy:
            mode = Interleaving.SENTENCE
            layout = Interleaver(
                stages.config.lm, prompt, mode, options.min_tokens, options.max_tokens, policy
            )
            layout.add_text(ids, is_last=True)
            yield layout, policy

    def _read_text(self) -> tuple[list[int], str, str]:
        """The ids of the normalised text, that text, and the instruction that it opened with."""
        stream = self._stages.text_stream(self._options, OmissionWarnings())
        events = (*stream.push(self._text), *stream.flush())
        segments = [event for event in events if isinstance(event, SegmentEnd)]
        if any(segment.voice for segment in segments):
            raise InvalidRequestError("Rollouts and scores have one voice: use the option voice.")
        text = "".join(s.text + ("" if s.language in _UNSPACED else " ") for s in segments)
        ids = self._stages.tokenizer.encode(text.rstrip())
        check_length(ids, "text")
        if not ids:
            raise NothingToSpeakError
        return ids, text, stream.opening

    async def _run(self, outputs: Sequence[tuple[int, ...]]) -> Rollout:
        """Run a request for each of `outputs`. An empty one is drawn, and any other is forced."""
        try:
            async with self._layout() as (layout, policy), asyncio.TaskGroup() as group:
                requests = [
                    layout.whole_request(derive_seed(self._seed, index), forced)
                    for index, forced in enumerate(outputs)
                ]
                tasks = [group.create_task(self._trace(request)) for request in requests]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        ids = requests[0].prompt
        task_at = ids.index(self._vocabulary.task)
        return Rollout(
            samples=tuple(self._sample(task.result()) for task in tasks),
            text_ids=tuple(token - self._vocabulary.text_offset for token in ids[1:task_at]),
            prompt_tokens=ids[task_at + 1 :],
            seed=self._seed,
            weights_version=policy.weights_version,
            request_id=self._call.id,
        )

    async def _trace(self, request: LmRequest) -> Trace:
        delivered: list[int] = []
        async with self._stages.spare_lm:
            with self._stages.lm_watch.request(len(request.prompt) + request.max_tokens, delivered):
                trace = await self._stages.backend.trace(request)
                delivered += trace.outputs
        return trace

    def _sample(self, trace: Trace) -> Sample:
        tokens = speech_only(trace.outputs, self._vocabulary)
        has_ended = len(tokens) < len(trace.outputs)
        return Sample(
            tokens=tuple(tokens),
            logprobs=tuple(trace.logprobs[: len(tokens)]),
            end_logprob=trace.logprobs[-1] if has_ended else None,
            reason=FinishReason.STOP if has_ended else FinishReason.LENGTH,
            num_cached_tokens=trace.num_cached_tokens,
        )
