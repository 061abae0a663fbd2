"""Plugs our sampler into vLLM's Model Runner V2, which GPUs use. Tokens stay on the device."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsProcessor

from cosyvoice_vllm.checkpoint.lm_weights import from_vllm_config
from cosyvoice_vllm.lm.slot_sampler import SlotSampler
from cosyvoice_vllm.lm.vllm_backend import handover


class DeviceSampler(LogitsProcessor):
    """Draws our requests' tokens as a logits processor, and leaves vLLM only those to pick."""

    def __init__(self, vllm_config: Any, req_states: Any) -> None:
        lm = from_vllm_config(vllm_config.model_config.hf_config)
        config = lm.sampling
        self._num_outputs = lm.vocabulary.num_outputs
        self._sampler = SlotSampler(config, self._num_outputs, req_states.all_token_ids.gpu)
        self._is_ours = np.zeros(req_states.max_num_reqs, bool)
        self._is_plain = np.ones(req_states.max_num_reqs, bool)

    def add_request(self, req_idx: int, sampling_params: Any) -> bool:
        """Give the request its slot, and return whether it is ours to sample."""
        request = handover.from_sampling_params(sampling_params)
        self._is_ours[req_idx] = request is not None
        self._is_plain[req_idx] = request is None or request.is_plain
        if request is not None:
            self._sampler.assign(req_idx, request)
        return request is not None

    def apply(self, logits: Tensor, ctx: Any) -> Tensor:
        """Replace our rows' logits with one-hot ones, and leave the other rows as they are."""
        is_ours = self._is_ours[ctx.idx_mapping_np]
        if not is_ours.any():
            return logits
        slots = ctx.expanded_idx_mapping
        are_plain = bool(self._is_plain[ctx.idx_mapping_np].all())
        chosen = handover.one_hot_logits(
            self._sampler(logits[:, : self._num_outputs], slots, ctx.pos, are_plain), logits
        )
        if is_ours.all():
            return chosen
        return chosen.where(torch.from_numpy(is_ours).to(logits.device)[:, None], logits)
