"""Each Triton kernel against the plain operation: on a GPU, or else in Triton's interpreter."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from cosyvoice_vllm.acoustic import blocks as layout
from cosyvoice_vllm.acoustic.blocks import Blocks, Run
from cosyvoice_vllm.acoustic.kernels import TritonOps, TuringOps
from cosyvoice_vllm.acoustic.layers import Linear, Norm
from cosyvoice_vllm.acoustic.ops import Ops, RelativePositions
from cosyvoice_vllm.core.voice import Voice

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
TOLERANCE = {torch.float32: 2e-5, torch.float16: 1e-2}

pytestmark = [pytest.mark.gpu] if HAS_GPU else []


@pytest.fixture(params=TOLERANCE, ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def rand(dtype):
    generator = torch.Generator().manual_seed(0)
    return lambda *shape: torch.randn(shape, generator=generator).to(DEVICE, dtype)


@pytest.fixture
def kernels():
    return TritonOps(DEVICE)


@pytest.fixture
def blocks(demo):
    """A cached run that writes one of its two blocks, a whole offline run, and a spare row."""
    voice = Voice(np.zeros(192, np.float32), np.zeros(0, np.int32), np.zeros((0, 80), np.float32))
    runs = [Run(voice, [0] * 91, 4, [3, 1], [0]), Run(voice, [0] * 37, 2, streaming=False)]
    table = layout.pack(runs, 5, 4, demo.config.flow)[0]
    return Blocks(torch.from_numpy(table).to(DEVICE), 25)


def exact(value):
    """The same argument for the plain operation: a float32 copy on the CPU."""
    if isinstance(value, torch.Tensor):
        return value.to("cpu", torch.float32 if value.is_floating_point() else None, copy=True)
    if isinstance(value, Linear | Norm | RelativePositions):
        return type(value)(*map(exact, vars(value).values()))
    return value


def check(kernels, name, *arguments):
    plain = [exact(argument) for argument in arguments]
    expected = getattr(Ops(), name)(*plain)
    tolerance = TOLERANCE[arguments[0].dtype]
    result = getattr(kernels, name)(*arguments)
    torch.testing.assert_close(exact(result), expected, atol=tolerance, rtol=tolerance)
    for argument, after in zip(arguments, plain, strict=True):
        if isinstance(argument, torch.Tensor):  # what was written to the cache, and nothing else
            torch.testing.assert_close(exact(argument), after, atol=0, rtol=0, equal_nan=True)


def layer(rand, outputs, inputs, taps=1, dilation=1):
    return Linear(
        rand(outputs, taps * inputs) / (taps * inputs) ** 0.5, rand(outputs), taps, dilation
    )


@pytest.mark.parametrize("has_residual", [False, True])
def test_linear(kernels, rand, has_residual):
    check(
        kernels,
        "linear",
        rand(50, 160),
        layer(rand, 80, 160),
        rand(50, 80) if has_residual else None,
    )


@pytest.mark.parametrize("activation", [None, "gelu", "silu"])
def test_norm_linear(kernels, rand, activation):
    check(kernels, "norm_linear", rand(50, 96) * 3 + 1, layer(rand, 80, 96), activation)


def test_norm_mish(kernels, rand):
    check(kernels, "norm_mish", rand(21, 160), Norm(rand(160) * 9, rand(160)), rand(160))


def test_snake(kernels, rand):
    check(kernels, "snake", rand(70, 48), rand(48).float())


@pytest.mark.parametrize("kind", [TritonOps, TuringOps])
@pytest.mark.parametrize("taps_ahead", [None, 0, 6])
def test_conv(kind, rand, taps_ahead):
    mask = torch.arange(75, device=DEVICE) % 30 < 22
    alpha = rand(32).float()
    conv = replace(layer(rand, 32, 16, 7, 3), taps_ahead=taps_ahead)
    check(kind(DEVICE), "conv", rand(75, 16), conv, mask, rand(75, 32), alpha)


def test_gelu_linear(kernels, rand):
    check(kernels, "gelu_linear", rand(50, 96) * 3, layer(rand, 80, 96))


def test_rotated_linear(kernels, rand):
    angles = rand(50, 8).float() * 9
    rotations = torch.stack([angles.cos(), angles.sin()], 2)
    check(kernels, "rotated_linear", rand(50, 48), layer(rand, 3 * 80, 48), rotations)


def test_add_gated_keeps_a_sum_that_half_precision_could_not(kernels, rand, dtype):
    x, product, gate = rand(50, 96), layer(rand, 80, 96), rand(80).float()
    start = rand(50, 80).float() + 1400
    total, expected = start.clone(), exact(start)
    kernels.add_gated(total, x, product, gate)
    Ops().add_gated(expected, exact(x), exact(product), exact(gate))
    torch.testing.assert_close(exact(total), expected, atol=3e-4, rtol=0)


def test_modulate_takes_values_whose_squares_overflow_half_precision(kernels, rand, dtype):
    x, norm = rand(21, 160).float() * 1400, Norm(rand(160).float(), rand(160).float())
    expected = Ops().modulate(exact(x), exact(norm), dtype).to(DEVICE)
    tolerance = TOLERANCE[dtype]
    result = kernels.modulate(x, norm, dtype)
    torch.testing.assert_close(result, expected, atol=tolerance, rtol=tolerance)


def test_grouped_mish(kernels, rand, blocks):
    tails = rand(4, 2, 30, 48)
    tails[[0, 2]] = torch.nan  # pages that this batch must not read
    check(kernels, "grouped_mish", rand(2 * 5 * 50, 48), layer(rand, 48, 24, 31), tails, blocks)


def test_causal_taps(kernels, rand, blocks):
    tails = rand(4, 2, 2, 96)
    tails[[0, 2]] = torch.nan  # pages that this batch must not read
    check(kernels, "causal_taps", rand(2 * 5 * 50, 96), tails, blocks)


@pytest.mark.parametrize(
    ("branches", "length", "is_relative"), [(2, 50, False), (1, 25, True), (1, 50, True)]
)
def test_attention(kernels, rand, blocks, branches, length, is_relative):
    pages = rand(4, branches, 2, 2, length, 32)
    pages[[0, 2]] = torch.nan
    relative = RelativePositions(rand(2, 8 * length + 1, 32), rand(2, 32)) if is_relative else None
    check(kernels, "attention", rand(branches * 5 * length, 3 * 64), pages, blocks, relative)
