"""Launch options and device functions that the LM's and the acoustic Triton kernels share."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl


class Tile(NamedTuple):
    """The work of one program. It changes a kernel's speed and its order of sums, nothing else."""

    rows: int
    columns: int
    depth: int  # of a product; for `norm_linear`, the column tiles that one program works through
    warps: int
    stages: int


def choose_tile(table: Mapping[int, Tile], size: float) -> Tile:
    """Take the entry of the first key that is not below `size`, or else the last."""
    return table[min((key for key in table if key >= size), default=max(table))]


class Card:
    """What a kernel's launch depends on in the GPU. A CPU stands for Triton's interpreter."""

    def __init__(self, device: torch.device) -> None:
        self.is_turing = False  # a T4 or an RTX 20, on which Triton uses no tensor cores
        self.overlap: dict[str, Any] = {"OVERLAP": False}  # see `wait_for_inputs`
        self._shared_bytes = 2**20
        if device.type == "cuda":
            properties: Any = torch.cuda.get_device_properties(device)
            self.is_turing = properties.major < 8
            self._shared_bytes = properties.shared_memory_per_block_optin
            if properties.major >= 9:
                self.overlap = {"OVERLAP": True, "launch_pdl": True}

    def has_tensor_cores(self, x: torch.Tensor) -> bool:
        """Whether Triton multiplies `x` on tensor cores. Without them, large tiles spill."""
        return x.itemsize == 2 and not self.is_turing

    def options(self, tile: Tile, stage_bytes: int, other_bytes: int = 0) -> dict[str, Any]:
        """A tile's launch options, with as many pipeline stages as the shared memory holds."""
        stages = max(1, min(tile.stages, (self._shared_bytes - other_bytes) // stage_bytes))
        return {"num_warps": tile.warps, "num_stages": stages, **self.overlap}


@triton.jit
def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
    """Wait for the kernels before this one. Call it before touching what they read or write.

    A batch is thousands of short kernels. From Hopper on, each may be launched while the one before
    it still runs (programmatic dependent launch), which hides most of the gap between them.
    """
    if OVERLAP:
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()


@triton.jit
def softmax_step(
    total: tl.tensor,
    peak: tl.tensor,
    mass: tl.tensor,
    scores: tl.tensor,
    is_key: tl.tensor,
    value: tl.tensor,
    scale: tl.tensor,
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Add one tile of keys to FlashAttention's online softmax, in base 2."""
    scores = tl.where(is_key[None, :], scores * scale, float("-inf"))
    new_peak = tl.maximum(peak, tl.max(scores, 1))
    weights = tl.exp2(scores - new_peak[:, None])
    decay = tl.exp2(peak - new_peak)
    total = tl.dot(weights.to(value.dtype), value, total * decay[:, None], input_precision="ieee")
    return total, new_peak, mass * decay + tl.sum(weights, 1)
