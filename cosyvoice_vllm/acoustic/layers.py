"""Folds weights into the shapes that `Ops` takes. Every convolution becomes a matrix product."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from cosyvoice_vllm.checkpoint.weights import Weights


@dataclass(frozen=True)
class Linear:
    """Holds the weights of a linear layer or, with several taps, of a convolution of stride 1."""

    weight: Tensor  # [outputs, taps * inputs], or as `Ops.pack` has laid it out
    bias: Tensor
    taps: int = 1
    dilation: int = 1
    taps_ahead: int | None = None  # of the output's position; None is half of them

    @property
    def num_outputs(self) -> int:
        """The number of output channels."""
        return len(self.weight)

    @property
    def num_inputs(self) -> int:
        """The number of input channels, or in a grouped convolution those of one group."""
        return self.weight.shape[1] // self.taps

    @property
    def ahead(self) -> int:
        """How many positions after its own an output reads."""
        return (self.taps // 2 if self.taps_ahead is None else self.taps_ahead) * self.dilation

    @property
    def behind(self) -> int:
        """How many positions before its own an output reads."""
        return (self.taps - 1) * self.dilation - self.ahead

    @property
    def reach(self) -> int:
        """How far an output reads on its wider side."""
        return max(self.ahead, self.behind)


@dataclass(frozen=True)
class Norm:
    """Holds a LayerNorm's weights."""

    gain: Tensor
    bias: Tensor


@dataclass(frozen=True)
class Placement:
    """Builds layers on one device and in one precision. Folding is done before the cast."""

    device: torch.device
    dtype: torch.dtype
    pack: Callable[[Tensor], Tensor] | None = None  # for the weights of linear layers

    def put(self, tensor: Tensor) -> Tensor:
        """Copy a tensor to this device and precision."""
        return tensor.to(self.device, self.dtype, copy=True).contiguous()

    @property
    def exact(self) -> "Placement":
        """The placement on the same device in float32, for what half precision would spoil."""
        return Placement(self.device, torch.float32)

    def layer(self, weight: Tensor, bias: Tensor, taps: int = 1, dilation: int = 1) -> Linear:
        """Build a layer from a weight whose first axis is its outputs."""
        matrix = self.put(weight.flatten(1))
        if self.pack and taps == 1:
            matrix = self.pack(matrix)
        return Linear(matrix, self.put(bias), taps, dilation)

    def linear(self, weights: Weights) -> Linear:
        """Build a linear layer, or a convolution whose input has its taps side by side."""
        weight = weights.weight()
        return self.layer(weight.transpose(1, -1), weights.bias())

    def conv(self, weights: Weights, dilation: int = 1, taps_ahead: int | None = None) -> Linear:
        """Build a convolution of stride 1."""
        weight = weights.weight()
        layer = self.layer(weight.transpose(1, 2), weights.bias(), weight.shape[2], dilation)
        return replace(layer, taps_ahead=taps_ahead)

    def norm(self, weights: Weights, scale: float = 1.0) -> Norm:
        """Build a LayerNorm whose output is multiplied by `scale`."""
        return Norm(self.put(weights.weight() * scale), self.put(weights.bias() * scale))

    def after_norm(self, norm: Weights, weight: Tensor, bias: Tensor) -> Linear:
        """Build a linear layer that takes over the gain and bias of the LayerNorm before it."""
        return self.layer(weight * norm.weight(), bias + weight @ norm.bias())

    def upsampling(self, weight: Tensor, bias: Tensor, stride: int) -> Linear:
        """Build a transposed convolution, with a position's `stride` outputs side by side."""
        phases = _phases(weight, stride, (weight.shape[2] - stride) // 2)  # [in, out, taps, stride]
        weight = phases.flip(2).permute(3, 1, 2, 0).flatten(0, 1)
        return self.layer(weight, bias.repeat(stride), phases.shape[2])

    def repeating(self, weight: Tensor, bias: Tensor, stride: int) -> Linear:
        """Build nearest-neighbour upsampling and a causal convolution as one layer.

        A position's `stride` outputs lie side by side, and the taps that meet copies of the same
        position are summed.
        """
        width = weight.shape[2]
        # The position that each tap reads for each of the outputs, from the earliest one on.
        offsets = (torch.arange(stride)[:, None] + torch.arange(1 - width, 1)) // stride
        reads = F.one_hot(offsets - offsets.min()).float()  # [stride, width, taps]
        folded = torch.einsum("oiw,swt->soti", weight, reads).flatten(0, 1)
        return replace(self.layer(folded, bias.repeat(stride), reads.shape[2]), taps_ahead=0)

    def downsampling(self, weight: Tensor, bias: Tensor, stride: int, padding: int) -> Linear:
        """Build a strided convolution that reads `stride` positions side by side."""
        phases = _phases(weight, stride, padding)  # [out, in, taps, stride]
        return self.layer(phases.permute(0, 2, 3, 1), bias, phases.shape[2])


def _phases(kernel: Tensor, stride: int, padding: int) -> Tensor:
    """Split a kernel into whole strides, with as many before the centre as after it."""
    after = kernel.shape[2] - padding - stride
    reach = -(-max(padding, after) // stride)
    padded = F.pad(kernel, (reach * stride - padding, reach * stride - after))
    return padded.unflatten(2, (2 * reach + 1, stride))
