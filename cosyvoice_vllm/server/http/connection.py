"""Extends uvicorn's HTTP and WebSocket connections with the limits for which it has no setting.

These classes override its internals, so pyproject.toml caps uvicorn at the tested version.
"""

import time
from typing import Any

import h11
from fastapi import Response
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import CloseCode, Frame, Opcode

from cosyvoice_vllm.core.errors import DeadlineExceededError, InvalidRequestError, OverloadedError
from cosyvoice_vllm.server.http import errors
from cosyvoice_vllm.server.http.streaming import SentAudio
from cosyvoice_vllm.server.intake import MemoryBudget, Reservation
from cosyvoice_vllm.server.rate_limits import SmallFrameLimit

MAX_HEAD_BYTES = 32 << 10  # of the request line and the headers


class _Parser(h11.Connection):
    """An HTTP parser that refuses over-long headers, and a body in too many small chunks."""

    def __init__(self) -> None:
        super().__init__(h11.SERVER, MAX_HEAD_BYTES)
        self._chunks = SmallFrameLimit("chunks of the body")

    def next_event(self) -> Any:
        """Return h11's next event, or raise InvalidRequestError if the request is over a limit."""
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
    """An HTTP connection that can tell whether it is idle, and whose refusals are JSON."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.conn = _Parser()
        self._heard_at = time.monotonic()

    @property
    def is_idle(self) -> bool:
        """Whether it is between two requests, so that closing it would cut nothing short."""
        is_answered = self.cycle is None or self.cycle.response_complete
        return self._speaks_http and is_answered and not self.transport.get_write_buffer_size()

    @property
    def _speaks_http(self) -> bool:
        """Whether it is past its TLS handshake, and has neither closed nor become a WebSocket."""
        return self in self.connections

    def plays_until(self, num_unsent: int) -> float:
        """When the client will have played the audio that has reached it, or 0 if none has."""
        sent = None if self.scope is None else dict(self.scope).get("sent_audio")
        return sent.plays_until(num_unsent) if isinstance(sent, SentAudio) else 0.0

    def close_if_silent(self, seconds: float) -> None:
        """Close it if we have waited `seconds` for a request, or for more of one.

        uvicorn's own timeout covers only the time after a reply.
        """
        state = self.conn.their_state
        is_open = self._speaks_http and not self.transport.is_closing()
        if not is_open or self.flow.read_paused or state not in (h11.IDLE, h11.SEND_BODY):
            self._heard_at = time.monotonic()  # we are not waiting for the client
        elif time.monotonic() - self._heard_at < seconds:
            return
        elif state is h11.SEND_BODY:
            message = f"The caller has sent nothing for {seconds:g} s, the idle limit."
            self._end_with(errors.reply_to(DeadlineExceededError(message), 408))
        else:
            self.transport.close()

    def handle_events(self) -> None:
        """Parse the bytes that have arrived, and answer the parser's refusal with its cause."""
        self._heard_at = time.monotonic()
        try:
            super().handle_events()
        except InvalidRequestError as error:
            self._end_with(errors.reply_to(error))

    def send_400_response(self, msg: str) -> None:
        """Refuse a request that is not valid HTTP, in JSON rather than uvicorn's plain text."""
        self._end_with(errors.reply_to(InvalidRequestError("The request is not valid HTTP.")))

    def _end_with(self, reply: Response) -> None:
        """Send the reply, unless another has begun, and close the connection."""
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
    """A WebSocket that limits small frames, and reserves memory for a message as it arrives."""

    def __init__(self, budget: MemoryBudget, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._reservation = Reservation(budget)
        self._small_frames = SmallFrameLimit("fragments and pings")
        self._received_at = 0.0

    def data_received(self, data: bytes) -> None:
        """Reserve memory for the bytes and parse them, or close with a code and a cause."""
        try:
            self._reservation.add(len(data))
            super().data_received(data)
        except OverloadedError:
            self._fail(CloseCode.TRY_AGAIN_LATER, "too many large messages are arriving")
        except InvalidRequestError as error:
            self._fail(CloseCode.POLICY_VIOLATION, str(error))
        except UnicodeDecodeError:
            self._fail(CloseCode.INVALID_DATA, "a text frame must be UTF-8")

    def handle_events(self) -> None:
        """Count the frames that the route cannot throttle, since it does not see them."""
        for frame in self.conn.events:
            if not isinstance(frame, Frame):
                continue
            if frame.opcode == Opcode.CONT and not frame.fin:
                self._small_frames.count(len(frame.data))
            elif frame.opcode in (Opcode.PING, Opcode.PONG) or self.close_sent:
                self._small_frames.count(0)
        super().handle_events()

    def send_receive_event_to_app(self) -> None:
        """Queue a whole message for the route, or raise UnicodeDecodeError if its text is bad."""
        if self.curr_msg_data_type == "text" and not self.close_sent:
            self.frames = [b"".join(self.frames)]
            self.frames[0].decode()  # uvicorn would log a traceback, and tell the client no cause
        super().send_receive_event_to_app()

    async def receive(self) -> Any:
        """Return the route's next message, and free the memory of those that it is done with."""
        if self.queue.empty() and self._received_at:  # the route is done with the last message
            self._reservation.close()
        message = await super().receive()
        if message["type"] == "websocket.receive":
            self._received_at = self.loop.time()
        return message

    def keepalive_timeout(self) -> None:
        """Go on waiting for a pong that may be queued behind messages which are being read."""
        if self.ping_timeout and self.loop.time() - self._received_at < self.ping_timeout:
            self.pong_timer = self.loop.call_later(self.ping_timeout, self.keepalive_timeout)
        else:
            super().keepalive_timeout()

    def connection_lost(self, exc: Exception | None) -> None:
        """Free the memory of the messages that were still arriving or waiting."""
        self._reservation.close()
        super().connection_lost(exc)

    def _fail(self, code: CloseCode, reason: str) -> None:
        self.conn.fail(code, reason)
        self.handle_parser_exception()
