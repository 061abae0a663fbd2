"""Holds the columns of the block table, and the activations and norms that kernels share."""

import triton
import triton.language as tl

from cosyvoice_vllm.acoustic import blocks

NUM_PAST = tl.constexpr(blocks.NUM_PAST)
FIRST_ROW = tl.constexpr(blocks.FIRST_ROW)
NUM_VISIBLE = tl.constexpr(blocks.NUM_VISIBLE)
WRITE_PAGE = tl.constexpr(blocks.WRITE_PAGE)
PAGES = tl.constexpr(blocks.PAGES)


@triton.jit
def mish(x: tl.tensor) -> tl.tensor:
    """Apply Mish, by tanh(softplus(x)) = n / (n + 2) with n = e^x (e^x + 2).

    From 20 on, that factor is 1 in float32.
    """
    power = tl.exp(tl.minimum(x, 20.0))
    power *= power + 2
    return x * (power / (power + 2))


@triton.jit
def normalise(x: tl.tensor, is_channel: tl.tensor, width: tl.tensor, eps: tl.tensor) -> tl.tensor:
    """Apply LayerNorm without gain or bias. `x` is float32, and zero outside `is_channel`."""
    centred = tl.where(is_channel, x - tl.sum(x, 1)[:, None] / width, 0.0)
    return centred * tl.rsqrt(tl.sum(centred * centred, 1) / width + eps)[:, None]


@triton.jit
def snake(x: tl.tensor, alpha: tl.tensor, eps: tl.tensor) -> tl.tensor:
    """Apply the Snake activation, with a short series in place of the sine.

    The squared sine has the period pi, so the series is exact to float32's rounding. A full sine
    would cost more than the convolution before it.
    """
    turns = x * (alpha * 0.3183098861837907)
    angle = (turns - tl.floor(turns + 0.5)) * 3.141592653589793
    square = angle * angle
    series = 1 / 362880 - square * (1 / 39916800)
    series = -1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * series))
    wave = angle + angle * square * series
    return x + wave * wave * (1.0 / (alpha + eps))
