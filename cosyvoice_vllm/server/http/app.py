"""Assembles the routes and the middleware into the HTTP port's ASGI application."""

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from cosyvoice_vllm.core.version import VERSION
from cosyvoice_vllm.server import page
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.http import admin, errors, inference, speech, status, voices, websocket
from cosyvoice_vllm.server.http.guard import Guard
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.model_slot import ModelSlot


def make_app(slot: ModelSlot, access: Access, intake: Intake) -> FastAPI:
    """Return the ASGI application, with every route behind the guard."""
    app = FastAPIOffline(
        title="cosyvoice-vllm",
        version=VERSION,
        redoc_url=None,  # it fetches a logo from another host
        static_url="/docs/static",
        exception_handlers=errors.HANDLERS,
        responses=errors.RESPONSES,
    )
    app.include_router(speech.router)
    app.include_router(voices.router)
    app.include_router(inference.router)
    app.include_router(status.make_router(slot))
    app.include_router(websocket.router)
    app.include_router(page.router)
    app.include_router(admin.make_router(slot, access))
    app.add_middleware(Guard, slot, access, intake)
    if access.origins.allowed:  # outside the guard, since a preflight carries no key
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins.allowed,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    if access.needs_key or access.has_admin:
        _declare_key(app)
    return app


def _declare_key(app: FastAPI) -> None:
    """Give /docs its Authorize button. FastAPI keeps the schema that it has built."""
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}]
