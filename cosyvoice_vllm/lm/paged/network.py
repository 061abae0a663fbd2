"""Runs Qwen2 on KV blocks, with its weights fused and reordered for the operations in `ops`."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.checkpoint.lm_weights import from_vllm_config
from cosyvoice_vllm.lm.backend import MAX_CONTEXT
from cosyvoice_vllm.lm.paged.ops import Batch, Ops, Projection


class PagedQwen(nn.Module):
    """Holds the LM's weights and forward pass. Each RMSNorm's gain is in the next projection."""

    def __init__(
        self, config: LmConfig, dtype: torch.dtype, packed_dtype: torch.dtype | None = None
    ) -> None:
        """Allocate the weights. With `packed_dtype`, the embedding and the head are float16."""
        super().__init__()
        self.config = config
        self._dtype = dtype
        self._table_dtype = packed_dtype and torch.float16
        width = config.width
        num_outputs = config.vocabulary.num_outputs
        embedding = torch.empty(config.vocabulary.size, width, dtype=self._table_dtype or dtype)
        self.embedding = nn.Buffer(embedding)
        self.layers = [_Layer(config, dtype, packed_dtype) for _ in range(config.num_layers)]
        # In bfloat16, logits would come in steps of up to 0.06.
        head = torch.empty(num_outputs, width, dtype=torch.float32)
        self.head = Projection(
            head, head.new_empty(num_outputs), config.norm_eps, self._table_dtype
        )
        exponents = torch.arange(0, config.head_size, 2, dtype=torch.float32) / config.head_size
        angles = torch.arange(MAX_CONTEXT)[:, None] * (1 / config.rope_base**exponents)
        self.rotations = nn.Buffer(torch.stack([angles.cos(), angles.sin()], 2))

    @torch.inference_mode()
    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> None:
        """Load the tensors of `read_lm_weights`, fused and, on a CPU that asks for it, packed."""
        named = dict(weights)
        self.embedding.copy_(named["model.embed_tokens.weight"])
        gain = named["model.norm.weight"].float()
        self.head.load(named["lm_head.weight"].float(), gain, named["lm_head.bias"])
        device = self.embedding.device
        for index, layer in enumerate(self.layers):
            prefix = f"model.layers.{index}."
            own = {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}
            layer.load({name: v.to(device, torch.float32) for name, v in own.items()})

    def new_cache(self, num_kv_blocks: int, kv_block_size: int) -> Tensor:
        """Allocate the KV cache. It is zeroed, so that its memory is committed at once."""
        config = self.config
        shape = num_kv_blocks, kv_block_size, 2, config.num_kv_heads, config.head_size
        return self.embedding.new_zeros(config.num_layers, *shape, dtype=self._dtype)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        """Look up the embeddings of token ids."""
        embedded = self.embedding[input_ids]
        return embedded.to(self._dtype) if self._table_dtype else embedded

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
        rotations = self.rotations[positions]
        x = self.embed_input_ids(input_ids)
        queries = x.new_empty(len(cache), *x.shape) if queries is None else queries
        for layer, own, query in zip(self.layers, cache, queries, strict=True):
            ops.queries(x, layer.qkv_proj, rotations, own, batch, query)
            ops.add_product(x, ops.attend(query, own, batch), layer.o_proj)
            ops.add_product(x, ops.gate(x, layer.gate_up_proj), layer.down_proj)
        return x

    def compute_logits(self, hidden: Tensor) -> Tensor:
        """Apply the last norm and the head, in float32."""
        return self.head(hidden.float())


class PagedCosyVoice2Model(PagedQwen):
    """Wraps `PagedQwen` in the constructor that vLLM's model loader calls."""

    def __init__(self, *, vllm_config: Any, prefix: str = "") -> None:
        config = vllm_config.model_config
        name = vllm_config.additional_config.get("packed_dtype")
        packed_dtype = getattr(torch, name) if name else None
        super().__init__(from_vllm_config(config.hf_config), config.dtype, packed_dtype)


class _Layer:
    """Holds one decoder layer's weights. In `gate_up_proj`, gate rows and up rows alternate."""

    def __init__(
        self, config: LmConfig, dtype: torch.dtype, packed_dtype: torch.dtype | None
    ) -> None:
        self._head_size = config.head_size
        width = config.width
        num_qkv = width + 2 * config.num_kv_heads * config.head_size
        empty = partial(torch.empty, dtype=dtype)
        projection = partial(Projection, packed_dtype=packed_dtype)
        self.qkv_proj = projection(empty(num_qkv, width), empty(num_qkv), config.norm_eps)
        self.o_proj = projection(empty(width, width))
        self.gate_up_proj = projection(empty(2 * config.mlp_width, width), eps=config.norm_eps)
        self.down_proj = projection(empty(width, config.mlp_width))

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """Fuse and store the layer's float32 tensors."""
        pairs = torch.stack([weights[f"mlp.{part}_proj.weight"] for part in ("gate", "up")], 1)
        qkv = self._qkv(weights, "weight")
        self.qkv_proj.load(qkv, weights["input_layernorm.weight"], self._qkv(weights, "bias"))
        self.o_proj.load(weights["self_attn.o_proj.weight"])
        self.gate_up_proj.load(pairs.flatten(0, 1), weights["post_attention_layernorm.weight"])
        self.down_proj.load(weights["mlp.down_proj.weight"])

    def _qkv(self, weights: Mapping[str, Tensor], kind: str) -> Tensor:
        """Join q, k and v, with the two values that RoPE rotates together made neighbours.

        Queries and keys get the same new order within a head, so their dot products stay.
        """
        q, k, v = (weights[f"self_attn.{part}_proj.{kind}"] for part in "qkv")
        halves = torch.cat([q, k]).unflatten(0, (-1, 2, self._head_size // 2))
        return torch.cat([halves.transpose(1, 2).flatten(0, 2), v])
