from dataclasses import replace

import pytest
import torch

from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.onednn import OneDnnOps, cpu_ops
from cosyvoice_vllm.acoustic.ops import Ops


@pytest.mark.parametrize("num_rows", [100, 1725])
@pytest.mark.parametrize("shape", [(1024, 256), (256, 1024), (80, 256)])
def test_the_product_is_that_of_float64_within_float32s_rounding(ops, shape, num_rows):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(shape, generator=generator) / shape[1] ** 0.5
    bias = torch.randn(shape[0], generator=generator)
    x = torch.randn(num_rows, 2 * shape[1], generator=generator)[:, ::2]
    expected = x.double() @ weight.double().T + bias
    torch.testing.assert_close(ops.linear(x, Linear(ops.pack(weight), bias)), expected.float())


@pytest.fixture
def ops():
    if not isinstance(cpu_ops(torch.float32), OneDnnOps):
        pytest.skip("needs an x86 CPU")
    return OneDnnOps()


@pytest.mark.parametrize("shape", [(1024, 256), (80, 256)])
def test_fused_gelus_equal_the_plain_ones(ops, shape):
    generator = torch.Generator().manual_seed(0)
    plain = Linear(torch.randn(shape, generator=generator) / 8, torch.ones(shape[0]))
    packed = replace(plain, weight=ops.pack(plain.weight))
    x = torch.randn(100, shape[1], generator=generator)
    torch.testing.assert_close(ops.gelu_linear(x, packed), Ops().gelu_linear(x, plain))
    torch.testing.assert_close(
        ops.norm_linear(x, packed, "gelu"), Ops().norm_linear(x, plain, "gelu")
    )
    assert packed.weight.is_mkldnn == (shape[0] == 1024)
