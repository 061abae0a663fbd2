"""The gRPC and HTTP APIs on Ray Serve. A call, however long it streams, runs on one replica."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from fastapi import FastAPI
from ray import serve
from ray.serve.config import RequestRouterConfig

from cosyvoice_vllm.cluster import placement
from cosyvoice_vllm.cluster.relay import relayed_methods
from cosyvoice_vllm.cluster.router import AnyNodeRouter
from cosyvoice_vllm.cluster.shared_folder import check_folder, mark_folder
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError, EngineError
from cosyvoice_vllm.core.keys import read_key_file
from cosyvoice_vllm.core.settings import Limits, Settings
from cosyvoice_vllm.engine import heap
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.server.access import Access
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
            check_folder(Path(settings.voice_dir), mark)
        self.access = access
        self._callers_stamp: object = None
        self._follow_callers_file()
        self._engine = await asyncio.to_thread(Engine, settings, Limits())
        self.slot = ModelSlot()
        await self.slot.fill(self._engine, None)
        self.intake = Intake()
        self._http = make_app(self.slot, access, self.intake)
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

    def _follow_callers_file(self) -> None:
        """Read the callers file whenever it has changed, since nobody can signal every replica."""
        if self.access.callers_file is None:
            return
        try:
            status = self.access.callers_file.stat()
            stamp: object = (status.st_ino, status.st_ctime_ns)
        except OSError as error:
            stamp = error.errno
        if stamp != self._callers_stamp:
            self._callers_stamp = stamp
            self.access.reload()


def build_app(args: Mapping[str, Any]) -> serve.Application:
    """Return the application. docs/ray.md lists what `args` may hold."""
    for name in args.keys() - _ARGUMENTS:
        raise ConfigurationError(f"{name} is not an argument; those are {', '.join(_ARGUMENTS)}.")
    values = {name: value for name, value in args.items() if name not in _OWN_ARGUMENTS}
    access = _access(args)
    settings = placement.with_absolute_paths(Settings(**values))
    replica = serve.ingress()(type("TextToSpeech", (_Replica,), relayed_methods()))
    routing = RequestRouterConfig(request_router_class=AnyNodeRouter)  # type: ignore[arg-type]
    deployment = serve.deployment(
        num_replicas=placement.num_engines(settings, args.get("num_replicas")),
        ray_actor_options=placement.resources(settings),
        max_ongoing_requests=placement.MAX_CALLS,
        request_router_config=routing,
    )(replica)
    mark = mark_folder(Path(settings.voice_dir)) if settings.voice_dir else None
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
