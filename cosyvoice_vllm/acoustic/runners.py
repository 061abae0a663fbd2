"""Calls tensor functions with NumPy arrays, through CUDA graphs where there is a GPU."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyvoice_vllm.gpu.graphs import GraphPool

Arrays = Sequence[NDArray[Any]]


class Chain(NamedTuple):
    """One call of a first function, if it has inputs, and then any number of calls of a second.

    Each of those comes with its sources: for each row of its first input, the row of the first
    function's first output that takes its place, or -1.
    """

    first: Arrays
    second: Sequence[tuple[Arrays, NDArray[np.int64]]]


class ChainResult(NamedTuple):
    """The outputs of a `Chain`'s calls, and the time that the first one took."""

    first: Arrays
    second: Sequence[Arrays]
    first_seconds: float


class Runner:
    """Calls a tensor function eagerly, with NumPy arrays in and out."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function = function
        self._device = device

    @torch.inference_mode()
    def __call__(self, arrays: Arrays) -> Arrays:
        inputs = [torch.from_numpy(array).to(self._device) for array in arrays]
        return [output.cpu().numpy() for output in self._function(*inputs)]

    def then(self, second: Self, chain: Chain) -> ChainResult:
        """Run a chain of this function and `second`, and wait for each call in turn."""
        started_at = time.monotonic()
        first = self(chain.first) if chain.first else ()
        seconds = time.monotonic() - started_at
        for (rows, *_), sources in chain.second if first else ():
            is_fresh = sources >= 0
            rows[is_fresh] = first[0].reshape(-1, rows.shape[1])[sources[is_fresh]]
        return ChainResult(first, [second(arrays) for arrays, _ in chain.second], seconds)

    def queue(self, second: Self, chain: Chain) -> ChainResult:
        """Run a chain as `then` does, but with as few waits as the device allows."""
        return self.then(second, chain)


class GraphRunner(Runner):
    """Calls a tensor function by replaying a CUDA graph, of which it has one for each size."""

    @torch.inference_mode()
    def __init__(
        self,
        function: Callable[..., Sequence[Tensor]],
        pool: GraphPool,
        sizes: Sequence[int],
        make_empty_batch: Callable[[int], Arrays],
    ) -> None:
        super().__init__(function, pool.stream.device)
        self._stream = pool.stream
        self._inputs: dict[int, list[Tensor]] = {}

        def make_step(size: int) -> Callable[[], Sequence[Tensor]]:
            inputs = [torch.from_numpy(array).to(self._device) for array in make_empty_batch(size)]
            self._inputs[size] = inputs
            return partial(function, *inputs)

        self._graphs = pool.capture(make_step, sizes)

    @torch.inference_mode()
    def __call__(self, arrays: Arrays) -> Arrays:
        size = len(arrays[0])
        with torch.cuda.stream(self._stream):
            for buffer, array in zip(self._inputs[size], arrays, strict=True):
                buffer.copy_(torch.from_numpy(array), non_blocking=True)
            self._graphs[size].replay()
            return [output.cpu().numpy() for output in self._graphs[size].outputs]

    @torch.inference_mode()
    def queue(self, second: Self, chain: Chain) -> ChainResult:
        """Queue the whole chain on the stream, and then wait once."""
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
        graph = self._graphs[len(arrays[0])]
        inputs = self._inputs[len(arrays[0])]
        for buffer, array in zip(inputs, arrays, strict=True):
            buffer.copy_(_pinned(array), non_blocking=True)
        if fresh is not None:
            rows = inputs[0]
            sources = _pinned(fresh[1]).to(self._device, non_blocking=True)
            taken = fresh[0].reshape(-1, rows.shape[1])[sources]
            torch.where(sources[:, None] >= 0, taken, rows, out=rows)
        graph.replay()
        return graph.outputs


def _pinned(array: NDArray[Any]) -> Tensor:
    """Copy to pinned memory, from which an upload need not wait for the work before it."""
    return torch.from_numpy(array).pin_memory()


def _to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Start copies to pinned memory. The values are there once the stream has got that far."""
    return [tensor.to("cpu", non_blocking=True) for tensor in tensors]
