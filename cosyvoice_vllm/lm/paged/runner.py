"""Advances a batch of requests by several tokens, without returning to the host in between."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cosyvoice_vllm.gpu.graphs import Graph, GraphPool, padded_size
from cosyvoice_vllm.lm.backend import MAX_CONTEXT
from cosyvoice_vllm.lm.paged.bursts import MAX_STEPS, Burst, Feed, PeakFinder
from cosyvoice_vllm.lm.paged.network import PagedQwen
from cosyvoice_vllm.lm.paged.ops import HISTORY, LAST_INPUT, NEXT_POSITION, NO_POSITION, Batch, Ops
from cosyvoice_vllm.lm.sampling import rule_table

_GRAPH_SIZES = (16, 32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536)


class Runner:
    """Runs bursts of LM steps for a batch of requests: as CUDA graphs on a GPU, else eagerly.

    Between bursts the device holds only the KV cache, so any request may join or leave then.
    """

    @torch.inference_mode()
    def __init__(
        self, model: PagedQwen, ops: Ops, cache: Tensor, max_rows: int, max_inputs: int
    ) -> None:
        self._model = model
        self._ops = ops
        self._cache = cache
        self._config = model.config.sampling
        device = cache.device
        self._first_drawn = HISTORY + self._config.window
        shapes = (
            ((max_inputs, 3), torch.int64),
            ((max_rows, self._first_drawn + MAX_STEPS), torch.int64),
            ((max_rows, -(-MAX_CONTEXT // cache.shape[2])), torch.int64),
            ((max_rows, MAX_STEPS), torch.float64),
        )
        self._staged = [torch.zeros(s, dtype=d, pin_memory=cache.is_cuda) for s, d in shapes]
        self._tables = [table.to(device) for table in self._staged]
        self._hidden = cache.new_zeros(max_inputs, model.config.width)
        self._queries = cache.new_empty(len(cache), *self._hidden.shape)
        num_outputs = model.config.vocabulary.num_outputs
        self._logits = cache.new_zeros(max_rows, num_outputs, dtype=torch.float32)
        self._feeding: dict[int, Graph[None]] = {}
        self._drawing: dict[int, Graph[None]] = {}
        if cache.is_cuda:
            self._capture(max_rows, max_inputs)

    @torch.inference_mode()
    def run(self, feeds: Sequence[Feed], num_steps: int, keeps_logits: bool = False) -> Burst:
        """Feed each request's new inputs, and then sample and feed back `num_steps` tokens."""
        num_inputs = padded_size(sum(feed.end - feed.start for feed in feeds), self._feeding)
        num_rows = padded_size(len(feeds), self._drawing)
        self._stage(feeds, num_rows, max(num_inputs, num_rows))
        rules = rule_table([feed.row for feed in feeds], num_rows, self._config, self._cache.device)
        finders = self._peak_finders(feeds)
        logits = []
        for step in range(num_steps):
            size = num_rows if step else num_inputs
            if size in self._feeding:
                self._feeding[size].replay()
            else:
                self._feed(size)
            if rules is None and num_rows in self._drawing:
                self._drawing[num_rows].replay()
            else:
                self._draw(num_rows, rules)
            for finder in finders:
                finder.keep_step()
            if keeps_logits:
                logits.append(self._logits[: len(feeds)].clone())
        peaks = {row: own for f in finders for row, own in zip(f.rows, f.peaks(), strict=True)}
        drawn: list[list[int]]
        drawn = self._tables[1][: len(feeds), self._first_drawn :][:, :num_steps].tolist()
        tokens = [own if feed.draws_tokens else [] for own, feed in zip(drawn, feeds, strict=True)]
        return Burst(tokens, logits, peaks)

    def _peak_finders(self, feeds: Sequence[Feed]) -> list[PeakFinder]:
        queries = self._queries.unflatten(2, (-1, self._model.config.head_size))
        wanted = {feed.probed_heads for feed in feeds} - {()}
        return [PeakFinder(feeds, heads, queries, self._cache) for heads in wanted]

    def _stage(self, feeds: Sequence[Feed], num_rows: int, num_inputs: int) -> None:
        """Lay the feeds out as the tables of a `Batch`, and send those to the device."""
        inputs, rows, kv_blocks, draws = (table.numpy() for table in self._staged)
        inputs[:num_inputs] = (0, NO_POSITION, -1)
        rows[:num_rows] = 0
        rows[:num_rows, NEXT_POSITION] = NO_POSITION
        entries: list[tuple[int, int, int]] = []
        for index, feed in enumerate(feeds):
            request = feed.row.request
            made = feed.row.generated
            entries += [(t, at, index) for at, t in enumerate(feed.inputs(), feed.start)]
            rows[index, : self._first_drawn] = [
                len(entries) - 1,
                feed.end if feed.draws_tokens else NO_POSITION,
                0,
                request.min_tokens - len(made),
                *feed.row.recent(self._config),
            ]
            kv_blocks[index, : len(feed.kv_blocks)] = feed.kv_blocks
            own = feed.row.draws[len(made) : len(made) + MAX_STEPS]
            draws[index, : len(own)] = own
        if entries:
            inputs[: len(entries)] = np.array(entries)
        sizes = num_inputs, num_rows, num_rows, num_rows
        for table, staged, size in zip(self._tables, self._staged, sizes, strict=True):
            table[:size].copy_(staged[:size], non_blocking=True)

    def _feed(self, num_inputs: int) -> None:
        inputs, *others = self._tables
        batch = Batch(inputs[:num_inputs], *others)
        tokens, positions, _ = batch.inputs.unbind(1)
        queries = self._queries[:, :num_inputs]
        hidden = self._model(tokens, positions, self._ops, self._cache, batch, queries)
        self._hidden[:num_inputs] = hidden

    def _draw(self, num_rows: int, rules: Tensor | None = None) -> None:
        inputs, *others = self._tables
        batch = Batch(inputs, *(t[:num_rows] for t in others))
        logits = self._logits[:num_rows]
        logits[:] = self._model.compute_logits(self._hidden[batch.rows[:, LAST_INPUT]])
        self._ops.draw(logits, batch, self._config, rules)

    def _capture(self, max_rows: int, max_inputs: int) -> None:
        """Capture the forward pass and the sampler for each batch size."""

        def make_step(step: Callable[[int], None], size: int) -> Callable[[], None]:
            self._stage([], max_rows, max_inputs)
            return partial(step, size)

        pool = GraphPool(torch.cuda.current_stream())
        input_counts = [n for n in (*_GRAPH_SIZES, max_rows, max_inputs) if n <= max_inputs]
        row_counts = [n for n in input_counts if n <= max_rows]
        self._feeding = pool.capture(partial(make_step, self._feed), input_counts)
        self._drawing = pool.capture(partial(make_step, self._draw), row_counts)
