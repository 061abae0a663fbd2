"""Tells a stage that is stuck from one that is slow. Time is whatever `advance` is told."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cosyvoice_vllm.scheduler.costs import Costs

_PATIENCE = 10  # times as long as a batch should take


class FlowWatch:
    def __init__(self, costs: Costs, timeout: float) -> None:
        self._costs, self._timeout = costs, timeout
        self._limit: float | None = None
        self._seconds = 0.0
        self.is_stuck = False

    @contextmanager
    def batch(self, num_blocks: int) -> Iterator[None]:
        self._limit = max(self._timeout, _PATIENCE * self._costs.seconds(num_blocks))
        self._seconds = 0.0
        try:
            yield
        finally:
            self._limit = None

    def advance(self, seconds: float) -> str | None:
        """What is wrong, if anything."""
        self._seconds += seconds
        if self._limit is None or self._seconds <= self._limit:
            return None
        self.is_stuck = True
        return f"The flow or the vocoder is stuck: a batch has run for {self._seconds:.0f} s."


class LmWatch:
    """It looks at the requests' own lists of tokens, so a token costs nothing."""

    def __init__(self, costs: Costs, timeout: float) -> None:
        self.costs, self._timeout = costs, timeout
        self._requests: dict[object, tuple[int, Sequence[int], int]] = {}
        self._num_ended = self._num_seen = 0  # tokens
        self._seconds = self._limit = 0.0

    @contextmanager
    def request(self, num_steps: int, tokens: Sequence[int]) -> Iterator[None]:
        """`tokens` grows as the LM delivers, which may first take `num_steps`."""
        key, start = object(), len(tokens)
        self._requests[key] = num_steps, tokens, start
        try:
            yield
        finally:
            del self._requests[key]
            self._num_ended += len(tokens) - start

    def advance(self, seconds: float) -> str | None:
        """Only a token restarts the count, so callers who give up and retry hide no stall."""
        requests = self._requests.values()
        num_made = self._num_ended + sum(len(tokens) - start for _, tokens, start in requests)
        if num_made != self._num_seen:
            self._num_seen, self._seconds, self._limit = num_made, 0.0, 0.0
        elif requests:
            self._seconds += seconds
        # Reading a token of a prompt never takes longer than a whole step.
        num_unread = sum(size for size, tokens, start in requests if len(tokens) == start)
        self._limit = max(self._limit, self._timeout, num_unread * self.costs.seconds(1))
        if self._seconds <= self._limit:
            return None
        return f"The language model is stuck: it has made no token for {self._seconds:.0f} s."
