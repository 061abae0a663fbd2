"""Opens the HTTP port, and runs uvicorn on it."""

import asyncio
import socket
from functools import partial
from typing import cast

import uvicorn
from fastapi import FastAPI

from cosyvoice_vllm.proto.records import MAX_MESSAGE_BYTES
from cosyvoice_vllm.server.http.acceptor import Acceptor
from cosyvoice_vllm.server.http.connection import Connection, WebSocketConnection
from cosyvoice_vllm.server.intake import MemoryBudget
from cosyvoice_vllm.server.listening import CannotListenError, Tls, address_of, connections_per_port

_BACKLOG = 2048


class HttpServer:
    """Runs uvicorn behind our own accept loop, on the event loop that starts it."""

    def __init__(
        self, app: FastAPI, host: str, port: int, tls: Tls | None, idle_timeout: float
    ) -> None:
        self._socket = _listen(host, port)
        self.address = address_of(host, self._socket.getsockname()[1])
        config = uvicorn.Config(
            app,
            lifespan="off",
            http="h11",
            ws=cast(type[WebSocketConnection], partial(WebSocketConnection, MemoryBudget())),
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # audio hardly shrinks, and the loop would pay for it
            timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection
            log_config=None,
            access_log=False,
            server_header=False,
        )
        self._server = uvicorn.Server(config)
        state = self._server.server_state
        connect = partial(Connection, config=config, server_state=state, app_state={})
        context = tls.context if tls else None
        self._acceptor = Acceptor(connect, context, connections_per_port(), idle_timeout)

    async def start(self) -> None:
        """Begin to accept connections."""
        self._serving = asyncio.create_task(self._server.serve(sockets=[]))
        self._accepting = asyncio.create_task(self._acceptor.accept(self._socket))
        self._sweeping = asyncio.create_task(self._acceptor.sweep())

    async def hand_over(self) -> None:
        """Close each keep-alive connection once its reply is sent. WebSockets stay open."""
        for connection in list(self._server.server_state.connections):
            if isinstance(connection, Connection):
                connection.shutdown()

    async def stop(self, grace: float) -> None:
        """Refuse new connections, and give the open requests `grace` seconds."""
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        self._socket.close()
        self._server.should_exit = True
        await asyncio.wait([self._serving], timeout=grace)
        self._sweeping.cancel()
        self._acceptor.drop_all()
        self._server.force_exit = True
        await self._serving


def _listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 if the name has both
        is_dual = address[0] == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server(
            address, family=family, backlog=_BACKLOG, dualstack_ipv6=is_dual
        )
    except OSError as error:
        raise CannotListenError(host, port) from error
    # Connections inherit this. Without it, a small chunk waits for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    return listener
