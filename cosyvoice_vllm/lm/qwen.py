"""Runs the LM in plain PyTorch, for the torch backend and as the reference for the others."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.checkpoint.adapter import Lora
from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.lm.backend import Probe
from cosyvoice_vllm.lm.packing import Product, pack

# A layer's projections, grouped by the input that they share.
_QKV = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
_OUT = ("self_attn.o_proj",)
_GATE_UP = ("mlp.gate_proj", "mlp.up_proj")
_DOWN = ("mlp.down_proj",)
_EMBEDDING = "model.embed_tokens.weight"
_Fused = tuple[Product, Tensor | None, list[int]]  # a product, its bias, and its parts' sizes


class KvCache:
    """Holds one sequence's keys and values, written by position."""

    def __init__(self, adapter: int = 0) -> None:
        self.adapter = adapter  # that they are computed with
        self.ids: list[int] = []
        self.store = torch.empty(0, 0, 0, 0, 0)  # [layers, positions, key or value, heads, size]
        self.queries: dict[int, Tensor] = {}  # of its last position, by layer: [heads, size]

    def peaks(self, probe: Probe) -> list[int]:
        """Return, for each probed head, the position that the latest token attended to most."""
        num_heads = len(self.queries[0])
        peaks = []
        for layer, head in (divmod(head, num_heads) for head in probe.heads):
            keys = self.store[layer, :, 0, head * self.store.shape[3] // num_heads]
            scores = keys[list(probe.positions)].float() @ self.queries[layer][head].float()
            peaks.append(int(scores.argmax()))
        return peaks

    def copy_from(self, other: "KvCache") -> None:
        """Become a copy of another sequence's cache."""
        self.ids = list(other.ids)
        self.store = other.store.clone()
        self.queries = dict(other.queries)

    def make_room(self, config: LmConfig, length: int, like: Tensor) -> None:
        """Grow the cache so that it holds at least `length` positions."""
        if length > self.store.shape[1]:
            old = self.store
            shape = config.num_layers, 2 * length, 2, config.num_kv_heads, config.head_size
            self.store = like.new_empty(shape)
            if self.ids:
                self.store[:, : len(self.ids)] = old[:, : len(self.ids)]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Store one layer's new keys and values, and return the new positions' attention."""
        start = len(self.ids)
        seen = self.store[layer, : start + query.shape[0]]
        torch.stack([key, value], 1, out=seen[start:])
        self.queries[layer] = query[-1]
        return causal_attention(query, seen)


class Qwen:
    """Runs Qwen2 with a head over speech tokens, and LoRA adapters that each sequence chooses."""

    def __init__(
        self,
        config: LmConfig,
        weights: Mapping[str, Tensor],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._config = config
        self._device = device
        self._dtype = dtype
        self.set_weights(weights)
        self.adapters: dict[int, Lora] = {}
        exponents = torch.arange(0, config.head_size, 2, device=device) / config.head_size
        self._frequencies = 1 / config.rope_base**exponents

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Load copies of the weights, since a trainer may overwrite their mapped file."""
        self._weights = {
            name: tensor.to(
                self._device, torch.float32 if "lm_head" in name else self._dtype, copy=True
            )
            for name, tensor in weights.items()
        }

    def add_adapter(self, adapter: int, lora: Lora) -> None:
        """Load a LoRA adapter under an id."""
        self.adapters[adapter] = {
            name: (a.to(self._device, self._dtype), b.to(self._device, self._dtype))
            for name, (a, b) in lora.items()
        }

    @torch.inference_mode()
    def feed(self, inputs: Sequence[tuple[Sequence[int], KvCache]]) -> list[Tensor]:
        """Append ids to each sequence, and return their final hidden states [ids, width]."""
        lengths = [len(ids) for ids, _ in inputs]
        positions = [len(cache.ids) + i for ids, cache in inputs for i in range(len(ids))]
        angles = torch.tensor(positions, device=self._device)[:, None, None] * self._frequencies
        flat = torch.tensor([token for ids, _ in inputs for token in ids], device=self._device)
        x = self._weights[_EMBEDDING][flat].to(self._dtype)
        cos = torch.cat([angles.cos(), angles.cos()], 2).to(x.dtype)
        sin = torch.cat([-angles.sin(), angles.sin()], 2).to(x.dtype)
        for ids, cache in inputs:
            cache.make_room(self._config, len(cache.ids) + len(ids), x)

        owners = [cache.adapter for ids, cache in inputs for _ in ids]
        adapted = [(self.adapters[own], self._rows_of(own, owners)) for own in set(owners) - {0}]
        project = partial(self._project, adapted=adapted)
        by_head = len(flat), -1, self._config.head_size
        for layer in range(self._config.num_layers):
            name = f"model.layers.{layer}."
            q, k, v = project(self._norm(x, f"{name}input_layernorm"), name, _QKV)
            queries = _rotate(q.view(by_head), cos, sin).split_with_sizes(lengths)
            keys = _rotate(k.view(by_head), cos, sin).split_with_sizes(lengths)
            values = v.view(by_head).split_with_sizes(lengths)
            attended = [
                cache.attend(layer, query, key, value)
                for (_, cache), query, key, value in zip(inputs, queries, keys, values, strict=True)
            ]
            x += project(torch.cat(attended), name, _OUT)[0]
            gate, up = project(self._norm(x, f"{name}post_attention_layernorm"), name, _GATE_UP)
            x += project(F.silu(gate) * up, name, _DOWN)[0]

        for ids, cache in inputs:
            cache.ids += ids
        return list(self._norm(x, "model.norm").split(lengths))

    def logits(self, hidden: Tensor) -> Tensor:
        """Apply the head to final hidden states, in float32."""
        return self._linears(hidden.float(), "", ("lm_head",))[0]

    def _rows_of(self, adapter: int, owners: list[int]) -> Tensor:
        return (torch.tensor(owners) == adapter).nonzero()[:, 0].to(self._device)

    def _project(
        self, x: Tensor, prefix: str, names: tuple[str, ...], adapted: list[tuple[Lora, Tensor]]
    ) -> Sequence[Tensor]:
        """Apply a group of projections, and add each adapter's update to its own rows."""
        outputs = self._linears(x, prefix, names)
        for lora, rows in adapted:
            for name, y in zip(names, outputs, strict=True):
                if prefix + name in lora:
                    a, b = lora[prefix + name]
                    y.index_add_(0, rows, F.linear(F.linear(x[rows], a), b))
        return outputs

    def _linears(self, x: Tensor, prefix: str, names: tuple[str, ...]) -> Sequence[Tensor]:
        weights = self._weights
        return [
            F.linear(x, weights[f"{prefix}{name}.weight"], weights.get(f"{prefix}{name}.bias"))
            for name in names
        ]

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.rms_norm(x, x.shape[1:], self._weights[f"{name}.weight"], self._config.norm_eps)


class PackedQwen(Qwen):
    """Runs `Qwen` on a CPU, with each group of projections fused and stored in `packed_dtype`.

    The embedding and the head are float16. It rounds every weight just as `PagedQwen` does.
    """

    def __init__(
        self, config: LmConfig, weights: Mapping[str, Tensor], packed_dtype: torch.dtype
    ) -> None:
        self._packed_dtype = packed_dtype
        super().__init__(config, weights, torch.device("cpu"), torch.float32)

    def set_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Pack the matrices, and keep copies of the norms' gains."""
        fused: dict[tuple[str, tuple[str, ...]], _Fused] = {}
        fused["", ("lm_head",)] = _fuse(weights, ["lm_head"], torch.float16)
        for layer in range(self._config.num_layers):
            prefix = f"model.layers.{layer}."
            for names in (_QKV, _OUT, _GATE_UP, _DOWN):
                own = [prefix + name for name in names]
                fused[prefix, names] = _fuse(weights, own, self._packed_dtype)
        super().set_weights({name: gain for name, gain in weights.items() if "norm" in name})
        self._weights[_EMBEDDING] = weights[_EMBEDDING].to(torch.float16, copy=True)
        self._fused = fused

    def _linears(self, x: Tensor, prefix: str, names: tuple[str, ...]) -> Sequence[Tensor]:
        product, bias, sizes = self._fused[prefix, names]
        y = product(x) if bias is None else product(x).add_(bias)
        return y.split_with_sizes(sizes, 1) if len(sizes) > 1 else [y]


def causal_attention(queries: Tensor, seen: Tensor) -> Tensor:
    """Attend from the last positions of `seen`, which is [positions, key or value, heads, size].

    The result is [queries, width].
    """
    count = queries.shape[0]
    length, _, heads, size = seen.shape
    keys, values = seen.permute(1, 2, 0, 3).unsqueeze(1).unbind()
    if count == 1:  # the query heads that share a key head then make one small matrix
        grouped = queries.view(1, heads, -1, size)
        return F.scaled_dot_product_attention(grouped, keys, values).reshape(1, -1)
    mask = torch.ones(count, length, dtype=torch.bool, device=seen.device).tril(length - count)
    by_head = queries.view(1, count, -1, size).transpose(1, 2)
    result = F.scaled_dot_product_attention(by_head, keys, values, mask, enable_gqa=True)
    return result[0].transpose(0, 1).flatten(1)


def _fuse(weights: Mapping[str, Tensor], names: Sequence[str], dtype: torch.dtype) -> _Fused:
    """Pack the projections that share an input as one."""
    parts = [weights[f"{name}.weight"] for name in names]
    biases = [weights[f"{name}.bias"] for name in names if f"{name}.bias" in weights]
    bias = torch.cat(biases) if biases else None
    return pack(torch.cat(parts), dtype), bias, [len(part) for part in parts]


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Apply RoPE. The first half of `sin` is negated."""
    return x * cos + x.roll(x.shape[2] // 2, 2) * sin
