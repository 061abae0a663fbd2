"""Captures a step as CUDA graphs, one for each batch size, before any request needs them."""

from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

import torch

_T = TypeVar("_T")


class Graph(NamedTuple, Generic[_T]):
    """A captured step. Each replay writes over the same `outputs`."""

    replay: Callable[[], None]
    outputs: _T


class GraphPool:
    """The stream and the memory of graphs that run one after another."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.stream = stream
        self._memory = torch.cuda.graph_pool_handle()

    def capture(
        self, make_step: Callable[[int], Callable[[], _T]], sizes: Iterable[int]
    ) -> dict[int, Graph[_T]]:
        """Capture `make_step(size)` for each size. Each step runs twice on the way."""
        graphs = {}
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for size in sorted(set(sizes), reverse=True):  # the others fit in the largest's memory
                step = make_step(size)
                step()  # compiles the kernels
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(self._memory, capture_error_mode="thread_local")
                outputs = step()
                graph.capture_end()
                graph.replay()  # the first launch uploads it
                self.stream.synchronize()
                graphs[size] = Graph(graph.replay, outputs)
        torch.cuda.empty_cache()
        return graphs


def padded_size(size: int, sizes: Iterable[int]) -> int:
    """The least of `sizes` that holds `size`, or `size` itself if there is none."""
    return min((padded for padded in sizes if padded >= size), default=size)
