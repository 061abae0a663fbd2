"""Everything that the HTTP port serves."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline

from cosyvoice_vllm.server import page
from cosyvoice_vllm.server.access import Access
from cosyvoice_vllm.server.http import admin, errors, inference, speech, status, voices, websocket
from cosyvoice_vllm.server.http.guard import Guard
from cosyvoice_vllm.server.intake import Intake
from cosyvoice_vllm.server.model_slot import ModelSlot

_ROUTERS = [
    speech.make_router,
    voices.make_router,
    inference.make_router,
    status.make_router,
    websocket.make_router,
    page.make_router,
]


def make_app(engine: ModelSlot, access: Access, intake: Intake | None = None) -> FastAPI:
    app = FastAPIOffline(
        title="cosyvoice-vllm",
        version=version("cosyvoice-vllm"),
        redoc_url=None,  # it fetches a logo from another host
        static_url="/docs/static",
        exception_handlers=errors.HANDLERS,
        responses=errors.RESPONSES,
    )
    app.state.intake = intake or Intake()
    for make_router in _ROUTERS:
        app.include_router(make_router(engine))
    app.include_router(admin.make_router(engine, access))
    app.add_middleware(Guard, access, app.state.intake)
    if access.origins.allowed:  # outside the guard, since a preflight carries no key
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins.allowed,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    if access.api_keys or access.admin_key:
        _declare_key(app)
    return app


def _declare_key(app: FastAPI) -> None:
    """Gives /docs its Authorize button. FastAPI keeps the schema that it has built."""
    schema = app.openapi()
    schema["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    schema["security"] = [{"key": []}]
