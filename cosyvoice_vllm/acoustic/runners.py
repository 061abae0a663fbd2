"""Describes a batch for the flow and the vocoder, and runs it on a GPU as CUDA graphs."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyvoice_vllm.gpu.graphs import GraphPool

Arrays = Sequence[NDArray[Any]]
Network = Callable[..., Sequence[Tensor]]


class Chain(NamedTuple):
    """Holds the inputs of one call of the flow, if any, and of the vocoder's calls after it.

    Each of the vocoder's comes with its sources: for each frame of its mel, the frame of the flow's
    output that takes its place, or -1.
    """

    flow: Arrays
    vocoder: Sequence[tuple[Arrays, NDArray[np.int64]]]


class ChainResult(NamedTuple):
    """Holds the outputs of a `Chain`'s calls, and the time that the flow took."""

    flow: Arrays
    vocoder: Sequence[Arrays]
    flow_seconds: float


class GraphRunner:
    """Calls a network by replaying a CUDA graph, of which it has one for each batch size."""

    @torch.inference_mode()
    def __init__(
        self,
        network: Network,
        pool: GraphPool,
        sizes: Sequence[int],
        make_empty_batch: Callable[[int], Arrays],
    ) -> None:
        self._device = pool.stream.device
        self._stream = pool.stream
        self._inputs: dict[int, list[Tensor]] = {}

        def make_step(size: int) -> Callable[[], Sequence[Tensor]]:
            inputs = [torch.from_numpy(array).to(self._device) for array in make_empty_batch(size)]
            self._inputs[size] = inputs
            return partial(network, *inputs)

        self._graphs = pool.capture(make_step, sizes)

    @torch.inference_mode()
    def __call__(self, arrays: Arrays) -> Arrays:
        """Replay the graph of this batch's size, and return its outputs on the host."""
        size = len(arrays[0])
        with torch.cuda.stream(self._stream):
            for buffer, array in zip(self._inputs[size], arrays, strict=True):
                buffer.copy_(torch.from_numpy(array), non_blocking=True)
            self._graphs[size].replay()
            return [output.cpu().numpy() for output in self._graphs[size].outputs]

    @torch.inference_mode()
    def queue(self, vocoder: Self, chain: Chain) -> ChainResult:
        """Queue this flow's call and the vocoder's on the stream, and then wait once."""
        began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        with torch.cuda.stream(self._stream):
            began.record()
            outputs = self._launch(chain.flow) if chain.flow else ()
            ended.record()
            results = [_to_host(outputs)]
            for arrays, sources in chain.vocoder:
                fresh = (outputs[0], sources) if outputs else None
                results.append(_to_host(vocoder._launch(arrays, fresh)))
        self._stream.synchronize()
        flow, *others = ([tensor.numpy() for tensor in result] for result in results)
        return ChainResult(flow, others, began.elapsed_time(ended) / 1000)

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
