"""Turns every failure into an HTTP status and a JSON body in OpenAI's shape."""

import logging
from collections.abc import Callable
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from cosyvoice_vllm.core import errors

_log = logging.getLogger(__name__)
_KINDS: dict[type[errors.CosyVoiceError], tuple[int, str]] = {
    errors.VoiceNotFoundError: (400, "voice_not_found"),  # as OpenAI answers an unknown voice
    errors.VoiceExistsError: (409, "voice_exists"),
    errors.NothingToSpeakError: (400, "nothing_to_speak"),
    errors.InvalidRequestError: (400, "invalid_request"),
    errors.ConfigurationError: (400, "not_configured"),
    errors.AuthenticationError: (401, "invalid_api_key"),
    errors.PermissionDeniedError: (403, "permission_denied"),
    errors.VoiceStoreError: (500, "voice_store_error"),
    errors.OverloadedError: (429, "overloaded"),
    errors.UnavailableError: (503, "unavailable"),
    errors.DeadlineExceededError: (504, "deadline_exceeded"),
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    409: {"x-should-retry": "false"},  # OpenAI's SDKs take a conflict for a passing one
    429: {"Retry-After": "1"},
}
_MAX_MESSAGE = 2000  # characters; a message may quote what the caller sent
_MAX_PARAM = 100


class Error(BaseModel):
    """Why a request failed."""

    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(BaseModel):
    """The body of every reply that reports a failure."""

    error: Error


def describe(error: Exception) -> dict[str, Any]:
    """Return the JSON object that reports an error in the middle of a stream."""
    return _error(*_classify(error)).model_dump()


def reply_to(error: Exception, status: int | None = None) -> JSONResponse:
    """Return the response that reports an error, with its kind's status unless one is given."""
    usual_status, message, code = _classify(error)
    return _reply(status or usual_status, message, code)


def _classify(error: Exception) -> tuple[int, str, str]:
    """Return an error's status, message and code."""
    if not isinstance(error, errors.CosyVoiceError):
        error = errors.EngineError("The server failed; its log has the cause.")
    kinds = (value for kind, value in _KINDS.items() if isinstance(error, kind))
    status, code = next(kinds, (500, "engine_error"))
    return status, str(error), code


def _error(status: int, message: str, code: str | None, param: str | None = None) -> Error:
    kind = "invalid_request_error" if status < 500 and status != 429 else "server_error"
    return Error(message=_printable(message[:_MAX_MESSAGE]), type=kind, param=param, code=code)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _reply(status: int, message: str, code: str | None, param: str | None = None) -> JSONResponse:
    body = ErrorReply(error=_error(status, message, code, param))
    return JSONResponse(body.model_dump(), status, _HEADERS.get(status))


async def _on_error(request: Request, error: Exception) -> JSONResponse:
    is_named_by_path = isinstance(error, errors.VoiceNotFoundError) and request.path_params
    return reply_to(error, 404 if is_named_by_path else None)


async def _on_invalid(request: Request, error: RequestValidationError) -> JSONResponse:
    problem = error.errors()[0]
    param = next(
        (_printable(part[:_MAX_PARAM]) for part in problem["loc"][1:2] if isinstance(part, str)),
        None,
    )
    message = f"{param or 'The request body'}: {problem['msg']}."
    if param is None:
        message += " Send a JSON object, with Content-Type: application/json."
    status = 400 if request.url.path.startswith("/v1/") else 422  # OpenAI's, or CosyVoice's
    return _reply(status, message, "invalid_request", param)


async def _on_http_error(request: Request, error: HTTPException) -> JSONResponse:
    """Report the real cause, since FastAPI turns any failure to read a body into a 400."""
    if isinstance(cause := error.__cause__, errors.CosyVoiceError):
        return reply_to(cause)
    if isinstance(cause, OSError):
        _log.error("An upload cannot be kept in the temporary folder: %s", cause)
        return reply_to(errors.UnavailableError(f"The upload cannot be kept: {cause.strerror}."))
    reply = _reply(error.status_code, f"{request.method} {request.url.path}: {error.detail}", None)
    reply.headers.update(error.headers or {})
    return reply


HANDLERS: dict[int | type[Exception], Callable[[Request, Any], Any]] = {
    errors.CosyVoiceError: _on_error,
    RequestValidationError: _on_invalid,
    HTTPException: _on_http_error,
    Exception: _on_error,
}
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorReply, "description": "The request cannot be served as it is"},
    "5XX": {"model": ErrorReply, "description": "The server failed, or is not ready"},
}
