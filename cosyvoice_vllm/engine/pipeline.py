"""One utterance on the engine's loop: it makes a segment's tokens while the last one is heard."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    aclosing,
    contextmanager,
    suppress,
)
from dataclasses import dataclass, replace
from functools import partial

from cosyvoice_vllm.audio.silence import LeadTrimmer
from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import ConfigurationError, InvalidRequestError
from cosyvoice_vllm.core.events import Finished, FinishReason
from cosyvoice_vllm.core.options import Interleaving, Options, Output, Priority
from cosyvoice_vllm.core.seeds import derive_seed
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.prompts import Prompts, flow_voice, resolve_mode
from cosyvoice_vllm.engine.renderer import Renderer, Track
from cosyvoice_vllm.engine.reply import Outcome, Reply
from cosyvoice_vllm.engine.stalls import LmWatch
from cosyvoice_vllm.engine.text_input import SegmentReader
from cosyvoice_vllm.engine.utterance import Utterance
from cosyvoice_vllm.lm.backend import Backend, LmRequest
from cosyvoice_vllm.lm.interleaver import Interleaver
from cosyvoice_vllm.lm.loops import LoopGuard
from cosyvoice_vllm.lm.versions import Policy, Versions
from cosyvoice_vllm.text import TextStream, Tokenizer


@dataclass(frozen=True)
class Stages:
    """What all utterances share."""

    config: ModelConfig
    tokenizer: Tokenizer
    pronunciations: Mapping[str, str]
    trims_silence: bool  # for requests that do not say
    text_threads: Executor
    prompts: Prompts
    backend: Backend
    versions: Versions
    loaded_renderer: Renderer | None
    lm_watch: LmWatch
    spare_lm: AbstractAsyncContextManager[None]  # a place in the LM that no listener needs
    shares_device: bool  # the LM's process and this one take turns on a GPU

    @property
    def renderer(self) -> Renderer:
        if self.loaded_renderer is None:
            raise ConfigurationError(
                "With --tokens-only there is no audio: ask for the output tokens, or a rollout."
            )
        return self.loaded_renderer

    def text_stream(self, options: Options) -> TextStream:
        return TextStream(
            language=options.language,
            normalize=options.normalize,
            pronunciations={**self.pronunciations, **options.pronunciations},
        )


class Pipeline:
    def __init__(self, stages: Stages, options: Options, utterance: Utterance) -> None:
        self._stages, self._options, self._utterance = stages, options, utterance
        self._reply = Reply(options, stages.config, utterance.mailbox)
        self._playback = utterance.playback
        self._playback.is_live = options.priority == Priority.LIVE
        self._seed = secrets.randbits(32) if options.seed is None else options.seed
        self._segments: asyncio.Queue[tuple[Track | None, asyncio.Future[Outcome]] | None]
        self._segments = asyncio.Queue()
        self._tracks: set[Track] = set()
        self._num_started = self._num_sent = 0
        self._guard = LoopGuard(options.min_tokens)  # of the segment that the LM is making

    async def speak(self) -> Finished:
        async def produce(voice: Voice) -> None:
            async with AsyncExitStack() as held:
                await self._speak(voice, held)

        return await self._run(produce)

    async def decode(self, segments: Sequence[Sequence[int]]) -> Finished:
        async def produce(voice: Voice) -> None:
            voice = flow_voice(resolve_mode(self._options, voice), voice)
            for tokens in segments:
                track, outcome = await self._start_segment(voice)
                self._pass_on(tokens, track)
                self._end_segment(track, outcome, Outcome(len(tokens)))

        return await self._run(produce)

    async def convert(self, recording: bytes) -> Finished:
        with self._preparing():
            tokens = await self._stages.prompts.speech_tokens(recording)
        return await self.decode([tokens])

    @contextmanager
    def _preparing(self) -> Iterator[None]:
        """Reading a clip takes time, so a refusal comes first, and it counts as waiting."""
        if not self._playback.is_live or self._options.output == Output.TOKENS:
            yield
            return
        scheduler = self._stages.renderer.scheduler
        scheduler.admission.check(self._playback, scheduler.load)
        scheduler.admission.preparing.add(self._playback)
        try:
            yield
        finally:
            scheduler.admission.preparing.discard(self._playback)

    async def _run(self, produce: Callable[[Voice], Awaitable[None]]) -> Finished:
        with self._preparing():
            voice = await self._stages.prompts.voice(self._options)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._send_segments())
                await produce(voice)
                self._segments.put_nowait(None)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            for track in self._tracks:
                self._stages.renderer.close(track)
            if self._options.output != Output.TOKENS:
                self._stages.renderer.leave(self._playback)
        return await self._reply.finish(self._seed, voice.warnings)

    async def _send_segments(self) -> None:
        while segment := await self._segments.get():
            await self._reply.send_segment(self._num_sent, *segment)
            if segment[0] is not None:
                self._tracks.remove(segment[0])
            self._num_sent += 1
            self._utterance.has_room.set()

    async def _start_segment(self, voice: Voice) -> tuple[Track | None, asyncio.Future[Outcome]]:
        """Waits while the reader is behind, or while two segments are under way."""
        while self._utterance.mailbox.is_full or self._num_started - self._num_sent > 1:
            self._utterance.has_room.clear()
            await self._utterance.has_room.wait()
        options, track = self._options, None
        if options.output != Output.TOKENS:
            track = self._stages.renderer.open(
                self._playback, voice, options.streaming, options.speed, self._trimmer()
            )
            self._tracks.add(track)
            await track.admitted.wait()
        outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._segments.put_nowait((track, outcome))
        self._num_started += 1
        return track, outcome

    def _trimmer(self) -> LeadTrimmer | None:
        wish = self._options.trim_silence
        if self._num_started or not (self._stages.trims_silence if wish is None else wish):
            return None
        return LeadTrimmer(
            self._stages.config.vocoder.sample_rate, Encoding(self._options.encoding)
        )

    def _pass_on(self, tokens: Sequence[int], track: Track | None) -> None:
        self._reply.send_tokens(tokens, self._num_started - 1)
        if track is not None:
            self._stages.renderer.feed(track, tokens)

    def _end_segment(
        self, track: Track | None, future: asyncio.Future[Outcome], outcome: Outcome
    ) -> None:
        if not future.cancelled():
            future.set_result(outcome)
        if track is not None:
            self._stages.renderer.complete(track)

    async def _speak(self, voice: Voice, held: AsyncExitStack) -> None:
        stages, options = self._stages, self._options
        mode = resolve_mode(options, voice)
        prompt = await stages.prompts.lm_prompt(mode, voice, options)
        voice = flow_voice(mode, voice)
        reader = SegmentReader(
            self._utterance.input, await self._text_stream(), stages.tokenizer, stages.text_threads
        )
        policy: Policy | None = None
        while await reader.has_segment():
            policy = policy or await held.enter_async_context(stages.versions.hold(options))
            seed = derive_seed(self._seed, self._num_started)
            track, outcome = await self._start_segment(voice)
            interleaver = Interleaver(
                stages.config.lm,
                prompt,
                Interleaving(options.interleaving),
                seed,
                options.min_tokens,
                options.max_tokens,
            )
            result = await self._speak_segment(reader, interleaver, policy, track)
            self._end_segment(track, outcome, result)
        if not self._num_started:
            raise InvalidRequestError("The text holds nothing to speak.")

    async def _text_stream(self) -> TextStream:
        make = partial(self._stages.text_stream, self._options)
        if not (self._stages.pronunciations or self._options.pronunciations):
            return make()
        return await asyncio.get_running_loop().run_in_executor(self._stages.text_threads, make)

    async def _speak_segment(
        self, reader: SegmentReader, interleaver: Interleaver, policy: Policy, track: Track | None
    ) -> Outcome:
        text, self._guard = None, LoopGuard(self._options.min_tokens)
        while True:
            if text is None:
                ids, text = await reader.take()
                interleaver.add_text(ids)
                if text is not None:
                    interleaver.end_text()
                if track is not None:
                    self._stages.renderer.note_text(track, interleaver.speech_worth)
            if request := interleaver.next_request():
                interleaver.record(await self._generate(policy.apply(request), track))
                if self._guard.has_looped:
                    interleaver.reason = FinishReason.LOOP
            elif text is None:
                await self._wait_for_text(reader, track)
            else:
                assert interleaver.reason is not None
                return Outcome(
                    len(interleaver.generated),
                    text,
                    interleaver.num_text_tokens,
                    interleaver.reason,
                    interleaver.is_interleaved,
                )

    async def _wait_for_text(self, reader: SegmentReader, track: Track | None) -> None:
        if track is not None:
            self._stages.renderer.set_waiting_for_text(track, True)
        await reader.has_segment()
        if track is not None:
            self._stages.renderer.set_waiting_for_text(track, False)

    async def _generate(self, request: LmRequest, track: Track | None) -> list[int]:
        self._reply.first_request_at = self._reply.first_request_at or time.monotonic()
        if track is None or not self._playback.is_live:
            async with self._stages.spare_lm:
                return await self._generate_all(request, track)
        renderer = self._stages.renderer
        pace = renderer.scheduler.token_seconds() if self._stages.shares_device else 0.0
        request = replace(
            request, is_live=True, num_awaited=renderer.awaits(track), least_token_seconds=pace
        )
        count = self._tokens_before_pause(track)
        if not 0 < count < request.max_tokens:
            return await self._generate_all(request, track)
        tokens = await self._generate_all(replace(request, max_tokens=count), track)
        if len(tokens) < count or self._guard.has_looped:
            return tokens
        # Bounded: streams that arrive meanwhile can make the first chunk need more tokens.
        with suppress(TimeoutError):
            async with asyncio.timeout(self._stages.renderer.scheduler.pacing.batch):
                await track.has_audio.wait()
        return tokens + await self._generate_all(request.after(tokens), track)

    def _tokens_before_pause(self, track: Track) -> int:
        """A lone stream's first chunk comes sooner if the LM leaves it the GPU meanwhile."""
        if not self._stages.shares_device:
            return 0
        scheduler = self._stages.renderer.scheduler
        if scheduler.num_jobs > 1 or not track.job.is_starting:
            return 0
        return scheduler.tokens_wanted(track.job) - track.job.num_tokens

    async def _generate_all(self, request: LmRequest, track: Track | None) -> list[int]:
        guard, tokens = self._guard, self._guard.tokens
        start = len(tokens)
        with self._stages.lm_watch.request(len(request.prompt), tokens):
            async with aclosing(self._stages.backend.generate(request)) as pieces:
                async for piece in pieces:
                    tokens += piece
                    if len(tokens) < guard.next_check:
                        self._pass_on(piece, track)
                        continue
                    self._pass_on(guard.check(piece), track)
                    if guard.has_looped:
                        break
        return tokens[start:]
