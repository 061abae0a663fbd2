"""The gRPC and HTTP APIs on Ray Serve. A call, however long it streams, runs on one replica."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.grpc_util import RayServegRPCContext

from cosyvoice_vllm.cluster import placement
from cosyvoice_vllm.cluster.router import AnyNodeRouter
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError, CosyVoiceError, EngineError
from cosyvoice_vllm.core.keys import read_key_file
from cosyvoice_vllm.core.settings import Limits, Settings
from cosyvoice_vllm.engine import heap
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.proto import tts_pb2
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.grpc.interceptor import headers_of, status_of
from cosyvoice_vllm.server.grpc.service import Rpc, TextToSpeech
from cosyvoice_vllm.server.http.app import make_app
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.model_slot import ModelSlot
from cosyvoice_vllm.server.origins import Origins

_OWN_ARGUMENTS = "num_replicas", "api_key_file", "callers_file", "allow_anonymous", "allow_origins"
_ARGUMENTS = [*(field.name for field in fields(Settings)), *_OWN_ARGUMENTS]


class _Replica:
    """One engine, behind the gRPC service and the HTTP application of cosyvoice-serve."""

    _engine: Engine | None = None

    async def __init__(  # type: ignore[misc]
        self, settings: Settings, mark: bytes | None, access: Access
    ) -> None:
        keep_private()
        _log_through_serve()
        if settings.voice_dir and mark:
            placement.check_folder(Path(settings.voice_dir), mark)
        self._access = access
        self._callers_stamp: object = None
        self._follow_callers_file()
        self._engine = await asyncio.to_thread(Engine, settings, Limits())
        self._slot = ModelSlot()
        await self._slot.fill(self._engine, None)
        self._intake = Intake()
        self._http = make_app(self._slot, access, self._intake)
        heap.freeze()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._http

    async def check_health(self) -> None:
        """Answer Serve's health check, which comes every 10 s."""
        self._follow_callers_file()
        if self._engine is not None and not self._engine.is_healthy:
            raise EngineError("The engine has died.")

    def __del__(self) -> None:
        if self._engine is not None:
            self._engine.close()

    async def _run(
        self, name: str, request: Any, context: RayServegRPCContext, responses: asyncio.Queue[Any]
    ) -> Any:
        """Run one of the gRPC service's methods, which writes to `responses` if it streams."""

        async def write(response: Any) -> None:
            responses.put_nowait(response)
            await responses.join()

        try:
            identify = self._access.admit(headers_of(context.invocation_metadata()))
            rpc = Rpc(self._slot, self._intake, identify, write)
            return await getattr(TextToSpeech(), name)(request, rpc)
        except CosyVoiceError as error:
            code, details = status_of(error)
            context.set_code(code)
            context.set_details(details)
            raise RuntimeError(details) from None

    def _follow_callers_file(self) -> None:
        """Read the callers file whenever it has changed, since nobody can signal every replica."""
        if self._access.callers_file is None:
            return
        try:
            status = self._access.callers_file.stat()
            stamp: object = (status.st_ino, status.st_ctime_ns)
        except OSError as error:
            stamp = error.errno
        if stamp != self._callers_stamp:
            self._callers_stamp = stamp
            self._access.reload()


def _relay(name: str, is_streaming: bool) -> Callable[..., Any]:
    """Return a replica's method for one of the service's. Serve wants a stream as a generator."""

    # Serve passes its context only to a parameter named `grpc_context`.
    async def unary(self: _Replica, request: Any, grpc_context: RayServegRPCContext) -> Any:
        return await self._run(name, request, grpc_context, asyncio.Queue())

    async def streaming(
        self: _Replica, request: Any, grpc_context: RayServegRPCContext
    ) -> AsyncIterator[Any]:
        responses: asyncio.Queue[Any] = asyncio.Queue()
        call = asyncio.create_task(self._run(name, request, grpc_context, responses))
        call.add_done_callback(lambda _: responses.put_nowait(None))
        try:
            while (response := await responses.get()) is not None:
                yield response
                responses.task_done()
            await call
        finally:
            call.cancel()

    return streaming if is_streaming else unary


def build_app(args: Mapping[str, Any]) -> serve.Application:
    """Return the application. docs/ray.md lists what `args` may hold."""
    for name in args.keys() - _ARGUMENTS:
        raise ConfigurationError(f"{name} is not an argument; those are {', '.join(_ARGUMENTS)}.")
    values = {name: value for name, value in args.items() if name not in _OWN_ARGUMENTS}
    access = _access(args)
    settings = placement.with_absolute_paths(Settings(**values))
    service = tts_pb2.DESCRIPTOR.services_by_name["TextToSpeech"]
    methods = {rpc.name: _relay(rpc.name, rpc.server_streaming) for rpc in service.methods}
    replica = serve.ingress()(type("TextToSpeech", (_Replica,), methods))
    routing = RequestRouterConfig(request_router_class=AnyNodeRouter)  # type: ignore[arg-type]
    deployment = serve.deployment(
        num_replicas=placement.num_engines(settings, args.get("num_replicas")),
        ray_actor_options=placement.resources(settings),
        max_ongoing_requests=placement.MAX_CALLS,
        request_router_config=routing,
    )(replica)
    mark = placement.mark_folder(Path(settings.voice_dir)) if settings.voice_dir else None
    return deployment.bind(settings, mark, access)


def _access(args: Mapping[str, Any]) -> Access:
    """Read the keys from their files. They are no arguments, since Serve shows those."""
    origins = args.get("allow_origins", [])
    if not isinstance(origins, list):
        raise ConfigurationError("allow_origins must be a list.")
    access = Access(
        api_keys=read_key_file(args["api_key_file"]) if "api_key_file" in args else (),
        callers_file=Path(str(args["callers_file"])).absolute() if "callers_file" in args else None,
        origins=Origins(map(str, origins), is_local=False),
    )
    if not access.needs_key and args.get("allow_anonymous") is not True:
        raise ConfigurationError(
            "Ray Serve listens on every interface, so without a key anyone could speak, and add or "
            "delete voices. Give api_key_file or callers_file, or else allow_anonymous: true."
        )
    return access


def _log_through_serve() -> None:
    """Put the request log and the changes to voices into the replica's log file."""
    logger = logging.getLogger("cosyvoice_vllm")
    logger.setLevel(logging.INFO)
    logger.handlers = logging.getLogger("ray.serve").handlers
    logger.propagate = False
