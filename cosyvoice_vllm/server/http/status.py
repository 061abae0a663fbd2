"""Serves the health checks, the metrics and the list of models."""

import asyncio
import re
import time
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Info, generate_latest
from pydantic import BaseModel

from cosyvoice_vllm.core.caller import ADMIN_CALLER, OPERATOR_NAMES, Caller
from cosyvoice_vllm.core.errors import UnavailableError
from cosyvoice_vllm.core.version import VERSION
from cosyvoice_vllm.server.http.guard import CurrentSession
from cosyvoice_vllm.server.model_slot import ModelSlot

_FOR_EVERYONE = (b"#", b"cosyvoice_ready", b"cosyvoice_build_info")
_CALLER_LABEL = re.compile(rb'[{,]caller="([^"]*)"')


class Health(BaseModel):
    """What a server that is ready is running."""

    status: str = "ok"
    version: str
    model: str
    backend: str
    device: str
    lm_dtype: str
    acoustic_dtype: str
    vocoder_dtype: str
    lm_worker: str
    arrangement: str
    has_plain_ops: bool
    clip_device: str
    fallbacks: list[str]


class Liveness(BaseModel):
    """The answer of a server that needs no restart."""

    status: str = "ok"


class Model(BaseModel):
    """A model, as OpenAI's API describes one."""

    object: str = "model"
    id: str
    created: int
    owned_by: str = "cosyvoice-vllm"


class ModelList(BaseModel):
    """The list of models, in OpenAI's shape."""

    object: str = "list"
    data: list[Model]


class AudioModelList(ModelList):
    """The list of models, with the field that Open WebUI reads."""

    models: list[Model]  # the same, where Open WebUI looks


def make_router(slot: ModelSlot) -> APIRouter:
    """Return the routes. The health checks and the metrics never wait for the model."""
    router = APIRouter(tags=["Status"])
    # Its own thread, so that no other work can keep a probe waiting.
    thread = ThreadPoolExecutor(1, "cosyvoice-status")
    started_at = int(time.time())
    registry = CollectorRegistry()
    Info("cosyvoice_build", "The server's release", registry=registry).info({"version": VERSION})
    ready = Gauge("cosyvoice_ready", "Whether the server is ready", registry=registry)
    ready.set_function(lambda: slot.not_ready is None)

    @router.get("/health")
    async def health() -> Health:
        """Answer 200 when the server can speak, and 503 when it cannot."""
        if cause := slot.not_ready:
            raise UnavailableError(cause)
        info = await asyncio.wrap_future(thread.submit(slot.present().info))
        return Health.model_validate(info, from_attributes=True)

    @router.get("/health/live")
    async def liveness() -> Liveness:
        """Answer 200, or 503 when the process needs a restart."""
        if cause := slot.failure:
            raise UnavailableError(cause)
        return Liveness()

    @router.get("/metrics", response_class=Response)
    async def metrics(session: CurrentSession) -> Response:
        """Return the metrics that the caller may see, in Prometheus's text format."""
        caller = session.caller

        def render() -> bytes:
            engine = slot.engine
            text = generate_latest(registry) + (b"" if engine is None else engine.metrics())
            return b"".join(line for line in text.splitlines(True) if _may_see(caller, line))

        return Response(
            await asyncio.wrap_future(thread.submit(render)), media_type=CONTENT_TYPE_LATEST
        )

    @router.get("/v1/models")
    async def list_models() -> ModelList:
        """List the one model that is loaded. A speech request may name any model."""
        await slot.wait()
        info = await asyncio.to_thread(slot.present().info)
        return ModelList(data=[Model(id=info.model, created=started_at)])

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(model: str) -> Model:
        """Describe the loaded model, under whichever name is asked for, as in a speech request."""
        await slot.wait()
        return Model(id=model, created=started_at)

    @router.get("/v1/audio/models")
    async def list_audio_models() -> AudioModelList:
        """List the loaded model, in the shape that Open WebUI reads."""
        models = (await list_models()).data
        return AudioModelList(data=models, models=models)

    return router


def _may_see(caller: Caller, line: bytes) -> bool:
    """Whether a line of the metrics is for this caller. Only the admin sees them all.

    A caller from the file sees no totals either, since it could subtract its own share.
    """
    if caller.name == ADMIN_CALLER.name or line.startswith(_FOR_EVERYONE):
        return True
    label = _CALLER_LABEL.search(line)
    if caller.is_operator:
        return label is None or label[1].decode() in OPERATOR_NAMES
    return label is not None and label[1].decode() == caller.name
