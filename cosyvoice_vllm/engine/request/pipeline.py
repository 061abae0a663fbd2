"""The life of one utterance: read its text, generate speech tokens, render them, send events."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext

from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.events import Finished
from cosyvoice_vllm.engine.request.event_writer import EventWriter
from cosyvoice_vllm.engine.request.generation import Generation
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.engine.request.prompts import Cast, Role
from cosyvoice_vllm.engine.request.segment_reader import SegmentReader
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.segment import OpenSegment
from cosyvoice_vllm.engine.words.clock import Head
from cosyvoice_vllm.lm.backend import Policy
from cosyvoice_vllm.text import Pause

_MAX_OPEN_SEGMENTS = 2  # one is heard while the next one's tokens are made


class Pipeline:
    """Runs one utterance on the event loop: text to speech, tokens to speech, or voice conversion.

    It begins one segment after another, while a second task sends their audio in order.
    """

    def __init__(self, stages: Stages, utterance: Utterance) -> None:
        self._stages = stages
        self._utterance = utterance
        self._options = utterance.options
        self._renderer = stages.renderer_for(self._options)
        self._events = EventWriter(utterance, stages.config)
        self._seed = secrets.randbits(32) if self._options.seed is None else self._options.seed
        self._unsent: asyncio.Queue[OpenSegment | Pause | None] = asyncio.Queue()
        self._num_segments = 0
        self._num_open = 0
        self._is_after_pause = False

    async def speak(self) -> Finished:
        """Turn the utterance's text into speech, segment by segment, as the text arrives."""
        cast = Cast(self._stages.prompts, self._options, self._utterance.caller)
        with self._queue_slot():
            await cast.role()
        reader = await self._stages.segment_reader(self._utterance)
        policy: Policy | None = None
        async with self._sending(), AsyncExitStack() as held:
            await reader.has_more()
            for name in reader.voices_ahead:  # so that an unknown one fails before any audio
                await cast.role(name)
            while await self._reach_segment(reader):
                role = await cast.role(reader.voice, reader.stream.opening)
                policy = policy or await self._hold_weights(held)
                head = await self._word_head(policy)
                segment = await self._begin_segment(role)
                await Generation(
                    self._stages, reader, self._events, segment, role, policy, head, self._seed
                ).run()
                segment.is_before_pause = await reader.is_at_pause()
                self._complete(segment)
            if not (self._num_segments or self._is_after_pause or self._utterance.may_be_silent):
                raise NothingToSpeakError
        return await self._events.finish(self._seed, (*cast.warnings, *reader.omissions.messages()))

    async def decode(self, segments: Sequence[Sequence[int]]) -> Finished:
        """Turn the caller's own speech tokens into audio."""
        cast = Cast(self._stages.prompts, self._options, self._utterance.caller, has_text=False)
        with self._queue_slot():
            role = await cast.role()
        async with self._sending():
            for tokens in segments:
                segment = await self._begin_segment(role)
                self._events.write_tokens(tokens, segment.index)
                segment.set_tokens(tokens)
                self._complete(segment)
        return await self._events.finish(self._seed, tuple(cast.warnings))

    async def convert(self, recording: bytes) -> Finished:
        """Say what a recording says, in the utterance's voice."""
        with self._queue_slot():
            tokens = await self._stages.prompts.speech_tokens(recording)
        return await self.decode([tokens])

    def _queue_slot(self) -> AbstractContextManager[None]:
        if self._renderer is None:
            return nullcontext()
        return self._renderer.reserve_queue_slot(self._utterance.listener)

    async def _reach_segment(self, reader: SegmentReader) -> bool:
        """Pass pauses on until a segment begins. False means that the text has ended."""
        while await reader.has_more():
            pause = reader.take_pause()
            if pause is None:
                return True
            await self._wait_for_room()
            self._unsent.put_nowait(pause)
            self._is_after_pause = True
        return False

    async def _hold_weights(self, held: AsyncExitStack) -> Policy:
        """Keep the LM's weights from changing. A caller who has sent no text holds nothing."""
        return await held.enter_async_context(self._stages.versions.hold(self._options))

    async def _word_head(self, policy: Policy) -> Head | None:
        if not self._options.word_times:
            return None
        return await self._stages.heads.head(policy.weights_version)

    async def _begin_segment(self, role: Role) -> OpenSegment:
        """Open the next segment, once the caller has caught up and the scheduler admits it."""
        await self._wait_for_room()
        segment = OpenSegment(
            self._utterance.listener,
            role.voice,
            self._options,
            self._num_segments,
            self._is_after_pause,
            voice_name=role.name,
        )
        if self._renderer:
            await self._renderer.admit(segment)
        self._unsent.put_nowait(segment)
        self._num_segments += 1
        self._is_after_pause = False
        return segment

    def _complete(self, segment: OpenSegment) -> None:
        if self._renderer:
            self._renderer.complete(segment)
        else:
            segment.chunks.put_nowait(None)

    async def _wait_for_room(self) -> None:
        """Backpressure: wait while the caller has much unread, or two segments are open."""
        utterance = self._utterance
        while utterance.mailbox.is_full or self._num_open >= _MAX_OPEN_SEGMENTS:
            utterance.has_room.clear()
            await utterance.has_room.wait()
        self._num_open += 1

    @asynccontextmanager
    async def _sending(self) -> AsyncIterator[None]:
        """Send the segments that the `with` body begins, and end when all have been sent."""
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._send_segments())
                yield
                self._unsent.put_nowait(None)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        finally:
            if self._renderer:
                self._renderer.leave(self._utterance.listener)

    async def _send_segments(self) -> None:
        while item := await self._unsent.get():
            if isinstance(item, Pause):
                await self._events.write_pause(item)
            else:
                await self._events.write_segment(item)
            self._num_open -= 1
            self._utterance.has_room.set()
