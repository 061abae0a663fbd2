"""The routes for health checks, metrics and the list of models."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, generate_latest
from pydantic import BaseModel

from cosyvoice_vllm.core.errors import UnavailableError
from cosyvoice_vllm.server.model_slot import ModelSlot


class Health(BaseModel):
    status: str = "ok"
    model: str
    backend: str
    device: str


class Liveness(BaseModel):
    status: str = "ok"


class Model(BaseModel):
    object: str = "model"
    id: str
    created: int
    owned_by: str = "cosyvoice-vllm"


class ModelList(BaseModel):
    object: str = "list"
    data: list[Model]


class AudioModelList(ModelList):
    models: list[Model]  # the same, where Open WebUI looks


def make_router(slot: ModelSlot) -> APIRouter:
    """Return the routes. The health checks and the metrics never wait for the model."""
    router = APIRouter(tags=["Status"])
    # Its own thread, so that no other work can keep a probe waiting.
    thread = ThreadPoolExecutor(1, "cosyvoice-status")
    started_at = int(time.time())
    registry = CollectorRegistry()
    ready = Gauge("cosyvoice_ready", "Whether the server is ready", registry=registry)
    ready.set_function(lambda: slot.not_ready is None)

    @router.get("/health")
    async def health() -> Health:
        """200 when the server can speak, and 503 when it cannot."""
        if cause := slot.not_ready:
            raise UnavailableError(cause)
        info = await asyncio.wrap_future(thread.submit(slot.present().info))
        return Health(model=info.model, backend=info.backend, device=info.device)

    @router.get("/health/live")
    async def liveness() -> Liveness:
        """503 only when the process needs a restart."""
        if cause := slot.failure:
            raise UnavailableError(cause)
        return Liveness()

    @router.get("/metrics", response_class=Response)
    async def metrics() -> Response:
        """The metrics, in Prometheus's text format."""
        loaded = slot.engine
        of_engine = (
            b"" if loaded is None else await asyncio.wrap_future(thread.submit(loaded.metrics))
        )
        return Response(generate_latest(registry) + of_engine, media_type=CONTENT_TYPE_LATEST)

    @router.get("/v1/models")
    async def list_models() -> ModelList:
        """The one model that is loaded. A speech request may name any model."""
        info = await asyncio.to_thread((await slot).info)
        return ModelList(data=[Model(id=info.model, created=started_at)])

    @router.get("/v1/models/{model:path}")
    async def retrieve_model(model: str) -> Model:
        """The loaded model, under whichever name is asked for, as in a speech request."""
        await slot
        return Model(id=model, created=started_at)

    @router.get("/v1/audio/models")
    async def list_audio_models() -> AudioModelList:
        """The same list, for Open WebUI."""
        models = (await list_models()).data
        return AudioModelList(data=models, models=models)

    return router
