"""The flow cache. A page holds all that later blocks need from one finished block."""

import math
from collections.abc import Sequence

from torch import Tensor, empty

from cosyvoice_vllm.acoustic.layers import Placement


class PageStore:
    """The memory of all pages, with a slot in each page for every layer that caches something."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._shapes: list[Sequence[int]] = []
        self._parts: list[Tensor] = []

    def reserve(self, *shape: int) -> int:
        """Add a slot of this shape to every page, and return its index."""
        self._shapes.append(shape)
        return len(self._shapes) - 1

    @property
    def page_bytes(self) -> int:
        """The size of one page, over all its slots."""
        return sum(map(math.prod, self._shapes)) * self._placement.dtype.itemsize

    def allocate(self, num_pages: int) -> None:
        """Allocate the pages, uninitialised: each is written whole before it is read."""
        sizes = [num_pages * math.prod(shape) for shape in self._shapes]
        memory = empty(sum(sizes), device=self._placement.device, dtype=self._placement.dtype)
        self._parts = [
            part.view(num_pages, *shape)
            for part, shape in zip(memory.split(sizes), self._shapes, strict=True)
        ]

    def __getitem__(self, slot: int) -> Tensor:
        return self._parts[slot]
