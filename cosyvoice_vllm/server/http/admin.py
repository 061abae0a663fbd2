"""Serves the routes that load and unload the model."""

import asyncio
from typing import Literal

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel, ConfigDict

from cosyvoice_vllm.server.access import Access, bearer_key
from cosyvoice_vllm.server.http.bodies import BoundedRoute
from cosyvoice_vllm.server.model_slot import ModelSlot


class NoFields(BaseModel):
    """An empty body. One that names another model is refused rather than ignored."""

    model_config = ConfigDict(extra="forbid")


class ModelState(BaseModel):
    """Whether the model is loaded now."""

    status: Literal["loaded", "unloaded"]


def make_router(slot: ModelSlot, access: Access) -> APIRouter:
    """Return the routes, which take only the admin key."""

    async def check_key(request: Request) -> None:
        access.check_admin(bearer_key(request.headers.get("authorization")))

    router = APIRouter(
        tags=["Administration"], route_class=BoundedRoute, dependencies=[Depends(check_key)]
    )

    @router.post("/v1/models/load")
    async def load_model(body: NoFields | None = None) -> ModelState:
        """Load the server's model again. The reply comes once it can speak."""
        await asyncio.shield(slot.load())
        return ModelState(status="loaded")

    @router.post("/v1/models/unload")
    async def unload_model(body: NoFields | None = None) -> ModelState:
        """End the open utterances and free the model's memory."""
        await asyncio.shield(slot.unload())
        return ModelState(status="unloaded")

    return router
