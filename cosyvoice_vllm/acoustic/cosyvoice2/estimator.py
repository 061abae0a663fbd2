"""The flow's estimator: the velocity of the mel at one solver step, for both guidance branches."""

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.acoustic.blocks import Blocks
from cosyvoice_vllm.acoustic.flow import NUM_BRANCHES
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.ops import TAIL, Ops
from cosyvoice_vllm.acoustic.pages import PageStore
from cosyvoice_vllm.checkpoint.config import FlowConfig
from cosyvoice_vllm.checkpoint.weights import Weights


class _Context:
    """What every part of the estimator is built from. Each solver step has its own cache."""

    def __init__(self, config: FlowConfig, times: Tensor, at: Placement, pages: PageStore) -> None:
        self.config = config
        self.times = times
        self.at = at
        self.pages = pages

    def reserve(self, *shape: int) -> list[int]:
        return [self.pages.reserve(NUM_BRANCHES, *shape) for _ in self.times]


class Estimator:
    """Matcha-TTS's U-Net, made causal: stages of a ResNet unit and transformer layers."""

    def __init__(
        self, weights: Weights, config: FlowConfig, times: Tensor, at: Placement, pages: PageStore
    ) -> None:
        context = _Context(config, _embed_times(weights / "time_mlp", times), at, pages)
        down = weights / "down_blocks.0"
        up = weights / "up_blocks.0"
        self._down = _Stage(down, context)
        self._down_conv = _CausalConv(down / 2, context)
        self._middle = [_Stage(stage, context) for stage in (weights / "mid_blocks").children()]
        self._up = _Stage(up, context)
        self._up_conv = _CausalConv(up / 2, context)
        self._final = _Unit(weights / "final_block", context)
        self._project = at.linear(weights / "final_proj")

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        skip = self._down(ops, x, step, blocks)
        x = self._down_conv(ops, skip, step, blocks)
        for stage in self._middle:
            x = stage(ops, x, step, blocks)
        x = self._up(ops, torch.cat([x, skip], 1), step, blocks)
        x = self._up_conv(ops, x, step, blocks)
        return ops.linear(self._final(ops, x, step, blocks), self._project)


def _embed_times(weights: Weights, times: Tensor) -> Tensor:
    first = weights / "linear_1"
    second = weights / "linear_2"
    half = first.weight().shape[1] // 2
    frequencies = 10000 ** (-torch.arange(half, dtype=torch.float64) / (half - 1))
    angles = 1000 * times.double()[:, None] * frequencies
    x = torch.cat([angles.sin(), angles.cos()], 1).float()
    x = F.silu(F.linear(x, first.weight(), first.bias()))
    return F.mish(F.linear(x, second.weight(), second.bias()))


class _CausalConv:
    def __init__(self, weights: Weights, context: _Context) -> None:
        self._layer = context.at.linear(weights)
        self._pages = context.pages
        self._slots = context.reserve(TAIL, self._layer.weight.shape[1] // (TAIL + 1))

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        return ops.linear(ops.causal_taps(x, self._pages[self._slots[step]], blocks), self._layer)


class _Unit:
    def __init__(self, weights: Weights, context: _Context) -> None:
        self._conv = _CausalConv(weights / "block.0", context)
        self._norm = context.at.norm(weights / "block.2")

    def __call__(
        self, ops: Ops, x: Tensor, step: int, blocks: Blocks, shift: Tensor | None = None
    ) -> Tensor:
        return ops.norm_mish(self._conv(ops, x, step, blocks), self._norm, shift)


class _Layer:
    def __init__(self, weights: Weights, context: _Context) -> None:
        at = context.at
        heads = context.config.estimator_heads
        qkv = torch.cat([weights.take(f"attn1.to_{name}.weight") for name in "qkv"])
        self._qkv = at.after_norm(weights / "norm1", qkv, torch.zeros(len(qkv)))
        self._out = at.linear(weights / "attn1.to_out.0")
        widen = weights / "ff.net.0.proj"
        self._widen = at.after_norm(weights / "norm3", widen.weight(), widen.bias())
        self._narrow = at.linear(weights / "ff.net.2")
        self._pages = context.pages
        self._slots = context.reserve(heads, 2, context.config.block_frames, len(qkv) // 3 // heads)

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        qkv = ops.norm_linear(x, self._qkv)
        x = ops.linear(ops.attention(qkv, self._pages[self._slots[step]], blocks), self._out, x)
        return ops.linear(ops.norm_linear(x, self._widen, "gelu"), self._narrow, x)


class _Stage:
    def __init__(self, weights: Weights, context: _Context) -> None:
        residual = weights / 0
        time = weights / "0.mlp.1"
        self._shifts = context.at.put(F.linear(context.times, time.weight(), time.bias()))
        self._first = _Unit(residual / "block1", context)
        self._second = _Unit(residual / "block2", context)
        self._shortcut = context.at.linear(residual / "res_conv")
        self._layers = [_Layer(layer, context) for layer in (weights / 1).children()]

    def __call__(self, ops: Ops, x: Tensor, step: int, blocks: Blocks) -> Tensor:
        h = self._first(ops, x, step, blocks, self._shifts[step])
        h = ops.linear(x, self._shortcut, self._second(ops, h, step, blocks))
        for layer in self._layers:
            h = layer(ops, h, step, blocks)
        return h
