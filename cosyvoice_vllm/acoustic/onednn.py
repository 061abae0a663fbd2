"""The flow's float32 matrix products on x86, through oneDNN.

PyTorch would take MKL, which packs the weights again at each call and is slow on AMD.
"""

from collections.abc import Sequence
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.backends.cpu import get_cpu_capability

from cosyvoice_vllm.acoustic.layers import Linear
from cosyvoice_vllm.acoustic.ops import NORM_EPS, Activation, Ops, RelativePositions

_LEAST_WEIGHTS = 2**16  # with fewer, oneDNN's cost for a call outweighs its gain
_MOST_ROWS = 800  # in one call, since oneDNN compiles and keeps a product for each number of rows
_USUAL_ROWS = 100  # one block's, for which the weights' layout is chosen
_ATTENDING_BLOCKS = 4  # in one product. More would compute more scores only to mask them
_MOST_ATTENDING_THREADS = 4  # that one head's products can keep busy


class OneDnnOps(Ops):
    """The plain operations, with packed weights and with GELU fused into the products.

    A layer's weight is replaced by its packed form at its first use, so it is held only once.
    """

    def __init__(self, attends_by_head: bool = False) -> None:
        """`attends_by_head` takes attention's products from MKL too."""
        self._attends_by_head = attends_by_head
        self._linear = torch.ops.mkldnn._linear_pointwise  # which torch.compile also uses

    def norm_linear(
        self, x: Tensor, layer: Linear, activation: Activation = None, eps: float = NORM_EPS
    ) -> Tensor:
        if activation != "gelu":
            return super().norm_linear(x, layer, activation, eps)
        return self._product(F.layer_norm(x, x.shape[1:], eps=eps), layer, gelu="none")

    def gelu_linear(self, x: Tensor, layer: Linear) -> Tensor:
        return self._product(x, layer, gelu="tanh")

    def _product(self, x: Tensor, layer: Linear, gelu: str | None = None) -> Tensor:
        """Apply the layer, and then GELU in the approximation that `gelu` names."""
        if layer.weight.numel() < _LEAST_WEIGHTS:
            y = super()._product(x, layer)
            return F.gelu(y, approximate=gelu) if gelu else y
        if not layer.weight.is_mkldnn:
            layer.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight, _USUAL_ROWS)
        fused = "gelu" if gelu else "none"
        parts = [
            self._linear.default(rows, layer.weight, layer.bias, fused, [], gelu or "")
            for rows in x.split(_MOST_ROWS)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _attend(
        self,
        queries: Tensor,
        seen: Tensor,
        visible: Sequence[int],
        relative: RelativePositions | None,
    ) -> list[Tensor]:
        if relative is not None:
            return super()._attend(queries, seen, visible, relative)
        is_narrow = torch.get_num_threads() <= _MOST_ATTENDING_THREADS
        if self._attends_by_head and is_narrow and len(visible) > 1:
            return [self._attend_by_head(queries, seen, visible)]
        if visible[0] == visible[-1]:  # as without streaming: the blocks can then go as one
            visible = visible[:1]
        return super()._attend(queries.contiguous(), seen, visible, None)

    def _attend_by_head(self, queries: Tensor, seen: Tensor, visible: Sequence[int]) -> Tensor:
        """Compute attention one head at a time, since PyTorch has no batched product in oneDNN."""
        branches, heads, count, size = queries.shape
        length = count // len(visible)
        result = queries.new_empty(branches, count, heads, size)
        scaled = torch.mul(queries, size**-0.5, out=queries.new_empty(queries.shape))
        groups = []
        for first in range(0, len(visible), _ATTENDING_BLOCKS):
            limits = torch.tensor(visible[first : first + _ATTENDING_BLOCKS])
            num_keys = -(-int(limits[-1]) // length) * length  # whole blocks, for few sizes
            is_hidden = torch.arange(num_keys) >= limits.repeat_interleave(length)[:, None]
            rows = slice(first * length, (first + len(limits)) * length)
            groups.append((rows, num_keys, torch.where(is_hidden, -torch.inf, 0.0)))
        for branch, head in product(range(branches), range(heads)):
            keys, values = seen[branch, head]
            own = scaled[branch, head]
            for rows, num_keys, mask in groups:
                scores = self._linear.binary(own[rows], mask, keys[:num_keys], None, "add")
                result[branch, rows, head] = self._linear.default(
                    scores.softmax(1), values[:num_keys].T, None, "none", [], ""
                )
        return result


def cpu_ops(dtype: torch.dtype) -> Ops:
    """Choose the fastest operations that this processor has for `dtype`."""
    capability = get_cpu_capability()
    has_onednn = capability in ("AVX2", "AVX512") and torch.backends.mkldnn.is_available()
    if not (has_onednn and dtype == torch.float32):
        return Ops()
    # MKL uses AVX-512 only on Intel's processors, and so has half of oneDNN's speed on AMD's.
    is_amd = "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")
    return OneDnnOps(attends_by_head=is_amd and capability == "AVX512")
