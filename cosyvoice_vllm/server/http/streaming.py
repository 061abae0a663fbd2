"""Sends an utterance's audio as an HTTP response."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.core.events import AudioChunk
from cosyvoice_vllm.engine.request.utterance import Utterance

_log = logging.getLogger(__name__)

Body = Callable[[Utterance], AsyncGenerator[bytes, None]]


async def audio_chunks(utterance: Utterance) -> AsyncGenerator[bytes, None]:
    """Yield the audio as it is made."""
    async for event in utterance:
        if isinstance(event, AudioChunk):
            yield event.data


async def whole_file(utterance: Utterance) -> AsyncGenerator[bytes, None]:
    yield Speech.from_events([event async for event in utterance]).data


@dataclass
class Playback:
    """What a reply has sent. Its connection finds it in the request's scope."""

    began_at: float
    seconds: float = 0.0
    num_bytes: int = 0

    def ends_at(self, num_unsent: int) -> float:
        """When a listener has played the part that has reached them."""
        share = max(0, self.num_bytes - num_unsent) / max(1, self.num_bytes)
        return self.began_at + share * self.seconds


class _HangUpError(Exception):
    pass


class UtteranceResponse(StreamingResponse):
    """A streamed response that cancels its utterance when the client hangs up.

    The headers wait for the first bytes, so that an early error has its own status. A later one
    leaves the chunked body without its end, which every client notices.
    """

    def __init__(self, utterance: Utterance, body: Body, media_type: str) -> None:
        self._utterance = utterance
        self._body = body(utterance)
        # Proxies such as nginx would otherwise hold the audio back.
        headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
        headers["X-Request-Id"] = utterance.id
        super().__init__(self._body, headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        watcher = asyncio.create_task(self._cancel_on_hang_up(receive))
        try:
            async with aclosing(self._body):
                self.body_iterator = self._body_from(await anext(self._body, b""), scope)
                try:
                    await self.stream_response(send)
                except CosyVoiceError as error:
                    _log.warning("A reply was cut short: %s", error)
        except _HangUpError:
            pass
        finally:
            watcher.cancel()
            self._utterance.cancel()

    async def _body_from(self, first: bytes, scope: Scope) -> AsyncGenerator[bytes, None]:
        playback = scope["playback"] = Playback(time.monotonic())
        data: bytes | None = first
        while data is not None:
            playback.seconds = self._utterance.mailbox.seconds_read
            playback.num_bytes += len(data)
            yield data
            data = await anext(self._body, None)

    async def _cancel_on_hang_up(self, receive: Receive) -> None:
        await self.listen_for_disconnect(receive)
        self._utterance.cancel(_HangUpError())
