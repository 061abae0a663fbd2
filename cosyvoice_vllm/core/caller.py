"""Who has made a request."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Caller:
    """A team or program that uses the server, as one of its requests presents it."""

    name: str = "default"  # in the metrics and the request log
    max_streams: int | None = None  # of its live streams that may be spoken at once
    can_store: bool = True  # whether it may add and remove voices
    trace: str = ""  # the request's own X-Request-Id or traceparent, for the log

    @property
    def is_operator(self) -> bool:
        """Whether it holds --api-key or --admin-key, and so keeps its voices among the shared."""
        return self.name in OPERATOR_NAMES


# The one caller of a server that has no callers file, and of the engine in a program's own process.
DEFAULT_CALLER = Caller()
ADMIN_CALLER = Caller("admin")
OPERATOR_NAMES = (DEFAULT_CALLER.name, ADMIN_CALLER.name)
