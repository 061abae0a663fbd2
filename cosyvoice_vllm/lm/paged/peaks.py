"""Finds which text token each probed attention head peaks on during a burst, for word times."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cosyvoice_vllm.lm.paged.bursts import Feed


class PeakFinder:
    """Collects one burst's queries for the feeds that probe `heads`, and scores them at its end."""

    def __init__(
        self, feeds: Sequence[Feed], heads: Sequence[int], queries: Tensor, cache: Tensor
    ) -> None:
        """`queries` is [layers, inputs, heads, size], and holds those of the latest step."""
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
