"""A burst is several steps of the LM for one set of requests."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from cosyvoice_vllm.lm.sampling import Row

MAX_STEPS = 8
_MAX_SECONDS = 0.04  # a new request waits for the burst under way


@dataclass
class Feed:
    """One request's part in a burst of steps."""

    row: Row
    blocks: list[int]  # of the cache: enough for its tokens, and for MAX_STEPS - 1 more
    start: int = 0  # the positions that the first step computes
    end: int = 0
    _slots: list[int] = field(default_factory=list)

    @property
    def draws_tokens(self) -> bool:
        """Not while a long prompt is still being fed."""
        return self.end == len(self.row.request.prompt) + len(self.row.generated)

    @property
    def probed_heads(self) -> tuple[int, ...]:
        probe = self.row.request.probe
        return probe.heads if probe and self.draws_tokens else ()

    def probed_slots(self, block_size: int) -> list[int]:
        """Where in the cache its probe's positions are."""
        if not self._slots and (probe := self.row.request.probe):
            places = (divmod(position, block_size) for position in probe.positions)
            self._slots = [self.blocks[block] * block_size + rest for block, rest in places]
        return self._slots

    def inputs(self) -> list[int]:
        prompt, generated = self.row.request.prompt, self.row.generated
        after = slice(max(0, self.start - len(prompt)), max(0, self.end - len(prompt)))
        return [*prompt[self.start : self.end], *generated[after]]


@dataclass(frozen=True)
class Burst:
    tokens: list[list[int]]  # for each feed. What follows a request's end means nothing
    logits: list[Tensor] = field(default_factory=list)  # [feeds, outputs] for each step
    peaks: dict[int, list[list[int]]] = field(default_factory=dict)  # of the feeds with a probe


def burst_length(feeds: Sequence[Feed], context: int, step_seconds: float) -> int:
    """It ends as soon as a first chunk has its tokens, or no request needs more."""
    most, needed = min(MAX_STEPS, int(_MAX_SECONDS / max(step_seconds, 1e-6))), 1
    for feed in feeds:
        if not feed.draws_tokens:
            return 1
        request, num_made = feed.row.request, len(feed.row.generated)
        if num_made < request.num_awaited:
            most = min(most, request.num_awaited - num_made)
        most, needed = min(most, context - feed.end), max(needed, request.max_tokens - num_made)
    return max(1, min(most, needed))
