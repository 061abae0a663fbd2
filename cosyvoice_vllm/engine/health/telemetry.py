"""What an operator sees of requests: the Prometheus metrics and the request log.

docs/operating.md lists both. Neither holds any of a request's text, or a voice's name.
"""

import logging
import time
from urllib.parse import quote

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from cosyvoice_vllm.core import errors
from cosyvoice_vllm.core.events import Finished, FinishReason
from cosyvoice_vllm.core.options import Priority
from cosyvoice_vllm.engine.request.handles import Call

_log = logging.getLogger("cosyvoice_vllm.requests")
_REFUSED = "refused"
_ERROR = "error"
# The label of a request that ends in an error. The first kind that fits counts.
_FAILURES = {
    errors.OverloadedError: _REFUSED,
    errors.InvalidRequestError: "invalid",
    errors.ConfigurationError: "invalid",
    errors.DeadlineExceededError: "timeout",
    errors.EngineError: _ERROR,
    errors.VoiceStoreError: _ERROR,
    BaseException: "cancelled",
}
_SECONDS = (0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1, 2, 5, 10, 30, 120)
_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Metrics:
    """One engine's counters, gauges and histograms. The gauges are set when they are scraped."""

    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(f"cosyvoice_{name}", meaning, labels, registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"cosyvoice_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"cosyvoice_{name}", meaning, buckets=buckets, registry=registry)

        self.active_streams = gauge("active_streams", "Open utterances")
        self.capacity = gauge("capacity_streams", "Live streams that may be spoken at once")
        self.queue_depth = gauge("queue_depth", "Utterances that wait for admission", "priority")
        self.lm_requests = gauge("lm_requests", "Requests in the language model")
        self.pages = gauge("cache_pages", "Pages of the flow cache")
        self.pages_in_use = gauge("cache_pages_in_use", "Pages that open utterances hold")
        self.finished = counter("finished_requests", "Requests that have ended", "reason")
        self.refused = counter("refused_requests", "Requests refused for overload", "priority")
        self.underruns = counter("underruns", "Chunks made after their listener had run dry")
        self.retakes = counter("retakes", "Times that tokens were drawn again after a fault")
        self.audio = counter("audio_seconds", "Audio made")
        self.caller_requests = counter("caller_requests", "A caller's ended requests", "caller")
        self.caller_characters = counter("caller_characters", "Their text", "caller")
        self.caller_audio = counter("caller_audio_seconds", "Their audio", "caller")
        self.first_audio = histogram(
            "first_audio_seconds", "From opening a live stream to its first audio", _SECONDS
        )
        self.batch_size = histogram("batch_size", "Segments in a flow batch", _SIZES)
        self.batch_seconds = histogram("batch_seconds", "Time of a flow batch", _SECONDS)
        # A series that starts at its first event would hide that event from rate().
        for reason in (*FinishReason, *_FAILURES.values()):
            if reason not in (FinishReason.OTHER, _REFUSED):
                self.finished.labels(reason)
        for priority in Priority:
            self.refused.labels(priority)

    def count(self, call: Call, reason: str) -> None:
        """Count a request that has ended."""
        if reason == _REFUSED:
            self.refused.labels(call.priority).inc()
            return
        self.finished.labels(reason).inc()
        name = call.caller.name
        self.caller_requests.labels(name).inc()
        self.caller_characters.labels(name).inc(call.num_characters)
        self.caller_audio.labels(name).inc(call.listener.seconds)


def reason_of(ending: object) -> str:
    """The label in the log and the metrics for a request's result or error."""
    if isinstance(ending, Finished):
        return ending.reason
    if not isinstance(ending, BaseException):
        return FinishReason.STOP
    return next(reason for kind, reason in _FAILURES.items() if isinstance(ending, kind))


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
    _log.log(logging.ERROR if reason == _ERROR else logging.INFO, "%s", line)


def _one_word(text: str) -> str:
    """Percent-encode what could pass for another field or another line."""
    return "".join(
        character if character.isalnum() else quote(character, safe=":/", errors="replace")
        for character in text
    )
