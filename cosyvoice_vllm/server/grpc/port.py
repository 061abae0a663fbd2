"""Opens the gRPC port, and answers its health checks."""

import asyncio
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from cosyvoice_vllm.proto import tts_pb2_grpc
from cosyvoice_vllm.proto.records import MAX_MESSAGE_BYTES
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.grpc import legacy
from cosyvoice_vllm.server.grpc.interceptor import Interceptor
from cosyvoice_vllm.server.grpc.service import ADMIN_SERVICE, SPEECH_SERVICE, Admin, TextToSpeech
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.listening import CannotListenError, address_of, connections_per_port
from cosyvoice_vllm.server.model_slot import ModelSlot

_Status = health_pb2.HealthCheckResponse
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server would silently take half of the calls
    ("grpc.http2.max_ping_strikes", 0),  # a client may ping as often as it likes
    ("grpc.server_handshake_timeout_ms", 10_000),  # a silent socket keeps its place so long
]
# They close a connection that has no call, and one whose other end has vanished.
_IDLE_OPTIONS = "grpc.max_connection_idle_ms", "grpc.keepalive_time_ms"
_FOR_EVER = 2**31 - 1
_HEALTH_POLL_SECONDS = 0.25


class _Health(health.aio.HealthServicer):
    """gRPC's standard health service, which reports the model's readiness and liveness."""

    def __init__(self, slot: ModelSlot) -> None:
        super().__init__()
        self._slot = slot

    async def Check(self, request: Any, context: Any) -> Any:
        """Answer with the model's state at this moment."""
        await self._refresh()
        return await super().Check(request, context)

    async def keep_watchers_informed(self) -> None:
        """Poll the model's state for the Watch calls, until the task is cancelled."""
        while True:
            await self._refresh()
            await asyncio.sleep(_HEALTH_POLL_SECONDS)

    async def _refresh(self) -> None:
        not_ready = self._slot.not_ready
        faults = {"": not_ready, SPEECH_SERVICE: not_ready, "liveness": self._slot.failure}
        for service, fault in faults.items():
            await self.set(service, _Status.SERVING if fault is None else _Status.NOT_SERVING)


class GrpcServer:
    """Serves the native, legacy, health and reflection services on the loop that creates it."""

    def __init__(
        self,
        slot: ModelSlot,
        host: str,
        port: int,
        access: Access,
        intake: Intake,
        idle_timeout: float,
    ) -> None:
        milliseconds = int(min(1000 * idle_timeout, _FOR_EVER))
        options = [*_OPTIONS, *((name, milliseconds) for name in _IDLE_OPTIONS)]
        options.append(("grpc.max_allowed_incoming_connections", connections_per_port()))
        interceptor = Interceptor(slot, access, intake)
        self._server = grpc.aio.server(options=options, interceptors=[interceptor])
        self._health = _Health(slot)
        tts_pb2_grpc.add_TextToSpeechServicer_to_server(TextToSpeech(), self._server)
        tts_pb2_grpc.add_AdminServicer_to_server(Admin(), self._server)
        self._server.add_generic_rpc_handlers([legacy.HANDLER])
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        services = SPEECH_SERVICE, ADMIN_SERVICE, health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(services, self._server)
        try:
            if access.tls:
                bound = self._server.add_secure_port(address_of(host, port), access.tls.credentials)
            else:
                bound = self._server.add_insecure_port(address_of(host, port))
        except RuntimeError as error:
            raise CannotListenError(host, port) from error
        self.address = address_of(host, bound)

    async def start(self) -> None:
        """Begin to accept calls."""
        self._reporting = asyncio.create_task(self._health.keep_watchers_informed())
        await self._server.start()

    async def hand_over(self) -> None:
        """Stop listening, and send every client a GOAWAY. Open calls go on until `stop`."""
        self._handing_over = asyncio.create_task(self._server.stop(_FOR_EVER))

    async def stop(self, grace: float) -> None:
        """Refuse new calls, and give the open ones `grace` seconds."""
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)
