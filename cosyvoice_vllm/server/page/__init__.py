"""Serves the browser page: static files that speak through the WebSocket.

The page is served while the model is still loading, and waits for it by itself.
"""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse

_FOLDER = Path(__file__).parent
# Stated here, because a system's own table may not know them and browsers insist.
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Cache-Control": "no-cache",
    "Content-Security-Policy": "default-src 'self'; media-src blob:; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
}
_FILES = {path.name: path for path in _FOLDER.iterdir() if path.suffix in _MEDIA_TYPES}

router = APIRouter(include_in_schema=False)


@router.get("/")
async def page() -> FileResponse:
    """Return the page's HTML."""
    return FileResponse(_FOLDER / "index.html", headers=_HEADERS, media_type="text/html")


@router.get("/page/{name}")
async def page_file(name: str) -> FileResponse:
    """Return one of the page's scripts, style sheets or icons."""
    if (path := _FILES.get(name)) is None:
        raise HTTPException(404)
    return FileResponse(path, headers=_HEADERS, media_type=_MEDIA_TYPES[path.suffix])
