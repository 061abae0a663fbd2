"""Sends an utterance's audio as an HTTP response."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, closing
from dataclasses import dataclass

from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from cosyvoice_vllm.audio import complete_file
from cosyvoice_vllm.core.errors import CosyVoiceError
from cosyvoice_vllm.core.events import AudioChunk, Finished
from cosyvoice_vllm.core.playback import Playback
from cosyvoice_vllm.engine.request.handles import Utterance
from cosyvoice_vllm.server.intake import Reservation

_log = logging.getLogger(__name__)
_WRITE_BYTES = 256 << 10

Body = Callable[[Utterance], AsyncGenerator[bytes, None]]


async def audio_chunks(utterance: Utterance) -> AsyncGenerator[bytes, None]:
    """Yield the audio as it is made."""
    async for event in utterance:
        if isinstance(event, AudioChunk):
            yield event.data


@dataclass(eq=False, kw_only=True)
class SentAudio(Playback):
    """The audio that a reply has sent. Its connection finds this in the request's scope."""

    seconds: float = 0.0
    num_bytes: int = 0

    def plays_until(self, num_unsent: int) -> float:
        """When the listener will have played all but the last `num_unsent` bytes."""
        unsent_share = min(1, num_unsent / max(1, self.num_bytes))
        return (self.runs_dry_at or 0.0) - unsent_share * self.seconds


class _HangUpError(Exception):
    """Ends an utterance whose client has disconnected."""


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
        """Send the reply, and cancel the utterance however that ends."""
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
        sent = scope["sent_audio"] = SentAudio()
        data: bytes | None = first
        while data is not None:
            sent.num_bytes += len(data)
            seconds = self._seconds_in(sent.num_bytes)
            sent.play(time.monotonic(), seconds - sent.seconds)
            sent.seconds = seconds
            yield data
            data = await anext(self._body, None)

    def _seconds_in(self, num_bytes: int) -> float:
        """How much audio the body has carried so far, when it is `num_bytes` long."""
        return self._utterance.mailbox.seconds_read

    async def _cancel_on_hang_up(self, receive: Receive) -> None:
        await self.listen_for_disconnect(receive)
        self._utterance.cancel(_HangUpError())


class WholeFileResponse(UtteranceResponse):
    """One complete file, whose headers give its length and say whether words may be missing.

    The file counts against the memory budget until the client has taken the last of it.
    """

    def __init__(self, utterance: Utterance, media_type: str, reservation: Reservation) -> None:
        self._reservation = reservation
        super().__init__(utterance, self._file_in_pieces, media_type)

    async def _file_in_pieces(self, utterance: Utterance) -> AsyncGenerator[bytes, None]:
        with closing(self._reservation):
            data = bytearray()
            async for event in utterance:
                if isinstance(event, AudioChunk):
                    self._reservation.add_reply(len(event.data))
                    data += event.data
            assert isinstance(event, Finished)
            file = complete_file(bytes(data), event.encoding, event.num_samples) if data else b""
            del data
            self.headers["Content-Length"] = str(len(file))
            self.headers["X-Finish-Reason"] = event.reason
            for start in range(0, len(file), _WRITE_BYTES):
                yield file[start : start + _WRITE_BYTES]

    def _seconds_in(self, num_bytes: int) -> float:
        return super()._seconds_in(num_bytes) * num_bytes / max(1, self._reservation.size)
