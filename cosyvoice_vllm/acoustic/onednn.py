"""Runs the flow's float32 matrix products through oneDNN, on x86.

PyTorch would take MKL, which packs the weights again at each call and is slow on AMD.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.ops import NORM_EPS, Activation, Ops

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

    def norm_linear(
        self, x: Tensor, layer: Linear, activation: Activation = None, eps: float = NORM_EPS
    ) -> Tensor:
        """Apply LayerNorm, the layer and the activation, with GELU fused into the product."""
        if activation != "gelu":
            return super().norm_linear(x, layer, activation, eps)
        return self._product(F.layer_norm(x, x.shape[1:], eps=eps), layer, gelu="none")

    def gelu_linear(self, x: Tensor, layer: Linear) -> Tensor:
        """Apply the layer, with GELU's tanh form fused into the product."""
        return self._product(x, layer, gelu="tanh")

    def _product(self, x: Tensor, layer: Linear, gelu: str | None = None) -> Tensor:
        """Apply the layer, and then GELU in the approximation that `gelu` names."""
        if not layer.weight.is_mkldnn:
            y = super()._product(x, layer)
            return F.gelu(y, approximate=gelu) if gelu else y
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
