"""Tells a stage that is stuck from one that is slow. Time is whatever `advance` is told."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cosyvoice_vllm.scheduler.costs import Costs

_PATIENCE = 10  # times as long as a batch should take


class FlowWatch:
    """Detects a batch of the flow or the vocoder that does not end."""

    def __init__(self, costs: Costs, timeout: float) -> None:
        self._costs = costs
        self._timeout = timeout
        self._limit: float | None = None
        self._seconds = 0.0
        self.is_stuck = False

    @contextmanager
    def batch(self, num_blocks: int) -> Iterator[None]:
        """Watch a batch for as long as the `with` body runs."""
        self._limit = max(self._timeout, _PATIENCE * self._costs.seconds(num_blocks))
        self._seconds = 0.0
        try:
            yield
        finally:
            self._limit = None

    def advance(self, seconds: float) -> str | None:
        """Let `seconds` pass. Return a message if the batch is stuck."""
        self._seconds += seconds
        if self._limit is None or self._seconds <= self._limit:
            return None
        self.is_stuck = True
        return f"The flow or the vocoder is stuck: a batch has run for {self._seconds:.0f} s."


class LmWatch:
    """Detects an LM that has requests and makes no token.

    It looks at the requests' own lists of tokens, so watching adds no work for each token.
    """

    def __init__(self, costs: Costs, timeout: float) -> None:
        self.costs = costs
        self._timeout = timeout
        self._requests: dict[object, tuple[int, Sequence[int], int]] = {}
        self._num_ended = self._num_seen = 0  # tokens
        self._seconds = self._limit = 0.0

    @contextmanager
    def request(self, num_steps: int, tokens: Sequence[int]) -> Iterator[None]:
        """Watch a request whose prompt has `num_steps` tokens, and whose output joins `tokens`."""
        key = object()
        start = len(tokens)
        self._requests[key] = num_steps, tokens, start
        try:
            yield
        finally:
            del self._requests[key]
            self._num_ended += len(tokens) - start

    def advance(self, seconds: float) -> str | None:
        """Let `seconds` pass. Return a message if the LM is stuck.

        Only a token restarts the count, so callers who give up and retry hide no stall.
        """
        requests = self._requests.values()
        num_made = self._num_ended + sum(len(tokens) - start for _, tokens, start in requests)
        if num_made != self._num_seen:
            self._num_seen = num_made
            self._seconds = 0.0
            self._limit = 0.0
        elif requests:
            self._seconds += seconds
        # Reading a token of a prompt never takes longer than a whole step.
        num_unread = sum(size for size, tokens, start in requests if len(tokens) == start)
        self._limit = max(self._limit, self._timeout, num_unread * self.costs.seconds(1))
        if self._seconds <= self._limit:
            return None
        return f"The language model is stuck: it has made no token for {self._seconds:.0f} s."
