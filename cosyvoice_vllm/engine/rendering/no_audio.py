"""The renderer's and the track's calls for an utterance that wants only tokens."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.lm.backend import LmRequest
from cosyvoice_vllm.scheduler.jobs import Listener


class NoTrack:
    def note_text(self, num_allowed: float | None) -> None:
        pass

    def waiting_for_text(self) -> AbstractContextManager[None]:
        return nullcontext()

    def with_urgency(self, request: LmRequest) -> LmRequest:
        return request

    def tokens_before_pause(self) -> int:
        return 0

    async def pause(self) -> None:
        pass

    def feed(self, tokens: Sequence[int]) -> None:
        pass

    def complete(self) -> None:
        pass

    async def next_chunk(self) -> None:
        return None


class NoRenderer:
    def keeping_place(self, listener: Listener) -> AbstractContextManager[None]:
        return nullcontext()

    async def add_track(
        self, listener: Listener, voice: Voice, options: Options, index: int, is_after_pause: bool
    ) -> NoTrack:
        return NoTrack()

    def leave(self, listener: Listener) -> None:
        pass
