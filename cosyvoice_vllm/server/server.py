"""Runs the gRPC and HTTP ports, on one event-loop thread of their own."""

import asyncio
import logging
from collections.abc import Callable

from cosyvoice_vllm.core.settings import Limits
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.grpc.port import GrpcServer
from cosyvoice_vllm.server.http.app import make_app
from cosyvoice_vllm.server.http.port import HttpServer
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.listening import CannotListenError
from cosyvoice_vllm.server.model_slot import ModelSlot

_log = logging.getLogger(__name__)


class Server:
    """Serves one engine. It listens at once, so a taken port shows before the model loads."""

    def __init__(
        self,
        host: str,
        port: int,
        http_port: int | None = None,
        *,
        needs_http: bool = True,
        access: Access | None = None,
        idle_timeout: float = Limits.idle_timeout,
    ) -> None:
        """Open the ports. Without `needs_http`, a taken HTTP port is only worth a warning."""
        self._access = access or Access()
        self._idle_timeout = idle_timeout
        self._slot = ModelSlot()
        self._intake = Intake()
        self._loop = LoopThread("cosyvoice-server")
        self._ports: list[GrpcServer | HttpServer] = []
        self.http_address: str | None = None
        try:
            self._loop.run(self._listen(host, port, http_port, needs_http))
        except BaseException:
            self.stop()
            raise

    @property
    def has_dead_engine(self) -> bool:
        """Whether the engine has failed, so that the process needs a restart."""
        return self._slot.failure is not None

    def serve(self, engine: Engine, make_engine: Callable[[], Engine] | None = None) -> None:
        """Begin to answer. With `make_engine`, the server can unload the engine, and closes it."""
        self._loop.run(self._slot.fill(engine, make_engine))

    def hand_over(self) -> None:
        """Make clients bring their next requests on new connections. Open requests go on."""
        for port in self._ports:
            self._loop.run(port.hand_over())

    def drain(self, seconds: float) -> None:
        """Fail the readiness check, and wait up to `seconds` for the open requests to end."""
        if (engine := self._slot.engine) is not None:
            engine.drain(seconds)

    def stop(self, grace: float = 0) -> None:
        """Refuse new calls, and give the open ones `grace` seconds."""
        try:
            self._loop.run(self._stop(grace))
            self._loop.stop()
        finally:
            self._slot.close()

    async def _listen(self, host: str, port: int, http_port: int | None, needs_http: bool) -> None:
        grpc = GrpcServer(self._slot, host, port, self._access, self._intake, self._idle_timeout)
        await grpc.start()
        self._ports.append(grpc)
        self.address = grpc.address
        if http_port is None:
            return
        try:
            app = make_app(self._slot, self._access, self._intake)
            http = HttpServer(app, host, http_port, self._access.tls, self._idle_timeout)
        except CannotListenError as error:
            if needs_http:
                raise
            _log.warning("%s Serving gRPC alone; choose another port with --http-port.", error)
            return
        await http.start()
        self._ports.append(http)
        self.http_address = http.address

    async def _stop(self, grace: float) -> None:
        await asyncio.gather(*(port.stop(grace) for port in self._ports))
