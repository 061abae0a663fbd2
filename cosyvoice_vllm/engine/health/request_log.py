"""The request log: one line for each request, with none of its text and no voice name."""

import logging
import time
from urllib.parse import quote

from cosyvoice_vllm.core import errors
from cosyvoice_vllm.core.events import Finished, FinishReason
from cosyvoice_vllm.engine.calls import Call
from cosyvoice_vllm.engine.health import metrics

_log = logging.getLogger("cosyvoice_vllm.requests")
_REASONS = {
    errors.OverloadedError: metrics.REFUSED,
    errors.InvalidRequestError: metrics.INVALID,
    errors.ConfigurationError: metrics.INVALID,
    errors.DeadlineExceededError: metrics.TIMEOUT,
    errors.EngineError: metrics.ERROR,
    errors.VoiceStoreError: metrics.ERROR,
}


def reported_error(error: BaseException, request_id: str) -> errors.CosyVoiceError:
    """What the caller is told of an exception in its request."""
    if not isinstance(error, errors.CosyVoiceError):
        logging.getLogger(__name__).error("Request %s failed", request_id, exc_info=error)
        error = errors.EngineError(f"Synthesis failed: {error!r}")
    if isinstance(error, errors.EngineError):
        return errors.EngineError(f"{error} (request {request_id})")
    return error


def reason_of(ending: object) -> str:
    """The label in the log and the metrics for a request's result or error."""
    if isinstance(ending, Finished):
        return ending.reason
    if not isinstance(ending, BaseException):
        return FinishReason.STOP
    reasons = (reason for kind, reason in _REASONS.items() if isinstance(ending, kind))
    return next(reasons, metrics.CANCELLED)


def log_request(call: Call, reason: str) -> None:
    """Write the line for a request that has ended."""
    listener = call.listener
    fields = {
        "request": call.id,
        "kind": call.kind,
        "priority": call.priority,
        "reason": reason,
        "seconds": f"{time.monotonic() - listener.opened_at:.3f}",
        "first_audio": "-" if listener.first_audio is None else f"{listener.first_audio:.3f}",
        "audio_seconds": f"{listener.seconds:.2f}",
        "underruns": listener.num_underruns,
        "caller": _one_word(call.caller.name),
        "characters": call.num_characters,
        "trace": _one_word(call.caller.trace) or "-",
    }
    line = " ".join(f"{name}={value}" for name, value in fields.items())
    _log.log(logging.ERROR if reason == metrics.ERROR else logging.INFO, "%s", line)


def _one_word(text: str) -> str:
    """Percent-encode what could pass for another field or another line."""
    return "".join(
        character if character.isalnum() else quote(character, safe=":/", errors="replace")
        for character in text
    )
