"""One utterance on the engine's loop: read text, lay it out, generate, render, send."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.events import Finished, FinishReason
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.core.seeds import derive_seed
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.request.event_writer import EventWriter
from cosyvoice_vllm.engine.request.generation import Generation
from cosyvoice_vllm.engine.request.prompts import flow_voice, resolve_mode
from cosyvoice_vllm.engine.request.segment import OpenSegment
from cosyvoice_vllm.engine.request.segment_reader import SegmentReader
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.engine.words.clock import WordClock
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.lm.interleaver import Interleaver, LmPrompt
from cosyvoice_vllm.lm.versions import Policy
from cosyvoice_vllm.text import Pause

_MAX_OPEN_SEGMENTS = 2  # one is heard while the next one's tokens are made


class Pipeline:
    """Its three kinds of work differ in where the speech tokens come from."""

    def __init__(self, stages: Stages, utterance: Utterance) -> None:
        self._stages, self._utterance, self._options = stages, utterance, utterance.options
        self._renderer = stages.renderer_for(self._options)
        self._events = EventWriter(utterance, stages.config)
        self._seed = secrets.randbits(32) if self._options.seed is None else self._options.seed
        self._unsent: asyncio.Queue[OpenSegment | Pause | None] = asyncio.Queue()
        self._num_segments = self._num_open = 0
        self._is_after_pause = False

    async def speak(self) -> Finished:
        """Tokens go to the renderer as they come, and a second task sends on what it makes."""
        voice = await self._voice()
        mode = resolve_mode(self._options, voice)
        prompts = self._stages.prompts
        prompt = await prompts.lm_prompt(mode, voice, self._options)
        reader = await self._stages.segment_reader(self._utterance)
        policy: Policy | None = None
        async with self._sending(), AsyncExitStack() as held:
            while await self._reach_segment(reader):
                policy = policy or await self._hold_weights(held)
                segment = await self._begin_segment(flow_voice(mode, voice), policy)
                layout = self._layout(prompts.with_opening(prompt, reader.stream), segment)
                lm = Generation(self._stages, segment, self._events, self._options.min_tokens)
                while request := await self._next_request(reader, layout, segment):
                    layout.record(await lm.run(policy.apply(request)))
                    layout.reason = FinishReason.LOOP if lm.has_looped else layout.reason
                segment.is_before_pause = await reader.is_at_pause()
                segment.complete()
            if not (self._num_segments or self._is_after_pause or self._utterance.may_be_silent):
                raise NothingToSpeakError
        return await self._events.finish(self._seed, voice.warnings)

    async def decode(self, segments: Sequence[Sequence[int]]) -> Finished:
        voice = await self._voice()
        mode = resolve_mode(self._options, voice)
        async with self._sending():
            for tokens in segments:
                segment = await self._begin_segment(flow_voice(mode, voice))
                self._events.write_tokens(tokens, segment.index)
                segment.add_tokens(tokens)
                segment.complete()
        return await self._events.finish(self._seed, voice.warnings)

    async def convert(self, recording: bytes) -> Finished:
        with self._renderer.keeping_place(self._utterance.listener):
            tokens = await self._stages.prompts.speech_tokens(recording)
        return await self.decode([tokens])

    async def _voice(self) -> Voice:
        with self._renderer.keeping_place(self._utterance.listener):
            return await self._stages.prompts.voice(self._options)

    async def _reach_segment(self, reader: SegmentReader) -> bool:
        """Pass pauses on until a segment begins. False: the text has ended."""
        while await reader.has_more():
            if (pause := reader.take_pause()) is None:
                return True
            await self._take_place()
            self._unsent.put_nowait(pause)
            self._is_after_pause = True
        return False

    async def _hold_weights(self, held: AsyncExitStack) -> Policy:
        """Not before the first text, or a silent caller would keep new weights out."""
        return await held.enter_async_context(self._stages.versions.hold(self._options))

    def _layout(self, prompt: LmPrompt, segment: OpenSegment) -> Interleaver:
        options, seed = self._options, derive_seed(self._seed, segment.index)
        mode, limits = Interleaving(options.interleaving), (options.min_tokens, options.max_tokens)
        if mode == Interleaving.AUTO and options.flush_after is not None:
            mode = Interleaving.SENTENCE  # so that late text can leave a gap only between segments
        return Interleaver(self._stages.config.lm, prompt, mode, seed, *limits)

    async def _next_request(
        self, reader: SegmentReader, layout: Interleaver, segment: OpenSegment
    ) -> LmRequest | None:
        """Lay out the text that has come, and wait for more if need be. None ends the segment."""
        while True:
            if segment.text is None:
                reading = await reader.take()
                segment.text = reading.end
                layout.add_text(reading.ids)
                if segment.clock:
                    sizes = [*map(self._stages.tokenizer.num_bytes, reading.ids)]
                    segment.clock.add_text(sizes, reading.words)
                if segment.text is not None:
                    layout.end_text()
                segment.track.note_text(layout.speech_worth)
            if request := layout.next_request():
                clock = segment.clock
                return clock.with_probe(request, layout.text_positions) if clock else request
            if segment.text is not None:
                assert layout.reason is not None
                segment.reason, segment.is_interleaved = layout.reason, layout.is_interleaved
                segment.num_text_tokens = layout.num_text_tokens
                return None
            with segment.track.waiting_for_text():
                await reader.has_more()

    async def _begin_segment(self, voice: Voice, policy: Policy | None = None) -> OpenSegment:
        """Waits while the reader is behind or the renderer is full. Only text has a `policy`."""
        clock = None
        if policy and self._options.word_times:
            clock = WordClock(await self._stages.heads.head(policy.weights_version))
        await self._take_place()
        listener, index = self._utterance.listener, self._num_segments
        track = await self._renderer.add_track(
            listener, voice, self._options, index, self._is_after_pause
        )
        self._unsent.put_nowait(segment := OpenSegment(index, track, clock))
        self._num_segments, self._is_after_pause = index + 1, False
        return segment

    async def _take_place(self) -> None:
        utterance = self._utterance
        while utterance.mailbox.is_full or self._num_open >= _MAX_OPEN_SEGMENTS:
            utterance.has_room.clear()
            await utterance.has_room.wait()
        self._num_open += 1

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
        while item := await self._unsent.get():
            if isinstance(item, Pause):
                await self._events.write_pause(item)
            else:
                await self._events.write_segment(item)
            self._num_open -= 1
            self._utterance.has_room.set()
