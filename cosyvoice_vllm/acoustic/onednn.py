"""Float32 matrix products through oneDNN on x86. PyTorch would take MKL, which is slow on AMD."""

import torch
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.ops import Ops

_LEAST_WEIGHTS = 2**17  # with fewer, oneDNN's cost for a call outweighs its gain
_MOST_ROWS = 800  # in one call, since oneDNN compiles and keeps a product for each number of rows


class OneDnnOps(Ops):
    """The plain operations, with oneDNN for the large matrix products."""

    def _product(self, x: Tensor, layer: Linear) -> Tensor:
        if layer.weight.numel() < _LEAST_WEIGHTS:
            return super()._product(x, layer)
        linear = torch.ops.mkldnn._linear_pointwise  # which torch.compile uses for the same purpose
        parts = [linear(p, layer.weight, layer.bias, "none", [], "") for p in x.split(_MOST_ROWS)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def cpu_ops(dtype: torch.dtype) -> Ops:
    """Choose the fastest operations that this processor has for `dtype`."""
    is_x86 = get_cpu_capability() in ("AVX2", "AVX512")
    has_onednn = is_x86 and torch.backends.mkldnn.is_available()
    return OneDnnOps() if has_onednn and dtype == torch.float32 else Ops()
