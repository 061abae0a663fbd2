"""Samples on the device, for a vLLM runner that keeps each request's tokens in a slot there."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from cosyvoice_vllm.checkpoint.config import SamplingConfig
from cosyvoice_vllm.core.options import MAX_SEGMENT_TOKENS
from cosyvoice_vllm.gpu.graphs import Graph, GraphPool, padded_size
from cosyvoice_vllm.lm.backend import LmRequest, Rule
from cosyvoice_vllm.lm.sampling import model_rule, random_numbers, recent_tokens, sample

# Columns of a slot's row. The history is followed by the request's random numbers.
_PROMPT_LENGTH, _MIN_TOKENS, _RULE = range(3)
_HISTORY = _RULE + len(Rule._fields)
_MAX_DRAWS = MAX_SEGMENT_TOKENS + 1  # scoring forces the end token too


class SlotSampler:
    """Samples each slot's next token without waiting for the device.

    On a GPU a step is one CUDA graph, in place of dozens of launches.
    """

    def __init__(self, config: SamplingConfig, num_outputs: int, token_ids: Tensor) -> None:
        """Allocate the tables. `token_ids` is the engine's own live [slots, positions]."""
        self._config = config
        self._token_ids = token_ids
        num_slots = len(token_ids)
        device = token_ids.device
        self._first_draw = _HISTORY + config.window
        shape = num_slots, self._first_draw + _MAX_DRAWS
        self._table = torch.zeros(shape, dtype=torch.float64, device=device)
        self._window = torch.arange(-config.window, 0, device=device)
        self._logits = torch.zeros(num_slots, num_outputs, dtype=torch.float32, device=device)
        self._slots, self._positions, self._tokens = (
            torch.zeros(num_slots, dtype=torch.int64, device=device) for _ in range(3)
        )
        self._graphs: dict[int, Graph[None]] = {}
        if device.type == "cuda":
            self._capture()

    def assign(self, slot: int, request: LmRequest) -> None:
        """Give a slot to a request, and upload its rule, history and random numbers."""
        head = [
            len(request.prompt),
            request.min_tokens,
            *(request.rule or model_rule(self._config)),
        ]
        history = recent_tokens(request.history, self._config)
        row = torch.from_numpy(np.concatenate([head, history, random_numbers(request)]))
        row = row.pin_memory() if self._table.is_cuda else row
        self._table[slot, : len(row)].copy_(row, non_blocking=True)

    def __call__(
        self, logits: Tensor, slots: Tensor, positions: Tensor, are_plain: bool = True
    ) -> Tensor:
        """Sample one token for each row, whose last input token is at `positions`.

        The graph serves only where all requests are plain, with no rule of their own.
        """
        size = len(logits)
        self._logits[:size] = logits
        self._slots[:size] = slots
        self._positions[:size] = positions
        if self._graphs and are_plain:
            self._graphs[padded_size(size, self._graphs)].replay()
        else:
            self._step(size, are_plain)
        return self._tokens[:size]

    def _step(self, size: int, are_plain: bool = True) -> None:
        slots = self._slots[:size, None]
        ends = self._positions[:size, None] + 1
        head = self._table[self._slots[:size], : self._first_draw].long()
        # Negative while a long prompt is still being fed; what is sampled then is thrown away.
        made = (ends - head[:, _PROMPT_LENGTH, None]).clamp(0, _MAX_DRAWS - 1)
        recent = made + self._window
        generated = self._token_ids[slots, (ends + self._window).clamp(min=0)]
        history = head.gather(1, self._first_draw + recent.clamp(max=-1))
        self._tokens[:size] = sample(
            self._logits[:size],
            torch.where(recent < 0, history, generated),
            made[:, 0] >= head[:, _MIN_TOKENS],
            self._table[slots, self._first_draw + made][:, 0],
            self._config,
            None if are_plain else self._table[self._slots[:size], _RULE:_HISTORY],
        )

    def _capture(self) -> None:
        num_slots = len(self._table)
        sizes = [min(2**power, num_slots) for power in range(num_slots.bit_length() + 1)]
        pool = GraphPool(torch.cuda.Stream(self._table.device))
        self._graphs = pool.capture(lambda size: partial(self._step, size), sizes)
