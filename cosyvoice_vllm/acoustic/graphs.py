"""Calls tensor functions with NumPy arrays, through CUDA graphs where there is a GPU."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Arrays = Sequence[NDArray[Any]]


class Chain(NamedTuple):
    """One call of a first function, if it has inputs, and then any number of calls of a second.

    Each of those comes with its sources: for each row of its first input, the row of the first
    function's first output that takes its place, or -1.
    """

    first: Arrays
    second: Sequence[tuple[Arrays, NDArray[np.int64]]]


class ChainResult(NamedTuple):
    first: Arrays
    second: Sequence[Arrays]
    first_seconds: float


class Runner:
    """Runs eagerly."""

    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        device: torch.device,
        sizes: Sequence[int] = (),
    ) -> None:
        self._function, self._device, self.sizes = function, device, sorted(sizes)

    def padded_size(self, size: int) -> int:
        return next(padded for padded in self.sizes if padded >= size) if self.sizes else size

    @torch.inference_mode()
    def __call__(self, arrays: Arrays) -> Arrays:
        inputs = [torch.from_numpy(array).to(self._device) for array in arrays]
        return [output.cpu().numpy() for output in self._function(*inputs)]

    def then(self, second: Self, chain: Chain) -> ChainResult:
        """The host waits for each call."""
        started_at = time.monotonic()
        first = self(chain.first) if chain.first else ()
        seconds = time.monotonic() - started_at
        for (rows, *_), sources in chain.second if first else ():
            is_fresh = sources >= 0
            rows[is_fresh] = first[0].reshape(-1, rows.shape[1])[sources[is_fresh]]
        return ChainResult(first, [second(arrays) for arrays, _ in chain.second], seconds)

    def queue(self, second: Self, chain: Chain) -> ChainResult:
        """The same results as `then`, with as few waits as the device allows."""
        return self.then(second, chain)


class Lane:
    """The stream and the memory of graphs that run one after another."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.stream = device, torch.cuda.Stream(device, priority=-1)
        self.pool = torch.cuda.graph_pool_handle()


class GraphRunner(Runner):
    """Captures one graph for each size at once, so that no request ever compiles or captures."""

    @torch.inference_mode()
    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        lane: Lane,
        sizes: Sequence[int],
        make_empty_batch: Callable[[int], Arrays],
    ) -> None:
        super().__init__(function, lane.device, sizes)
        self._stream = lane.stream
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor], Sequence[Tensor]]] = {}
        torch.cuda.synchronize(lane.device)
        with torch.cuda.stream(self._stream):
            for size in reversed(self.sizes):  # largest first: the others then fit in its memory
                inputs = [torch.from_numpy(a).to(lane.device) for a in make_empty_batch(size)]
                function(*inputs)  # compiles the kernels
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin(lane.pool, capture_error_mode="thread_local")
                outputs = function(*inputs)
                graph.capture_end()
                self._graphs[size] = graph, inputs, outputs
                self(make_empty_batch(size))  # the first launch uploads it
        torch.cuda.empty_cache()

    @torch.inference_mode()
    def __call__(self, arrays: Arrays) -> Arrays:
        graph, inputs, outputs = self._graphs[len(arrays[0])]
        with torch.cuda.stream(self._stream):
            for buffer, array in zip(inputs, arrays, strict=True):
                buffer.copy_(torch.from_numpy(array), non_blocking=True)
            graph.replay()
            return [output.cpu().numpy() for output in outputs]

    @torch.inference_mode()
    def queue(self, second: Self, chain: Chain) -> ChainResult:
        """All of it is queued before the host waits, once."""
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.stream(self._stream):
            began.record()
            outputs = self._launch(chain.first) if chain.first else ()
            ended.record()
            results = [_to_host(outputs)]
            for arrays, sources in chain.second:
                fresh = (outputs[0], sources) if outputs else None
                results.append(_to_host(second._launch(arrays, fresh)))
        self._stream.synchronize()
        first, *others = ([tensor.numpy() for tensor in result] for result in results)
        return ChainResult(first, others, began.elapsed_time(ended) / 1000)

    def _launch(
        self, arrays: Arrays, fresh: tuple[Tensor, NDArray[np.int64]] | None = None
    ) -> Sequence[Tensor]:
        graph, inputs, outputs = self._graphs[len(arrays[0])]
        for buffer, array in zip(inputs, arrays, strict=True):
            buffer.copy_(_pinned(array), non_blocking=True)
        if fresh is not None:
            rows, sources = inputs[0], _pinned(fresh[1]).to(self._device, non_blocking=True)
            taken = fresh[0].reshape(-1, rows.shape[1])[sources]
            torch.where(sources[:, None] >= 0, taken, rows, out=rows)
        graph.replay()
        return outputs


def _pinned(array: NDArray[Any]) -> Tensor:
    """A copy from pageable memory would wait for the work before it."""
    return torch.from_numpy(array).pin_memory()


def _to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Into pinned memory. The values are there once the stream has got that far."""
    return [tensor.to("cpu", non_blocking=True) for tensor in tensors]
