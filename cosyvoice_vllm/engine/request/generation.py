"""The LM's part of one segment: text goes in, and speech tokens come out."""

import time
from contextlib import aclosing, nullcontext

from cosyvoice_vllm.core.events import FinishReason
from cosyvoice_vllm.core.loops import STEP, WINDOW, loop_end
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS, Interleaving, Output
from cosyvoice_vllm.core.seeds import derive_seed
from cosyvoice_vllm.engine.request.event_writer import EventWriter
from cosyvoice_vllm.engine.request.prompts import Role
from cosyvoice_vllm.engine.request.segment_reader import SegmentReader
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.segment import OpenSegment
from cosyvoice_vllm.engine.words.clock import Head, WordClock
from cosyvoice_vllm.lm.backend import NOT_URGENT, LmRequest, Policy
from cosyvoice_vllm.lm.interleaver import Interleaver

_MAX_RETAKES = 2


class Generation:
    """Feeds a segment's text to the LM as it arrives, and passes the tokens on as they come."""

    def __init__(
        self,
        stages: Stages,
        reader: SegmentReader,
        events: EventWriter,
        segment: OpenSegment,
        role: Role,
        policy: Policy,
        head: Head | None,
        utterance_seed: int,
    ) -> None:
        """Lay the segment out for the LM. `head` is the attention head that times the words."""
        options = segment.options
        self._stages = stages
        self._renderer = stages.renderer_for(options)
        self._reader = reader
        self._events = events
        self._segment = segment
        self._role = role
        self._seed = derive_seed(utterance_seed, segment.index)
        self._num_retakes = 0
        self._text = ""  # of the segment, until the LM begins

        mode = Interleaving(options.interleaving)
        if mode == Interleaving.AUTO and options.flush_after is not None:
            mode = Interleaving.SENTENCE  # so that late text can leave a gap only between segments
        heads = (head.index,) if head else ()
        config = stages.config.lm
        self._layout = segment.layout = Interleaver(
            config, role.prompt, mode, options.min_tokens, options.max_tokens, policy, heads
        )
        segment.clock = WordClock(head) if options.word_times else None

    async def run(self) -> None:
        """Return when the segment has all of its text and all of its tokens."""
        segment = self._segment
        while segment.text is None or segment.reason is None:
            if segment.text is None:
                await self._read_text()
            if request := self._next_request():
                await self._generate(request)
            elif segment.text is None:
                await self._wait_for_text()
            elif segment.reason is None:
                segment.reason = FinishReason.LENGTH
            if segment.reason in (FinishReason.LOOP, FinishReason.LENGTH):
                self._retake()
        if self._withholds_tokens:
            self._events.write_tokens(segment.heard_tokens(), segment.index)

    @property
    def _withholds_tokens(self) -> bool:
        """Whether tokens wait for the segment's end, so that any of them can be drawn again."""
        return self._segment.options.max_tokens is None and not self._segment.job.runs_early

    def _retake(self) -> None:
        """Drop the tokens of a segment that has gone wrong, unless the bad ones have been used.

        The LM runs far ahead of playback, so even a live stream can often be mended unheard.
        """
        segment = self._segment
        options = segment.options
        count = len(segment.tokens)
        is_demanded = options.max_tokens is not None or count <= (options.min_tokens or 0)
        if is_demanded or self._num_retakes == _MAX_RETAKES:
            return
        if segment.reason == FinishReason.LOOP:
            first_bad = count - WINDOW
            last_good = first_bad - STEP  # where the check before this one began to look
        else:  # nothing shows where it went wrong, but sound speech ends well before half the cap
            first_bad = count // 2
            last_good = 0
        num_used = segment.heard[segment.num_used - 1] + 1 if segment.num_used else 0
        if num_used > first_bad:
            return
        segment.rewind(max(last_good, num_used))
        self._num_retakes += 1
        self._seed = derive_seed(self._seed, -self._num_retakes)
        self._stages.metrics.retakes.inc()
        if self._renderer:
            self._renderer.note_tokens(segment)

    async def _read_text(self) -> None:
        segment = self._segment
        reading = await self._reader.take()
        segment.text = reading.end
        if reading.text and not self._layout.has_begun:
            self._text += reading.text
            self._layout.set_prompt(self._role.prompt_for(self._text))
        self._layout.add_text(reading.ids, is_last=reading.end is not None)
        if segment.clock:
            sizes = [self._stages.tokenizer.num_bytes(token) for token in reading.ids]
            segment.clock.add_text(sizes, reading.words)
        segment.job.record_text(time.monotonic(), self._layout.speech_worth)
        if self._renderer and segment.job.is_starting and segment.heard:
            self._renderer.replan()  # its first chunk may have been waiting for this text

    async def _wait_for_text(self) -> None:
        """Wait for more text. Meanwhile, other segments may have this one's place and pages."""
        self._set_waiting(True)
        await self._reader.has_more()
        self._set_waiting(False)

    def _set_waiting(self, is_waiting: bool) -> None:
        self._segment.job.set_waiting_for_text(time.monotonic(), is_waiting)
        if self._renderer:
            self._renderer.replan()

    def _next_request(self, limit: int = MAX_SEGMENT_TOKENS) -> LmRequest | None:
        segment = self._segment
        if segment.reason is not None:
            return None
        urgency = self._renderer.urgency(segment) if self._renderer else NOT_URGENT
        return self._layout.next_request(self._seed, segment.tokens, urgency=urgency, limit=limit)

    async def _generate(self, request: LmRequest) -> None:
        self._events.note_request()
        count = self._renderer.tokens_before_yielding(self._segment) if self._renderer else 0
        if self._renderer and 0 < count < request.max_tokens:
            await self._ask_lm(self._next_request(limit=count))
            if self._segment.reason is None:
                await self._renderer.yield_device(self._segment)
                await self._ask_lm(self._next_request())
        else:
            async with nullcontext() if request.urgency.is_live else self._stages.spare_lm:
                await self._ask_lm(request)

    async def _ask_lm(self, request: LmRequest | None) -> None:
        assert request is not None
        segment = self._segment
        start = len(segment.tokens)
        with self._stages.lm_watch.request(len(request.prompt), segment.tokens):
            async with aclosing(self._stages.backend.generate(request)) as pieces:
                async for piece in pieces:
                    end = loop_end(segment.tokens, piece, segment.options.min_tokens)
                    if end is not None:
                        self._add_tokens(piece[: end - len(segment.tokens)], request, start)
                        segment.reason = FinishReason.LOOP
                        return
                    self._add_tokens(piece, request, start)
        if len(segment.tokens) - start < request.max_tokens:
            segment.reason = FinishReason.STOP

    def _add_tokens(self, tokens: list[int], request: LmRequest, request_start: int) -> None:
        segment = self._segment
        segment.tokens += tokens
        heard = self._stages.config.silence.heard(segment.tokens, len(segment.tokens) - len(tokens))
        if not heard:
            return
        segment.heard += heard
        if segment.clock:
            probe = request.probe  # there is none until the LM has read some of the text itself
            peaks = [probe.peaks[at - request_start][0] if probe else 0 for at in heard]
            segment.clock.add_tokens(peaks)
        if self._renderer:
            self._renderer.note_tokens(segment)
        sent = [] if self._withholds_tokens else [segment.tokens[at] for at in heard]
        if sent and segment.options.output != Output.AUDIO:
            segment.num_used = len(segment.heard)
        self._events.write_tokens(sent, segment.index)
