"""Plugs our sampler into vLLM's older model runner, which the CPU build uses."""

from typing import Any

from torch import Tensor
from vllm.v1.sample.logits_processor import LogitsProcessor
from vllm.v1.sample.logits_processor.builtin import process_dict_updates

from cosyvoice_vllm.checkpoint.lm_weights import from_vllm_config
from cosyvoice_vllm.lm.sampling import Row, sample_rows
from cosyvoice_vllm.lm.vllm_backend import handover


class HostSampler(LogitsProcessor):
    """Draws our requests' tokens as a logits processor, and leaves vLLM only those to pick."""

    def __init__(self, vllm_config: Any, device: Any, is_pin_memory: bool) -> None:
        lm = from_vllm_config(vllm_config.model_config.hf_config)
        self._config = lm.sampling
        self._num_outputs = lm.vocabulary.num_outputs
        self._rows: dict[int, Row] = {}

    def is_argmax_invariant(self) -> bool:
        """Say that it changes the likeliest token, so that vLLM runs it before greedy sampling."""
        return False

    def update_state(self, batch_update: Any) -> None:
        """Follow the requests that join, leave or move within vLLM's batch."""
        process_dict_updates(self._rows, batch_update, _new_row)

    def apply(self, logits: Tensor) -> Tensor:
        """Replace our rows' logits with one-hot ones, and leave the other rows as they are."""
        if self._rows:
            indices = list(self._rows)
            ours = logits[indices]
            rows = list(self._rows.values())
            tokens = sample_rows(ours[:, : self._num_outputs], rows, self._config)
            logits[indices] = handover.one_hot_logits(tokens, ours)
        return logits


def _new_row(params: Any, prompt: list[int] | None, generated: list[int]) -> Row | None:
    request = handover.from_sampling_params(params)
    return None if request is None else Row(request, generated)
