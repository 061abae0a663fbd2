"""The native gRPC API on Ray Serve. A call, however long it streams, runs on one replica."""

import asyncio
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from ray import serve

from cosyvoice_vllm.cluster import placement
from cosyvoice_vllm.cluster.relay import relayed_methods
from cosyvoice_vllm.cluster.shared_folder import check_folder, mark_folder
from cosyvoice_vllm.core.environment import keep_private
from cosyvoice_vllm.core.errors import ConfigurationError, EngineError
from cosyvoice_vllm.core.keys import read_key_file
from cosyvoice_vllm.core.settings import Limits, Settings
from cosyvoice_vllm.engine import heap
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.grpc.service import TextToSpeech
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.model_slot import ModelSlot

_OWN_ARGUMENTS = "num_replicas", "api_key_file"
_ARGUMENTS = [*(field.name for field in fields(Settings)), *_OWN_ARGUMENTS]


class _Replica:
    _engine: Engine | None = None

    async def __init__(  # type: ignore[misc]
        self, settings: Settings, mark: bytes | None, access: Access
    ) -> None:
        keep_private()
        self.access = access
        if settings.voice_dir and mark:
            check_folder(Path(settings.voice_dir), mark)
        self._engine = await asyncio.to_thread(Engine, settings, Limits())
        slot = ModelSlot()
        await slot.fill(self._engine, None)
        self.service = TextToSpeech(slot, Intake())
        heap.freeze()

    async def check_health(self) -> None:
        if self._engine is not None and not self._engine.is_healthy:
            raise EngineError("The engine has died.")

    def __del__(self) -> None:
        if self._engine is not None:
            self._engine.close()


def build_app(args: Mapping[str, Any]) -> serve.Application:
    """`args` holds the arguments of `Synthesizer`, `num_replicas` and `api_key_file`."""
    for name in args.keys() - _ARGUMENTS:
        raise ConfigurationError(f"{name} is not an argument; those are {', '.join(_ARGUMENTS)}.")
    values = {name: value for name, value in args.items() if name not in _OWN_ARGUMENTS}
    # Keys are no argument themselves, since Ray Serve shows its configuration.
    access = Access(api_keys=read_key_file(args["api_key_file"]) if "api_key_file" in args else ())
    settings = placement.with_absolute_paths(Settings(**values))
    deployment = serve.deployment(
        num_replicas=placement.num_engines(settings, args.get("num_replicas")),
        ray_actor_options=placement.resources(settings),
        max_ongoing_requests=placement.MAX_CALLS,
    )(type("TextToSpeech", (_Replica,), relayed_methods()))
    mark = mark_folder(Path(settings.voice_dir)) if settings.voice_dir else None
    return deployment.bind(settings, mark, access)
