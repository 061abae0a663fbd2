"""Accepts the HTTP port's connections, bounds their number, and drops those that are idle.

It stands below TLS and the WebSocket upgrade, so it sees every socket for all of its life.
"""

import asyncio
import fcntl
import logging
import socket
import ssl
import struct
import termios
import time
from collections.abc import Callable
from contextlib import suppress

from cosyvoice_vllm.server.http.connection import Connection

_log = logging.getLogger(__name__)
_LONGEST_SWEEP_SECONDS = 5.0
_RETRY_SECONDS = 0.1
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_BYTES_ACKED = slice(120, 128)  # in Linux's struct tcp_info


class Acceptor:
    """The accept loop. When the port is full, the oldest idle connection makes way."""

    def __init__(
        self,
        make_connection: Callable[[], Connection],
        tls: ssl.SSLContext | None,
        max_connections: int,
        idle_timeout: float,
    ) -> None:
        self._make_connection = make_connection
        self._tls = tls
        self._max_connections = max_connections
        self._idle_timeout = idle_timeout
        self._peers: list[_Peer] = []  # the oldest first

    async def accept(self, listener: socket.socket) -> None:
        """Accept connections until the task is cancelled."""
        is_failing = False
        while True:
            try:
                sock, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                if not is_failing:
                    _log.warning("The HTTP port cannot accept connections: %s", error.strerror)
                is_failing = True
                self._drop_an_idle_one()
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            is_failing = False
            if self._has_room() or self._drop_an_idle_one():
                self._peers.append(_Peer(sock, self._make_connection(), self._tls))
            else:
                sock.close()
            await asyncio.sleep(0)

    async def sweep(self) -> None:
        """Keep closing the connections whose clients read nothing, or send nothing that is due."""
        while True:
            await asyncio.sleep(min(self._idle_timeout / 4, _LONGEST_SWEEP_SECONDS))
            self._forget_closed()
            for peer in self._peers:
                if peer.stalled_seconds() > self._idle_timeout:
                    peer.reset()  # a graceful close would never end
                else:
                    peer.connection.close_if_silent(self._idle_timeout)

    def drop_all(self) -> None:
        """Close every connection at once."""
        for peer in self._peers:
            peer.drop()

    def _has_room(self) -> bool:
        if len(self._peers) >= self._max_connections:
            self._forget_closed()
        return len(self._peers) < self._max_connections

    def _forget_closed(self) -> None:
        self._peers = [peer for peer in self._peers if peer.is_open]

    def _drop_an_idle_one(self) -> bool:
        for peer in self._peers:
            if peer.is_open and peer.is_idle:
                peer.drop()
                self._peers.remove(peer)
                return True
        return False


class _Peer:
    """One accepted socket, from before its TLS handshake until it is closed."""

    def __init__(
        self, sock: socket.socket, connection: Connection, tls: ssl.SSLContext | None
    ) -> None:
        self._socket = sock
        self.connection = connection
        self._opening = asyncio.create_task(self._open(tls))
        self._num_unsent = 0
        self._acked = b""
        self._moved_at = time.monotonic()

    @property
    def is_open(self) -> bool:
        """Whether the socket has not been closed yet."""
        return self._socket.fileno() >= 0

    @property
    def is_idle(self) -> bool:
        """Whether it carries no request: it is in its TLS handshake, or between two requests."""
        return not self._opening.done() or self.connection.is_idle

    def stalled_seconds(self) -> float:
        """How long the client has read none of the waiting bytes, with no audio left to play."""
        now = time.monotonic()
        num_unsent = self._count_unsent()
        info = self._socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _BYTES_ACKED.stop)
        if not num_unsent or num_unsent < self._num_unsent or info[_BYTES_ACKED] != self._acked:
            self._moved_at = now
        self._num_unsent = num_unsent
        self._acked = info[_BYTES_ACKED]
        return now - max(self._moved_at, self.connection.plays_until(num_unsent))

    def reset(self) -> None:
        """Close it with a TCP reset, which also frees its buffers in the kernel."""
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self.drop()

    def drop(self) -> None:
        """Close it at once. Its request ends as if the client had hung up."""
        with suppress(OSError):  # the client has hung up already
            self._socket.shutdown(socket.SHUT_RDWR)
        if (transport := self.connection.transport) is not None:
            transport.abort()

    async def _open(self, tls: ssl.SSLContext | None) -> None:
        loop = asyncio.get_running_loop()
        try:
            await loop.connect_accepted_socket(lambda: self.connection, self._socket, ssl=tls)
        except OSError:  # a handshake that failed, or never came
            self._socket.close()

    def _count_unsent(self) -> int:
        (in_kernel,) = struct.unpack("i", fcntl.ioctl(self._socket, termios.TIOCOUTQ, bytes(4)))
        transport = self.connection.transport
        return in_kernel + (0 if transport is None else transport.get_write_buffer_size())
