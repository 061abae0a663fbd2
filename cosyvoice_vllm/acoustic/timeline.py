"""Lays out a vocoder batch as a *timeline*: windows of mel end to end, with silent gaps between.

Every layer's output is zeroed in the gaps, so each window sees the zero padding that it would see
alone, and a batch has one size to pad: its total length.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# Columns of the frame table. A gap's frames carry the values of the window before them.
START, END, POSITION, ANCHOR, ANCHOR_PHASE = range(5)


@dataclass(frozen=True)
class Window:
    """Holds the mel frames from which the vocoder makes one piece of audio, with their context."""

    mel: NDArray[np.float32]  # [frames, mels]
    position: int = 0  # of its first frame in the segment
    anchor: int = 0  # the frame of the window that starts at the phase `anchor_phase`
    anchor_phase: int = 0
    fresh: range = range(0)  # frames of the flow's batch that take the place of its last ones


class Timeline:
    """Holds a vocoder batch's frame table, which says where each window starts and ends."""

    def __init__(self, table: Tensor) -> None:
        self.table = table  # [frames, 5], int64
        self.is_inside = torch.arange(len(table), device=table.device) < table[:, END]

    def __len__(self) -> int:
        return len(self.table)

    def mask(self, per_frame: int) -> Tensor:
        """Mark the positions inside a window, at `per_frame` positions for each frame."""
        return self.is_inside[:, None].expand(-1, per_frame).contiguous().flatten()

    def bounds(self, per_frame: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return each position, and the start and end of its window, as [frames, per_frame]."""
        positions = torch.arange(len(self) * per_frame, device=self.table.device)
        start = self.table[:, START, None]
        end = self.table[:, END, None]
        return positions.view(-1, per_frame), start * per_frame, end * per_frame


def pack(
    windows: Sequence[Window], num_frames: int, gap: int, num_mels: int
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Lay the windows out end to end, and return their mel and the frame table."""
    mel = np.zeros((num_frames, num_mels), np.float32)
    table = np.zeros((num_frames, 5), np.int64)
    start = 0
    for window in windows:
        end = start + len(window.mel)
        mel[start:end] = window.mel
        anchor = start + window.anchor
        table[start : end + gap] = start, end, window.position, anchor, window.anchor_phase
        start = end + gap
    return mel, table


def sources(windows: Sequence[Window], num_frames: int, gap: int) -> NDArray[np.int64]:
    """List, for each frame that `pack` makes, the flow's frame that fills it, or -1."""
    result = np.full(num_frames, -1)
    end = 0
    for window in windows:
        end += len(window.mel)
        result[end - len(window.fresh) : end] = np.arange(window.fresh.start, window.fresh.stop)
        end += gap
    return result
