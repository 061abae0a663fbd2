"""Runs the flow's float32 matrix products through oneDNN, on x86.

PyTorch would take MKL, which packs the weights again at each call and is slow on AMD.
"""

import torch
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.ops import Ops

_LEAST_WEIGHTS = 2**16  # with fewer, oneDNN's cost for a call outweighs its gain
_MOST_ROWS = 800  # in one call, since oneDNN compiles and keeps a product for each number of rows
_USUAL_ROWS = 100  # one block's, for which the weights' layout is chosen


class OneDnnOps(Ops):
    """Runs the plain operations with prepacked weights, and with GELU fused into the products."""

    def pack(self, weight: Tensor) -> Tensor:
        """Reorder a weight into oneDNN's own layout, unless it is too small to gain from that."""
        if weight.numel() < _LEAST_WEIGHTS:
            return weight
        return torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)

    def _product(self, x: Tensor, layer: Linear, gelu: str | None = None) -> Tensor:
        if not layer.weight.is_mkldnn:
            return super()._product(x, layer, gelu)
        linear = torch.ops.mkldnn._linear_pointwise.default  # which torch.compile also uses
        fused = "gelu" if gelu else "none"
        parts = [
            linear(rows, layer.weight, layer.bias, fused, [], gelu or "")
            for rows in x.split(_MOST_ROWS)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def cpu_ops(dtype: torch.dtype) -> Ops:
    """Choose the fastest operations that this processor has for `dtype`."""
    is_x86 = get_cpu_capability() in ("AVX2", "AVX512")
    has_onednn = is_x86 and torch.backends.mkldnn.is_available()
    return OneDnnOps() if has_onednn and dtype == torch.float32 else Ops()
