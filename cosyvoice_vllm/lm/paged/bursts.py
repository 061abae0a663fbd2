"""A burst is several decode steps of the LM for one batch, with no scheduling in between."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from torch import Tensor

from cosyvoice_vllm.lm.sampling import Row

MAX_STEPS = 8
_MAX_SECONDS = 0.04  # a new request waits for the burst under way


@dataclass
class Feed:
    """One request's part in a burst: the positions to compute, and the KV blocks that it owns."""

    row: Row
    kv_blocks: list[int]  # enough for its tokens, and for MAX_STEPS - 1 more
    start: int = 0  # the positions that the first step computes
    end: int = 0
    _slots: list[int] = field(default_factory=list)

    @property
    def draws_tokens(self) -> bool:
        """Whether this step samples a token. False during chunked prefill."""
        return self.end == len(self.row.request.prompt) + len(self.row.generated)

    @property
    def probed_heads(self) -> tuple[int, ...]:
        """The attention heads whose peaks this burst must report, for word times."""
        probe = self.row.request.probe
        return probe.heads if probe and self.draws_tokens else ()

    def probed_slots(self, block_size: int) -> list[int]:
        """The KV cache slots of the prompt positions that the probe watches."""
        probe = self.row.request.probe
        if probe and not self._slots:
            places = (divmod(position, block_size) for position in probe.positions)
            self._slots = [self.kv_blocks[block] * block_size + rest for block, rest in places]
        return self._slots

    def inputs(self) -> list[int]:
        """The token ids at the positions from `start` to `end`."""
        prompt = self.row.request.prompt
        after = slice(max(0, self.start - len(prompt)), max(0, self.end - len(prompt)))
        return [*prompt[self.start : self.end], *self.row.generated[after]]


@dataclass(frozen=True)
class Burst:
    """What a burst has produced."""

    tokens: list[list[int]]  # for each feed. What follows a request's end means nothing
    logits: list[Tensor] = field(default_factory=list)  # [feeds, outputs] for each step
    peaks: dict[int, list[list[int]]] = field(default_factory=dict)  # of the feeds with a probe


def burst_length(feeds: Sequence[Feed], context: int, step_seconds: float) -> int:
    """How many steps the next burst takes.

    It ends as soon as a first chunk has its tokens, or no request needs more.
    """
    most = min(MAX_STEPS, int(_MAX_SECONDS / max(step_seconds, 1e-6)))
    needed = 1
    for feed in feeds:
        if not feed.draws_tokens:
            return 1
        request = feed.row.request
        num_made = len(feed.row.generated)
        if num_made < request.num_awaited:
            most = min(most, request.num_awaited - num_made)
        most = min(most, context - feed.end)
        needed = max(needed, request.max_tokens - num_made)
    return max(1, min(most, needed))
