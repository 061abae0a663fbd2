"""Builds the LM of either generation from vLLM's own layers, which take LoRA and quantisation.

It is Qwen2 with one input table and a head over speech tokens.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from vllm.config import VllmConfig
from vllm.model_executor.models.interfaces import SupportsLoRA
from vllm.model_executor.models.qwen2 import Qwen2ForCausalLM, Qwen2Model
from vllm.model_executor.models.utils import AutoWeightsLoader, maybe_prefix
from vllm.sequence import IntermediateTensors

from cosyvoice_vllm.checkpoint.lm_weights import from_vllm_config


class CosyVoice2Model(nn.Module, SupportsLoRA):
    """Implements the LM for vLLM's own worker. Its methods are vLLM's model interface."""

    packed_modules_mapping = Qwen2ForCausalLM.packed_modules_mapping

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        config = self.config = vllm_config.model_config.hf_config
        self.model = Qwen2Model(vllm_config=vllm_config, prefix=maybe_prefix(prefix, "model"))
        # In bfloat16, logits would come in steps of up to 0.06.
        num_outputs = from_vllm_config(config).vocabulary.num_outputs
        self.lm_head = nn.Linear(config.hidden_size, num_outputs, dtype=torch.float32)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        """Look up the embeddings of text, speech and control ids, which share one table."""
        return self.model.embed_input_ids(input_ids)

    def forward(
        self,
        input_ids: Tensor | None,
        positions: Tensor,
        intermediate_tensors: IntermediateTensors | None = None,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        """Run Qwen2's layers on a batch's tokens, and return their final hidden states."""
        return self.model(input_ids, positions, intermediate_tensors, inputs_embeds)

    def compute_logits(self, hidden_states: Tensor) -> Tensor:
        """Apply the head over speech tokens, in float32."""
        return self.lm_head(hidden_states.float())

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        """Load the converted checkpoint, and return the names of the parameters that it set."""
        return AutoWeightsLoader(self).load_weights(weights)
