"""Qwen2 on a paged KV cache, with its weights fused and reordered for the operations in `ops`."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.checkpoint.lm_weights import from_vllm_config
from cosyvoice_vllm.lm.backend import MAX_CONTEXT
from cosyvoice_vllm.lm.paged.ops import Batch, Ops


class PagedQwen(nn.Module):
    """The LM's weights and forward pass. Each RMSNorm's gain is folded into the next projection."""

    def __init__(self, config: LmConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self.config = config
        width = config.width
        num_outputs = config.vocabulary.num_outputs
        self.embedding = nn.Buffer(torch.empty(config.vocabulary.size, width, dtype=dtype))
        self._layers = [_Layer(config, dtype) for _ in range(config.num_layers)]
        self.layers = nn.ModuleList(self._layers)
        # In bfloat16, logits would come in steps of up to 0.06.
        self.head = nn.Buffer(torch.empty(num_outputs, width, dtype=torch.float32))
        self.head_bias = nn.Buffer(torch.empty(num_outputs, dtype=torch.float32))
        exponents = torch.arange(0, config.head_size, 2, dtype=torch.float32) / config.head_size
        angles = torch.arange(MAX_CONTEXT)[:, None] * (1 / config.rope_base**exponents)
        self.rotations = nn.Buffer(torch.stack([angles.cos(), angles.sin()], 2))

    @torch.inference_mode()
    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Take the tensors of `read_lm_weights`. They are copied in place, so graphs stay valid."""
        named = dict(weights)
        self.embedding.copy_(named["model.embed_tokens.weight"])
        self.head.copy_(named["lm_head.weight"].float() * named["model.norm.weight"].float())
        self.head_bias.copy_(named["lm_head.bias"])
        for index, layer in enumerate(self._layers):
            prefix = f"model.layers.{index}."
            own = {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}
            layer.load({name: v.to(self.head.device, torch.float32) for name, v in own.items()})

    def new_cache(self, num_blocks: int, block_size: int) -> Tensor:
        """Allocate the KV cache. It is zeroed, so that its memory is committed at once."""
        config = self.config
        shape = config.num_layers, num_blocks, block_size, 2, config.num_kv_heads, config.head_size
        return self.embedding.new_zeros(shape)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        """Look up the embeddings of token ids."""
        return self.embedding[input_ids]

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        ops: Ops,
        cache: Tensor,
        batch: Batch,
        queries: Tensor | None = None,
    ) -> Tensor:
        """Return the hidden state after each input, before the last norm.

        `queries` is [layers, inputs, width], for a caller that wants them kept.
        """
        eps = self.config.norm_eps
        rotations = self.rotations[positions]
        x = self.embed_input_ids(input_ids)
        queries = x.new_empty(len(cache), *x.shape) if queries is None else queries
        for layer, own, query in zip(self._layers, cache, queries, strict=True):
            ops.queries(x, layer.qkv_proj, layer.qkv_bias, eps, rotations, own, batch, query)
            ops.add_product(x, ops.attend(query, own, batch), layer.o_proj)
            ops.add_product(x, ops.gate(x, layer.gate_up_proj, eps), layer.down_proj)
        return x

    def compute_logits(self, hidden: Tensor) -> Tensor:
        """Apply the last norm and the head, in float32."""
        normed = F.rms_norm(hidden.float(), hidden.shape[1:], eps=self.config.norm_eps)
        return F.linear(normed, self.head, self.head_bias)


class PagedCosyVoice2Model(PagedQwen):
    """The same network, with the constructor that vLLM's model loader calls."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        config = vllm_config.model_config
        super().__init__(from_vllm_config(config.hf_config), config.dtype)


class _Layer(nn.Module):
    """One decoder layer's weights. In `gate_up_proj`, gate rows and up rows alternate."""

    def __init__(self, config: LmConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self._head_size = config.head_size
        width = config.width
        num_qkv = width + 2 * config.num_kv_heads * config.head_size
        self.qkv_proj = nn.Buffer(torch.empty(num_qkv, width, dtype=dtype))
        self.qkv_bias = nn.Buffer(torch.empty(num_qkv, dtype=dtype))
        self.o_proj = nn.Buffer(torch.empty(width, width, dtype=dtype))
        self.gate_up_proj = nn.Buffer(torch.empty(2 * config.mlp_width, width, dtype=dtype))
        self.down_proj = nn.Buffer(torch.empty(width, config.mlp_width, dtype=dtype))

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Fuse the layer's tensors and fold its norms in, in float32 before the cast."""
        self.qkv_proj.copy_(self._qkv(weights, "weight") * weights["input_layernorm.weight"])
        self.qkv_bias.copy_(self._qkv(weights, "bias"))
        self.o_proj.copy_(weights["self_attn.o_proj.weight"])
        pairs = torch.stack([weights[f"mlp.{part}_proj.weight"] for part in ("gate", "up")], 1)
        self.gate_up_proj.copy_(pairs.flatten(0, 1) * weights["post_attention_layernorm.weight"])
        self.down_proj.copy_(weights["mlp.down_proj.weight"])

    def _qkv(self, weights: Mapping[str, Tensor], kind: str) -> Tensor:
        """Join q, k and v, with the two values that RoPE rotates together made neighbours.

        Queries and keys get the same new order within a head, so their dot products stay.
        """
        q, k, v = (weights[f"self_attn.{part}_proj.{kind}"] for part in "qkv")
        halves = torch.cat([q, k]).unflatten(0, (-1, 2, self._head_size // 2))
        return torch.cat([halves.transpose(1, 2).flatten(0, 2), v])
