"""The LM in our fused layers, as the model that vLLM loads for `worker.BurstWorker`."""

from typing import Any

from cosyvoice_vllm.checkpoint.lm_weights import from_vllm_config
from cosyvoice_vllm.lm.paged.network import PagedQwen


class PagedCosyVoice2Model(PagedQwen):
    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        config = vllm_config.model_config
        super().__init__(from_vllm_config(config.hf_config), config.dtype)
