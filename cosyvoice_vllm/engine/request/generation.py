"""Has the LM make one segment's speech tokens, and passes them on as they come."""

from contextlib import aclosing, nullcontext
from dataclasses import replace

from cosyvoice_vllm.core.loops import LoopGuard
from cosyvoice_vllm.engine.request.event_writer import EventWriter
from cosyvoice_vllm.engine.request.segment import OpenSegment
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.lm.silence import SilenceCut


class Generation:
    def __init__(
        self, stages: Stages, segment: OpenSegment, events: EventWriter, min_tokens: int | None
    ) -> None:
        self._stages, self._segment, self._events = stages, segment, events
        self._guard = LoopGuard(min_tokens)
        self._cut = SilenceCut(stages.config.silence)
        self._made: list[int] = []  # also those that are cut

    @property
    def has_looped(self) -> bool:
        return self._guard.has_looped

    async def run(self, request: LmRequest) -> list[int]:
        """The request's speech tokens, as far as they do not loop."""
        self._events.note_request()
        track, start = self._segment.track, len(self._made)
        request = track.with_urgency(request)
        async with nullcontext() if request.is_live else self._stages.spare_lm:
            if 0 < (count := track.tokens_before_pause()) < request.max_tokens:
                await self._ask_lm(replace(request, max_tokens=count))
                if len(made := self._made[start:]) < count or self.has_looped:
                    return made
                await track.pause()
                request = request.after(made)
            await self._ask_lm(request)
        return self._made[start:]

    async def _ask_lm(self, request: LmRequest) -> None:
        with self._stages.lm_watch.request(len(request.prompt), self._made):
            async with aclosing(self._stages.backend.generate(request)) as pieces:
                async for piece in pieces:
                    self._pass_on(self._guard.keep(self._made, piece))
                    if self.has_looped:
                        return

    def _pass_on(self, tokens: list[int]) -> None:
        self._made += tokens
        if not (kept := self._cut.keep(tokens)):
            return
        if clock := self._segment.clock:
            clock.add_tokens(self._cut.kept[-len(kept) :])
        self._segment.add_tokens(kept)
        self._events.write_tokens(kept, self._segment.index)
