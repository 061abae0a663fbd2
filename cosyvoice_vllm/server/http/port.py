"""The HTTP port."""

import asyncio
import socket
from functools import partial
from typing import cast

import uvicorn
from fastapi import FastAPI

from cosyvoice_vllm.proto.records import MAX_MESSAGE_BYTES
from cosyvoice_vllm.server.addresses import CannotListenError, address_of
from cosyvoice_vllm.server.http.connection import Connection
from cosyvoice_vllm.server.tls import Tls


class HttpServer:
    """Lives on the event loop that starts it."""

    def __init__(
        self, app: FastAPI, host: str, port: int, tls: Tls | None, idle_timeout: float
    ) -> None:
        self._socket = _listen(host, port)
        self.address = address_of(host, self._socket.getsockname()[1])
        config = uvicorn.Config(
            app,
            lifespan="off",
            http=cast(type[Connection], partial(Connection, idle_timeout)),
            ws="websockets-sansio",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # audio hardly shrinks, and the loop would pay for it
            timeout_keep_alive=75,  # longer than clients and proxies keep an idle connection
            log_config=None,
            access_log=False,
            server_header=False,
            ssl_context_factory=(lambda *_: tls.context) if tls else None,
        )
        self._server = uvicorn.Server(config)

    async def start(self) -> None:
        self._serving = asyncio.create_task(self._server.serve([self._socket]))

    async def stop(self, grace: float) -> None:
        self._server.should_exit = True
        await asyncio.wait([self._serving], timeout=grace)
        for connection in list(self._server.server_state.connections):
            connection.transport.abort()  # the handlers then end as they do on a hang-up
        self._server.force_exit = True
        await self._serving


def _listen(host: str, port: int) -> socket.socket:
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0])  # IPv4 if the name has both
        is_dual = address[0] == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server(address, family=family, dualstack_ipv6=is_dual)
    except OSError as error:
        raise CannotListenError(host, port) from error
    # Connections inherit this. Without it, a small chunk waits for the last one's acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
