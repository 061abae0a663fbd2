"""A burst is several decode steps of the LM for one batch, with no scheduling in between."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from cosyvoice_vllm.lm.sampling import Row

MAX_STEPS = 8
_MAX_SECONDS = 0.04  # a new request waits for the burst under way


@dataclass
class Feed:
    """Holds one request's part in a burst: the positions to compute, and its KV blocks."""

    row: Row
    kv_blocks: list[int]  # enough for its tokens, and for MAX_STEPS - 1 more
    start: int = 0  # the positions that the first step computes
    end: int = 0
    num_logprobs: int | None = None  # of the likeliest tokens, if the request wants any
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

    def probed_slots(self, size: int) -> list[int]:
        """Return the KV cache slots of the probed positions, for KV blocks of this `size`."""
        probe = self.row.request.probe
        if probe and not self._slots:
            self._slots = [self.kv_blocks[at // size] * size + at % size for at in probe.positions]
        return self._slots

    def inputs(self) -> list[int]:
        """Return the token ids at the positions from `start` to `end`."""
        prompt = self.row.request.prompt
        after = slice(max(0, self.start - len(prompt)), max(0, self.end - len(prompt)))
        return [*prompt[self.start : self.end], *self.row.generated[after]]


@dataclass(frozen=True)
class Burst:
    """Holds a burst's results: its tokens, and any logits and attention peaks asked for."""

    tokens: list[list[int]]  # for each feed. What follows a request's end means nothing
    logits: list[Tensor] = field(default_factory=list)  # [feeds, outputs] for each step
    peaks: dict[int, list[list[int]]] = field(default_factory=dict)  # of the feeds with a probe


def burst_length(feeds: Sequence[Feed], context: int, step_seconds: float) -> int:
    """Choose how many steps the next burst takes.

    It ends as soon as a first chunk has its tokens, or no request needs more.
    """
    most = min(MAX_STEPS, int(_MAX_SECONDS / max(step_seconds, 1e-6)))
    needed = 1
    for feed in feeds:
        if not feed.draws_tokens:
            return 1
        request = feed.row.request
        num_made = len(feed.row.generated)
        if num_made < request.urgency.num_awaited:
            most = min(most, request.urgency.num_awaited - num_made)
        most = min(most, context - feed.end)
        needed = max(needed, request.max_tokens - num_made)
    return max(1, min(most, needed))


class PeakFinder:
    """Finds which text token each probed attention head peaks on during a burst, for word times.

    It collects the queries of the feeds that probe `heads`, and scores them at the burst's end.
    """

    def __init__(
        self, feeds: Sequence[Feed], heads: Sequence[int], queries: Tensor, cache: Tensor
    ) -> None:
        """Prepare for one burst. Each step rewrites `queries`, [layers, inputs, heads, size]."""
        self._queries = queries
        self._cache = cache
        self.rows = [index for index, feed in enumerate(feeds) if feed.probed_heads == heads]
        slots = [feeds[row].probed_slots(cache.shape[2]) for row in self.rows]
        table = np.empty((len(slots), max(map(len, slots))), np.int64)
        for line, own in zip(table, slots, strict=True):
            line[: len(own)] = own
            line[len(own) :] = own[0]  # of equal peaks, the first counts
        last_inputs = np.cumsum([feed.end - feed.start for feed in feeds])[self.rows] - 1
        self._slots = torch.from_numpy(table).to(cache.device)
        self._inputs = torch.tensor([last_inputs.tolist(), self.rows], device=cache.device)
        places = [divmod(head, queries.shape[2]) for head in heads]
        self._layers, self._heads = torch.tensor(places, device=cache.device).unbind(1)
        self._steps: list[Tensor] = []

    def keep_step(self) -> None:
        """Keep the probed heads' queries of the step that has just run.

        The first step's inputs lie end to end. In the others, each row has one.
        """
        inputs = self._inputs[min(len(self._steps), 1), :, None]
        self._steps.append(self._queries[self._layers, inputs, self._heads])

    def peaks(self) -> list[list[list[int]]]:
        """Return the index of the most attended position, by row, step and head."""
        key_heads = self._heads // (self._queries.shape[2] // self._cache.shape[4])
        keys = self._cache.flatten(1, 2)[self._layers, self._slots[:, :, None], 0, key_heads]
        scores = torch.einsum("srhd,rthd->rsht", torch.stack(self._steps).float(), keys.float())
        return scores.argmax(3).tolist()
