"""One utterance on the engine's loop: read text, lay it out, generate, render, send."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, nullcontext
from dataclasses import replace

from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.events import Finished, FinishReason
from cosyvoice_vllm.core.loops import LoopGuard
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.core.seeds import derive_seed
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.request.event_writer import EventWriter
from cosyvoice_vllm.engine.request.prompts import flow_voice, resolve_mode
from cosyvoice_vllm.engine.request.segment import OpenSegment
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.request.text_input import SegmentReader
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.lm.interleaver import Interleaver, LmPrompt
from cosyvoice_vllm.lm.versions import Policy

_MAX_OPEN_SEGMENTS = 2  # one is heard while the next one's tokens are made


class Pipeline:
    """Its three kinds of work differ in where the speech tokens come from."""

    def __init__(self, stages: Stages, utterance: Utterance) -> None:
        self._stages, self._utterance, self._options = stages, utterance, utterance.options
        self._renderer = stages.renderer_for(self._options)
        self._events = EventWriter(utterance, stages.config)
        self._seed = secrets.randbits(32) if self._options.seed is None else self._options.seed
        self._unsent: asyncio.Queue[OpenSegment | None] = asyncio.Queue()
        self._num_begun = self._num_sent = 0

    async def speak(self) -> Finished:
        """Tokens go to the renderer as they come, and a second task sends on what it makes."""
        voice = await self._voice()
        mode = resolve_mode(self._options, voice)
        prompt = await self._stages.prompts.lm_prompt(mode, voice, self._options)
        reader = await self._stages.segment_reader(self._utterance.input, self._options)
        policy: Policy | None = None
        async with self._sending(), AsyncExitStack() as held:
            while await reader.has_segment():
                policy = policy or await self._hold_weights(held)
                segment = await self._begin_segment(flow_voice(mode, voice))
                layout, guard = self._layout(prompt, segment), LoopGuard(self._options.min_tokens)
                while request := await self._next_request(reader, layout, segment):
                    layout.record(await self._generate(policy.apply(request), segment, guard))
                    layout.reason = FinishReason.LOOP if guard.has_looped else layout.reason
                self._end_segment(segment)
            if not (self._num_begun or self._utterance.may_be_silent):
                raise NothingToSpeakError
        return await self._events.finish(self._seed, voice.warnings)

    async def decode(self, segments: Sequence[Sequence[int]]) -> Finished:
        voice = await self._voice()
        mode = resolve_mode(self._options, voice)
        async with self._sending():
            for tokens in segments:
                segment = await self._begin_segment(flow_voice(mode, voice))
                self._add_tokens(segment, tokens)
                self._end_segment(segment)
        return await self._events.finish(self._seed, voice.warnings)

    async def convert(self, recording: bytes) -> Finished:
        with self._renderer.keeping_place(self._utterance.listener):
            tokens = await self._stages.prompts.speech_tokens(recording)
        return await self.decode([tokens])

    async def _voice(self) -> Voice:
        with self._renderer.keeping_place(self._utterance.listener):
            return await self._stages.prompts.voice(self._options)

    async def _hold_weights(self, held: AsyncExitStack) -> Policy:
        """Not before the first text, or a silent caller would keep new weights out."""
        return await held.enter_async_context(self._stages.versions.hold(self._options))

    def _layout(self, prompt: LmPrompt, segment: OpenSegment) -> Interleaver:
        options, seed = self._options, derive_seed(self._seed, segment.index)
        mode, limits = Interleaving(options.interleaving), (options.min_tokens, options.max_tokens)
        return Interleaver(self._stages.config.lm, prompt, mode, seed, *limits)

    async def _next_request(
        self, reader: SegmentReader, layout: Interleaver, segment: OpenSegment
    ) -> LmRequest | None:
        """Lay out the text that has come, and wait for more if need be. None ends the segment."""
        while True:
            if segment.text is None:
                ids, segment.text = await reader.take()
                layout.add_text(ids)
                if segment.text is not None:
                    layout.end_text()
                segment.track.note_text(layout.speech_worth)
            if request := layout.next_request():
                return request
            if segment.text is not None:
                assert layout.reason is not None
                segment.reason, segment.is_interleaved = layout.reason, layout.is_interleaved
                segment.num_text_tokens = layout.num_text_tokens
                return None
            with segment.track.waiting_for_text():
                await reader.has_segment()

    async def _generate(
        self, request: LmRequest, segment: OpenSegment, guard: LoopGuard
    ) -> list[int]:
        """The request's speech tokens, as far as they do not loop."""
        self._events.note_request()
        track, start = segment.track, len(segment.tokens)
        request = track.with_urgency(request)
        async with nullcontext() if request.is_live else self._stages.spare_lm:
            if 0 < (count := track.tokens_before_pause()) < request.max_tokens:
                await self._run_lm(replace(request, max_tokens=count), segment, guard)
                if len(made := segment.tokens[start:]) < count or guard.has_looped:
                    return made
                await track.pause()
                request = request.after(made)
            await self._run_lm(request, segment, guard)
        return segment.tokens[start:]

    async def _run_lm(self, request: LmRequest, segment: OpenSegment, guard: LoopGuard) -> None:
        with self._stages.lm_watch.request(len(request.prompt), segment.tokens):
            async with aclosing(self._stages.backend.generate(request)) as pieces:
                async for piece in pieces:
                    self._add_tokens(segment, guard.keep(segment.tokens, piece))
                    if guard.has_looped:
                        return

    async def _begin_segment(self, voice: Voice) -> OpenSegment:
        """Waits while the reader is behind or the renderer is full."""
        utterance = self._utterance
        while utterance.mailbox.is_full or self._num_begun - self._num_sent >= _MAX_OPEN_SEGMENTS:
            utterance.has_room.clear()
            await utterance.has_room.wait()
        index = self._num_begun
        track = await self._renderer.add_track(utterance.listener, voice, self._options, index)
        self._unsent.put_nowait(segment := OpenSegment(index, track))
        self._num_begun += 1
        return segment

    def _add_tokens(self, segment: OpenSegment, tokens: Sequence[int]) -> None:
        segment.tokens += tokens
        self._events.write_tokens(tokens, segment.index)
        segment.track.feed(tokens)

    def _end_segment(self, segment: OpenSegment) -> None:
        segment.is_complete.set()
        segment.track.complete()

    @asynccontextmanager
    async def _sending(self) -> AsyncIterator[None]:
        """Sends the segments that the block begins. It ends when they have all been sent."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._send_segments())
                yield
                self._unsent.put_nowait(None)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            self._renderer.leave(self._utterance.listener)

    async def _send_segments(self) -> None:
        while segment := await self._unsent.get():
            await self._events.write_segment(segment)
            self._num_sent += 1
            self._utterance.has_room.set()
