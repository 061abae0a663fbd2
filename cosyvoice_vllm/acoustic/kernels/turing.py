"""The operations on a T4 or an RTX 20, and the choice of operations for a GPU."""

import torch
from torch import Tensor

from cosyvoice_vllm.acoustic.kernels import TritonOps
from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.gpu.kernels import Card


class TuringOps(TritonOps):
    """The kernels for a T4, with PyTorch's products: Triton uses no tensor cores before Ampere.

    What reads the block table stays a kernel. So nothing waits for the host, and graphs still hold
    a whole batch.
    """

    linear = Ops.linear
    norm_linear = Ops.norm_linear
    gelu_linear = Ops.gelu_linear
    rotated_linear = Ops.rotated_linear
    add_gated = Ops.add_gated

    def conv(
        self,
        x: Tensor,
        layer: Linear,
        mask: Tensor,
        residual: Tensor | None = None,
        alpha: Tensor | None = None,
    ) -> Tensor:
        return self._convolve(x, layer, residual, alpha).where(mask[:, None], 0)


def ops_for(device: torch.device) -> TritonOps:
    """Choose the operations for a GPU."""
    return TuringOps(device) if Card(device).is_turing else TritonOps(device)
