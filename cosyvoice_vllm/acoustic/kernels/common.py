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
