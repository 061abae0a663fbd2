"""Allocates the flow's cache. A page holds all that later blocks need from one finished block."""

import math
from collections.abc import Sequence

from torch import Tensor, empty

from cosyvoice_vllm.acoustic.layers import Placement


class Slot:
    """Holds one layer's part of every page: its keys and values, or a convolution's last inputs."""

    pages: Tensor  # [pages, *shape], once the store is allocated

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = shape


class PageStore:
    """Owns the memory of all pages, with a slot in each for every layer that caches something."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._slots: list[Slot] = []

    def reserve(self, *shape: int) -> Slot:
        """Add a slot of this shape to every page."""
        self._slots.append(Slot(shape))
        return self._slots[-1]

    @property
    def page_bytes(self) -> int:
        """The size of one page, over all its slots."""
        return sum(math.prod(slot.shape) for slot in self._slots) * self._placement.dtype.itemsize

    def allocate(self, num_pages: int) -> None:
        """Allocate the pages, uninitialised: each is written whole before it is read."""
        sizes = [num_pages * math.prod(slot.shape) for slot in self._slots]
        memory = empty(sum(sizes), device=self._placement.device, dtype=self._placement.dtype)
        for slot, part in zip(self._slots, memory.split(sizes), strict=True):
            slot.pages = part.view(num_pages, *slot.shape)
