"""uvicorn's HTTP and WebSocket connections, with the limits that they lack."""

import asyncio
from typing import Any

import h11
from fastapi import Response
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame

from cosyvoice_vllm.core.errors import InvalidRequestError, OverloadedError
from cosyvoice_vllm.server.held_bytes import Claim, HeldBytes
from cosyvoice_vllm.server.http import errors
from cosyvoice_vllm.server.http.small_pieces import SmallPieces
from cosyvoice_vllm.server.http.streaming import Playback

MAX_HEAD_BYTES = 32 << 10  # of the request line and the headers


class _Parser(h11.Connection):
    """Raises InvalidRequestError for a head that is too long, and for too many small chunks."""

    def __init__(self) -> None:
        super().__init__(h11.SERVER, MAX_HEAD_BYTES)
        self._chunks = SmallPieces("chunks of the body")

    def next_event(self) -> Any:
        if self.their_state is h11.IDLE:  # h11's own limit spares a head that came in one piece
            waiting, _ = self.trailing_data
            if len(waiting) > MAX_HEAD_BYTES and waiting.find(b"\r\n\r\n", 0, MAX_HEAD_BYTES) < 0:
                raise InvalidRequestError(
                    f"The headers and the URL are over the limit of {MAX_HEAD_BYTES >> 10} KiB."
                )
        event = super().next_event()
        if isinstance(event, h11.Data) and event.chunk_start and event.chunk_end:
            self._chunks.count(len(event.data))
        return event


class Connection(H11Protocol):
    """It ends when its caller stops in the middle of a request, or before one.

    uvicorn only times the pause after a reply.
    """

    def __init__(self, idle_timeout: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.conn = _Parser()
        self._idle_timeout = idle_timeout
        self._timer: asyncio.TimerHandle | None = None
        self._is_upgraded = False

    @property
    def is_idle(self) -> bool:
        """Whether closing it would cut nothing short."""
        if self._is_upgraded or not (self.cycle is None or self.cycle.response_complete):
            return False
        return self.transport is None or not self.transport.get_write_buffer_size()

    def plays_until(self, num_unsent: int) -> float:
        """When a listener has played the audio that has reached them, or 0 if there is none."""
        playback = None if self.scope is None else dict(self.scope).get("playback")
        return playback.ends_at(num_unsent) if isinstance(playback, Playback) else 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart()

    def data_received(self, data: bytes) -> None:
        self._restart()
        super().data_received(data)

    def handle_events(self) -> None:
        try:
            super().handle_events()
        except InvalidRequestError as error:
            self._end_with(errors.reply_to(error))

    def send_400_response(self, msg: str) -> None:
        self._end_with(errors.reply_to(InvalidRequestError("The request is not valid HTTP.")))

    def handle_websocket_upgrade(self, event: h11.Request) -> None:
        self._stop()  # its own pings find a caller who has gone
        self._is_upgraded = True
        super().handle_websocket_upgrade(event)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop()
        super().connection_lost(exc)

    def _restart(self) -> None:
        self._stop()
        self._timer = self.loop.call_later(self._idle_timeout, self._expire)

    def _stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def _expire(self) -> None:
        state = self.conn.their_state
        if state not in (h11.IDLE, h11.SEND_BODY) or self.flow.read_paused:  # it is our turn
            self._restart()
            return
        if state is h11.SEND_BODY:
            self._end_with(errors.timed_out(self._idle_timeout))
        else:
            self.transport.close()

    def _end_with(self, reply: Response) -> None:
        """Close it, after the reply if no other has begun."""
        if self.conn.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            writer = h11.Connection(h11.SERVER)  # ours would refuse a body after HEAD
            headers = [*reply.raw_headers, (b"connection", b"close")]
            head = h11.Response(status_code=reply.status_code, headers=headers)
            for event in (head, h11.Data(bytes(reply.body)), h11.EndOfMessage()):
                self.transport.write(writer.send(event))
        if self.cycle is not None:
            self.cycle.disconnected = True  # or the route would answer too
        self.transport.close()


class WebSocketConnection(WebSocketsSansIOProtocol):
    """It bounds small frames, and counts a message's bytes until the route asks for the next."""

    def __init__(self, held: HeldBytes, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._claim = Claim(held)
        self._frames = SmallPieces("fragments and pings")
        self._was_heard = False  # since the last look for an answer to a ping

    def data_received(self, data: bytes) -> None:
        try:
            self._claim.add(len(data))
            super().data_received(data)
        except OverloadedError:
            self._fail(CloseCode.TRY_AGAIN_LATER, "too many large messages are arriving")
        except InvalidRequestError as error:
            self._fail(CloseCode.POLICY_VIOLATION, str(error))
        except UnicodeDecodeError:
            self._fail(CloseCode.INVALID_DATA, "a text frame must be UTF-8")

    def handle_cont(self, event: Frame) -> None:
        if not event.fin:
            self._frames.count(len(event.data))
        super().handle_cont(event)

    def handle_ping(self) -> None:
        self._frames.count(0)
        super().handle_ping()

    def handle_pong(self, event: Frame) -> None:
        self._frames.count(0)
        super().handle_pong(event)

    def send_receive_event_to_app(self) -> None:
        if self.close_sent:  # until then, the route sets the pace of whole messages
            self._frames.count(0)
        elif self.curr_msg_data_type == "text":
            self.frames = [b"".join(self.frames)]
            self.frames[0].decode()  # uvicorn would log a traceback, and tell the caller no cause
        super().send_receive_event_to_app()

    async def receive(self) -> Any:
        if self.queue.empty():
            self._claim.close()
        message = await super().receive()
        self._was_heard = True
        return message

    def keepalive_timeout(self) -> None:
        """The answer to a ping may lie behind messages that we are still taking."""
        if self._was_heard and self.ping_timeout is not None:
            self._was_heard = False
            self.pong_timer = self.loop.call_later(self.ping_timeout, self.keepalive_timeout)
        else:
            super().keepalive_timeout()

    def send_keepalive_ping(self) -> None:
        self._was_heard = False
        super().send_keepalive_ping()

    def connection_lost(self, exc: Exception | None) -> None:
        self._claim.close()
        super().connection_lost(exc)

    def _fail(self, code: CloseCode, reason: str) -> None:
        self.conn.fail(code, reason)
        self.handle_parser_exception()
