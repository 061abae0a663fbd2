"""Turns every failure into an HTTP status and a JSON body in OpenAI's shape."""

import logging
from collections.abc import Callable, Mapping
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


def describe(error: Exception) -> tuple[int, Error]:
    """Return an error's HTTP status and its JSON object."""
    if not isinstance(error, errors.CosyVoiceError):
        error = errors.EngineError("The server failed; its log has the cause.")
    kinds = (value for kind, value in _KINDS.items() if isinstance(error, kind))
    status, code = next(kinds, (500, "engine_error"))
    return status, _error(status, str(error), code)


def reply_to(error: Exception) -> JSONResponse:
    """Return the response that reports an error."""
    return _reply(*describe(error))


def timed_out(seconds: float) -> JSONResponse:
    """Return the response to a request whose body stopped arriving."""
    message = f"The caller has sent nothing for {seconds:g} s, the idle limit."
    return _reply(408, _error(408, message, "deadline_exceeded"))


def _error(status: int, message: str, code: str | None, param: str | None = None) -> Error:
    kind = "invalid_request_error" if status < 500 and status != 429 else "server_error"
    return Error(message=_printable(message[:_MAX_MESSAGE]), type=kind, param=param, code=code)


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _reply(status: int, error: Error, headers: Mapping[str, str] | None = None) -> JSONResponse:
    headers = dict(headers or {})
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    if status == 409:
        headers["x-should-retry"] = "false"  # OpenAI's SDKs take a conflict for a passing one
    if status == 429:
        headers["Retry-After"] = "1"
    return JSONResponse(ErrorReply(error=error).model_dump(), status, headers)


async def _on_error(request: Request, error: Exception) -> JSONResponse:
    status, body = describe(error)
    is_named_by_path = isinstance(error, errors.VoiceNotFoundError) and request.path_params
    return _reply(404 if is_named_by_path else status, body)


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
    return _reply(status, _error(status, message, "invalid_request", param))


async def _on_http_error(request: Request, error: HTTPException) -> JSONResponse:
    """Report the real cause, since FastAPI turns any failure to read a body into a 400."""
    if isinstance(cause := error.__cause__, errors.CosyVoiceError):
        return reply_to(cause)
    if isinstance(cause, OSError):
        _log.error("An upload cannot be kept in the temporary folder: %s", cause)
        return reply_to(errors.UnavailableError(f"The upload cannot be kept: {cause.strerror}."))
    message = f"{request.method} {request.url.path}: {error.detail}"
    return _reply(error.status_code, _error(error.status_code, message, None), error.headers)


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
