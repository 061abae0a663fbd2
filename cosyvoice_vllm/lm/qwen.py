"""The LM in plain PyTorch: the reference that the vLLM backend is compared with."""

from collections.abc import Mapping, Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.checkpoint.adapter import Lora
from cosyvoice_vllm.checkpoint.config import LmConfig
from cosyvoice_vllm.lm.backend import Probe


class KvCache:
    """One sequence's keys and values, written by position."""

    def __init__(self, adapter: int = 0) -> None:
        self.adapter = adapter  # that they are computed with
        self.ids: list[int] = []
        self.store = torch.empty(0, 0, 0, 0, 0)  # [layers, key or value, heads, positions, size]
        self.queries: dict[int, Tensor] = {}  # of its last position, by layer: [heads, size]

    def peaks(self, probe: Probe) -> list[int]:
        """For each head of the probe, the position that the latest token attended to most."""
        num_heads, peaks = len(self.queries[0]), []
        for layer, head in (divmod(head, num_heads) for head in probe.heads):
            keys = self.store[layer, 0, head * self.store.shape[2] // num_heads]
            scores = keys[list(probe.positions)].float() @ self.queries[layer][head].float()
            peaks.append(int(scores.argmax()))
        return peaks

    def copy_from(self, other: "KvCache") -> None:
        """Become a copy of another sequence's cache."""
        self.ids, self.store = list(other.ids), other.store.clone()
        self.queries = dict(other.queries)

    def make_room(self, config: LmConfig, length: int, like: Tensor) -> None:
        """Grow the cache so that it holds at least `length` positions."""
        if length > self.store.shape[3]:
            shape = config.num_layers, 2, config.num_kv_heads, 2 * length, config.head_size
            old, self.store = self.store, like.new_empty(shape)
            if self.ids:
                self.store[:, :, :, : len(self.ids)] = old[:, :, :, : len(self.ids)]


class Qwen:
    """Qwen2 with a head over speech tokens, and LoRA adapters that each sequence chooses."""

    def __init__(
        self,
        config: LmConfig,
        weights: Mapping[str, Tensor],
        device: torch.device,
        dtype: torch.dtype,
    ) -> None:
        self._config, self._device, self._dtype = config, device, dtype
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
        x = self._weights["model.embed_tokens.weight"][flat]
        rotation = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for ids, cache in inputs:
            cache.make_room(self._config, len(cache.ids) + len(ids), x)

        linear = partial(self._linear, adapted=self._adapted_rows(inputs))
        for layer in range(self._config.num_layers):
            name = f"model.layers.{layer}"
            y = self._norm(x, f"{name}.input_layernorm")
            q, k, v = (
                linear(y, f"{name}.self_attn.{part}_proj").unflatten(1, (-1, self._head_size))
                for part in "qkv"
            )  # [ids, heads, size]
            parts = (
                part.split(lengths) for part in (_rotate(q, *rotation), _rotate(k, *rotation), v)
            )
            attended = []
            for (_, cache), query, key, value in zip(inputs, *parts, strict=True):
                attended.append(_attend(query, key, value, cache.store[layer], len(cache.ids)))
                cache.queries[layer] = query[-1]
            x = x + linear(torch.cat(attended), f"{name}.self_attn.o_proj")
            y = self._norm(x, f"{name}.post_attention_layernorm")
            y = F.silu(linear(y, f"{name}.mlp.gate_proj")) * linear(y, f"{name}.mlp.up_proj")
            x = x + linear(y, f"{name}.mlp.down_proj")

        for ids, cache in inputs:
            cache.ids += ids
        return list(self._norm(x, "model.norm").split(lengths))

    def logits(self, hidden: Tensor) -> Tensor:
        """Apply the head to final hidden states, in float32."""
        return self._linear(hidden.float(), "lm_head")

    @property
    def _head_size(self) -> int:
        return self._config.head_size

    def _adapted_rows(
        self, inputs: Sequence[tuple[Sequence[int], KvCache]]
    ) -> list[tuple[Lora, Tensor]]:
        owners = [cache.adapter for ids, cache in inputs for _ in ids]
        return [
            (
                self.adapters[adapter],
                (torch.tensor(owners) == adapter).nonzero()[:, 0].to(self._device),
            )
            for adapter in set(owners) - {0}
        ]

    def _linear(self, x: Tensor, name: str, adapted: Sequence[tuple[Lora, Tensor]] = ()) -> Tensor:
        y = F.linear(x, self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias"))
        for lora, rows in adapted:
            if name in lora:
                a, b = lora[name]
                y.index_add_(0, rows, F.linear(F.linear(x[rows], a), b))
        return y

    def _norm(self, x: Tensor, name: str) -> Tensor:
        return F.rms_norm(x, x.shape[1:], self._weights[f"{name}.weight"], self._config.norm_eps)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, 2)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], 2)


def _attend(query: Tensor, key: Tensor, value: Tensor, store: Tensor, start: int) -> Tensor:
    end = start + len(query)
    store[:, :, start:end] = torch.stack([key, value]).transpose(1, 2)
    mask = None
    if len(query) > 1:
        mask = torch.ones(len(query), end, dtype=torch.bool, device=query.device).tril(start)
    keys, values = store[:, None, :, :end]
    result = F.scaled_dot_product_attention(
        query.transpose(0, 1)[None], keys, values, mask, enable_gqa=True
    )
    return result[0].transpose(0, 1).flatten(1)
