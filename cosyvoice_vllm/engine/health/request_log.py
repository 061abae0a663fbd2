"""The request log: one line for each request, with none of its text and no voice name."""

import logging
import secrets
import time

from cosyvoice_vllm.core import errors
from cosyvoice_vllm.core.events import Finished, FinishReason
from cosyvoice_vllm.engine.health import metrics
from cosyvoice_vllm.scheduler.jobs import Listener

_log = logging.getLogger("cosyvoice_vllm.requests")
_REASONS = {
    errors.OverloadedError: metrics.REFUSED,
    errors.InvalidRequestError: metrics.INVALID,
    errors.ConfigurationError: metrics.INVALID,
    errors.DeadlineExceededError: metrics.TIMEOUT,
    errors.EngineError: metrics.ERROR,
    errors.VoiceStoreError: metrics.ERROR,
}


def new_request_id() -> str:
    """A random id, by which a caller's reply and the log line can be matched."""
    return secrets.token_hex(8)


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


def log_request(request_id: str, listener: Listener, kind: str, priority: str, reason: str) -> None:
    """Write the line for a request that has ended."""
    first_audio = listener.first_audio
    _log.log(
        logging.ERROR if reason == metrics.ERROR else logging.INFO,
        "request=%s kind=%s priority=%s reason=%s seconds=%.3f first_audio=%s audio_seconds=%.2f "
        "underruns=%d",
        request_id,
        kind,
        priority,
        reason,
        time.monotonic() - listener.opened_at,
        "-" if first_audio is None else f"{first_audio:.3f}",
        listener.seconds,
        listener.num_underruns,
    )
