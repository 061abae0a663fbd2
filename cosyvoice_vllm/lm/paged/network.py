"""Qwen2's layers, with their weights folded and reordered for the five operations."""

from collections.abc import Iterable, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.lm.backend import MAX_CONTEXT
from cosyvoice_vllm.lm.paged.ops import Batch, Ops


class PagedQwen(nn.Module):
    def __init__(self, config: LmConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self.config, width, num_outputs = config, config.width, config.vocabulary.num_outputs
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
        """Those of `read_lm_weights`. They are copied in place, so graphs stay valid."""
        named = dict(weights)
        self.embedding.copy_(named["model.embed_tokens.weight"])
        self.head.copy_(named["lm_head.weight"].float() * named["model.norm.weight"].float())
        self.head_bias.copy_(named["lm_head.bias"])
        for index, layer in enumerate(self._layers):
            prefix = f"model.layers.{index}."
            own = {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}
            layer.load({name: v.to(self.head.device, torch.float32) for name, v in own.items()})

    def new_cache(self, num_blocks: int, block_size: int) -> Tensor:
        """Zeroed, so that a CPU commits its memory at once and not over hours, like a leak."""
        config = self.config
        shape = config.num_layers, num_blocks, block_size, 2, config.num_kv_heads, config.head_size
        return self.embedding.new_zeros(shape)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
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
        """The hidden state after each input, before the last norm.

        `queries` is [layers, inputs, width], for a caller that wants them kept.
        """
        eps, rotations = self.config.norm_eps, self.rotations[positions]
        x = self.embed_input_ids(input_ids)
        queries = x.new_empty(len(cache), *x.shape) if queries is None else queries
        for layer, own, query in zip(self._layers, cache, queries, strict=True):
            ops.queries(x, layer.qkv, layer.qkv_bias, eps, rotations, own, batch, query)
            ops.add_product(x, ops.attend(query, own, batch), layer.out)
            ops.add_product(x, ops.gate(x, layer.widen, eps), layer.narrow)
        return x

    def compute_logits(self, hidden: Tensor) -> Tensor:
        normed = F.rms_norm(hidden.float(), hidden.shape[1:], eps=self.config.norm_eps)
        return F.linear(normed, self.head, self.head_bias)


class _Layer(nn.Module):
    def __init__(self, config: LmConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self._head_size, width = config.head_size, config.width
        num_qkv = width + 2 * config.num_kv_heads * config.head_size
        self.qkv = nn.Buffer(torch.empty(num_qkv, width, dtype=dtype))
        self.qkv_bias = nn.Buffer(torch.empty(num_qkv, dtype=dtype))
        self.out = nn.Buffer(torch.empty(width, width, dtype=dtype))
        self.widen = nn.Buffer(torch.empty(2 * config.mlp_width, width, dtype=dtype))
        self.narrow = nn.Buffer(torch.empty(width, config.mlp_width, dtype=dtype))

    def load(self, weights: Mapping[str, Tensor]) -> None:
        """All folding is done in float32, before the cast."""
        self.qkv.copy_(self._qkv(weights, "weight") * weights["input_layernorm.weight"])
        self.qkv_bias.copy_(self._qkv(weights, "bias"))
        self.out.copy_(weights["self_attn.o_proj.weight"])
        widen = torch.stack([weights[f"mlp.{part}_proj.weight"] for part in ("gate", "up")], 1)
        self.widen.copy_(widen.flatten(0, 1) * weights["post_attention_layernorm.weight"])
        self.narrow.copy_(weights["mlp.down_proj.weight"])

    def _qkv(self, weights: Mapping[str, Tensor], kind: str) -> Tensor:
        """Queries and keys get the same new order within a head, so their products stay."""
        q, k, v = (weights[f"self_attn.{part}_proj.{kind}"] for part in "qkv")
        halves = torch.cat([q, k]).unflatten(0, (-1, 2, self._head_size // 2))
        return torch.cat([halves.transpose(1, 2).flatten(0, 2), v])
