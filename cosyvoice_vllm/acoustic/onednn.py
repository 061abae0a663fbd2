"""Matrix products on an x86 CPU. For float32, PyTorch takes MKL, which is slow on AMD's."""

import torch
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.ops import Ops

_LEAST_WEIGHTS = 2**17  # with fewer, oneDNN's cost for a call outweighs its gain


class OneDnnOps(Ops):
    def _product(self, x: Tensor, layer: Linear) -> Tensor:
        if layer.weight.numel() < _LEAST_WEIGHTS:
            return super()._product(x, layer)
        # The operator that torch.compile uses for the same purpose.
        return torch.ops.mkldnn._linear_pointwise(x, layer.weight, layer.bias, "none", [], "")


def cpu_ops(dtype: torch.dtype) -> Ops:
    is_x86 = get_cpu_capability() in ("AVX2", "AVX512")
    has_onednn = is_x86 and torch.backends.mkldnn.is_available()
    return OneDnnOps() if has_onednn and dtype == torch.float32 else Ops()
