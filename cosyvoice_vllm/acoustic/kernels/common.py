"""Pieces that several kernels use."""

import triton
import triton.language as tl


@triton.jit
def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
    """Call before touching anything that an earlier kernel reads or writes.

    A flow batch is thousands of short kernels. From Hopper on, each may be launched while the one
    before it still runs, which hides most of the gap between them.
    """
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def prefetch(start: tl.tensor, count: tl.tensor, is_wanted: tl.tensor) -> None:
    """Have the L2 cache fetch `count` values of 16 bits, 64 to a line."""
    for first in range(0, count * is_wanted.to(tl.int32), 256 * 64):
        lines = start + tl.minimum(first + tl.arange(0, 256) * 64, count - 1)
        tl.inline_asm_elementwise(
            "prefetch.global.L2 [$1]; mov.u32 $0, 0;", "=r,l", [lines], tl.int32, False, 1
        )


@triton.jit
def gelu(x: tl.tensor) -> tl.tensor:
    """By Abramowitz and Stegun's formula 7.1.26, which is exact to float32's rounding."""
    size = tl.abs(x)
    t = 1.0 / (1.0 + 0.2316418882663604 * size)
    series = 0.7107068705 + t * (-0.7265760135 + t * 0.5307027145)
    series = t * (0.127414796 + t * (-0.142248368 + t * series))
    return tl.maximum(x, 0.0) - size * series * tl.exp2(x * x * -0.7213475204444817)


@triton.jit
def mish(x: tl.tensor) -> tl.tensor:
    """tanh(softplus(x)) = n / (n + 2) with n = e^x (e^x + 2). From 20 on it is 1 in float32."""
    power = tl.exp(tl.minimum(x, 20.0))
    power *= power + 2
    return x * (power / (power + 2))


@triton.jit
def normalise(x: tl.tensor, is_channel: tl.tensor, width: tl.tensor, eps: tl.tensor) -> tl.tensor:
    """LayerNorm without gain or bias. `x` is float32, and zero outside `is_channel`."""
    centred = tl.where(is_channel, x - tl.sum(x, 1)[:, None] / width, 0.0)
    return centred * tl.rsqrt(tl.sum(centred * centred, 1) / width + eps)[:, None]


@triton.jit
def snake(x: tl.tensor, alpha: tl.tensor, eps: tl.tensor) -> tl.tensor:
    """The squared sine has the period pi, so a short series is exact to float32's rounding. A full
    sine would cost more than the convolution before it."""
    turns = x * (alpha * 0.3183098861837907)
    angle = (turns - tl.floor(turns + 0.5)) * 3.141592653589793
    square = angle * angle
    series = 1 / 362880 - square * (1 / 39916800)
    series = -1 / 6 + square * (1 / 120 + square * (-1 / 5040 + square * series))
    wave = angle + angle * square * series
    return x + wave * wave * (1.0 / (alpha + eps))
