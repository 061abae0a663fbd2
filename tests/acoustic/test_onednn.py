import pytest
import torch

from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.onednn import OneDnnOps, cpu_ops


@pytest.mark.parametrize("num_rows", [100, 1725])
@pytest.mark.parametrize("shape", [(1024, 256), (256, 1024), (80, 256)])
def test_the_product_is_that_of_float64_within_float32s_rounding(shape, num_rows):
    if not isinstance(ops := cpu_ops(torch.float32), OneDnnOps):
        pytest.skip("needs an x86 CPU")
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(shape, generator=generator) / shape[1] ** 0.5
    bias = torch.randn(shape[0], generator=generator)
    x = torch.randn(num_rows, 2 * shape[1], generator=generator)[:, ::2]
    expected = x.double() @ weight.double().T + bias
    torch.testing.assert_close(ops.linear(x, Linear(weight, bias)), expected.float())
