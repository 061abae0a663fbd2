"""Loads the flow and the vocoder on a device of this process, and runs them."""

import pkgutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from cosyvoice_vllm.acoustic.batching import AcousticSpec, Batcher
from cosyvoice_vllm.acoustic.flow import Flow, MakeEncoder, MakeEstimator
from cosyvoice_vllm.acoustic.hift.vocoder import Vocoder
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.onednn import cpu_ops
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.runners import Arrays, Chain, ChainResult, GraphRunner, Network
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.weights import Weights
from cosyvoice_vllm.core.errors import ConfigurationError, CosyVoiceError
from cosyvoice_vllm.gpu.graphs import GraphPool

_BLOCK_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 21, 24, 28, 32, 37, 42, 48, 55, 63)
_FRAME_COUNTS = (32, 64, 96, 128, 192, 256, 384, 512, 640, 768, 1024, 1280, 1536)
_CPU_FRAMES = 512  # longer timelines fall out of a CPU's caches and take more memory


class Networks(NamedTuple):
    """Names the classes of one model family's flow and vocoder.

    All are written against `ops.Ops`, with launches that depend on shapes alone.
    """

    make_encoder: MakeEncoder
    make_estimator: MakeEstimator
    vocoder_type: type[Vocoder]


class AcousticModel(Batcher):
    """Runs the flow and the vocoder in this process: as CUDA graphs on a GPU, else eagerly."""

    def __init__(
        self,
        folder: ModelFolder,
        device: torch.device,
        dtype: torch.dtype,
        max_blocks: int,
        vocoder_dtype: torch.dtype | None = None,
        *,
        plain: bool = False,
    ) -> None:
        """Load the weights. The vocoder has the flow's `dtype` unless it is given one.

        `max_blocks` bounds a segment, prompt included, and a batch. `plain` runs PyTorch's own
        operations eagerly, with none of our kernels or graphs.
        """
        self.config = folder.config
        is_gpu = device.type == "cuda"
        has_graphs = is_gpu and not plain
        self._graph_pool = GraphPool(torch.cuda.Stream(device, priority=-1)) if has_graphs else None
        ops = _choose_ops(device, dtype, plain)
        self.placement = Placement(device, dtype, ops.pack)
        reserved = torch.cuda.memory_reserved(device) if is_gpu else 0
        networks: Networks = pkgutil.resolve_name(folder.family.networks)
        _, flow_file, hift_file = folder.weight_files
        with _reading(hift_file) as weights:
            at = Placement(device, vocoder_dtype or dtype)
            self.vocoder = networks.vocoder_type(weights, self.config.vocoder, at, ops)
        with _reading(flow_file) as weights:
            self.flow = Flow(
                weights,
                self.config.flow,
                max_blocks,
                self.placement,
                ops,
                networks.make_encoder,
                networks.make_estimator,
            )
        weight_bytes = flow_file.stat().st_size + hift_file.stat().st_size
        block_counts = [*(n for n in _BLOCK_COUNTS if n < max_blocks), max_blocks]
        self.spec = AcousticSpec(
            geometry=self.vocoder.geometry,
            page_bytes=self.flow.setup.pages.page_bytes,
            weight_bytes=torch.cuda.memory_reserved(device) - reserved if is_gpu else weight_bytes,
            max_blocks=max_blocks,
            max_frames=_FRAME_COUNTS[-1] if has_graphs else _CPU_FRAMES,
            block_counts=block_counts if has_graphs else [],
            # Padded on a CPU too, where PyTorch compiles and keeps a convolution for each length.
            frame_counts=_FRAME_COUNTS,
        )

    def start(self, num_pages: int) -> None:
        """Allocate the flow cache, and on a GPU compile and capture every batch size."""
        spec = self.spec
        self.flow.setup.pages.allocate(num_pages)
        self._run_flow = self._runner(lambda *a: [self.flow(*a)], spec.block_counts, self.pack_runs)
        self._run_vocoder = self._runner(self.vocoder, spec.frame_counts, self.pack_windows)

    def run(self, chain: Chain) -> ChainResult:
        """Run the flow, copy its frames into the vocoder's inputs on the host, and run those."""
        started_at = time.monotonic()
        flow = self._run_flow(chain.flow) if chain.flow else ()
        seconds = time.monotonic() - started_at
        for (mel, _), sources in chain.vocoder if flow else ():
            is_fresh = sources >= 0
            mel[is_fresh] = flow[0].reshape(-1, mel.shape[1])[sources[is_fresh]]
        vocoded = [self._run_vocoder(arrays) for arrays, _ in chain.vocoder]
        return ChainResult(flow, vocoded, seconds)

    def run_queued(self, chain: Chain) -> ChainResult:
        """Run a batch with no wait between a GPU's networks, to spare a shared interpreter."""
        if isinstance(self._run_flow, GraphRunner) and isinstance(self._run_vocoder, GraphRunner):
            return self._run_flow.queue(self._run_vocoder, chain)
        return self.run(chain)

    def close(self) -> None:
        """Do nothing: the memory goes with the last reference to the model."""

    def _runner(
        self, network: Network, sizes: Sequence[int], make_empty_batch: Callable[[int], Arrays]
    ) -> Callable[[Arrays], Arrays]:
        if self._graph_pool is not None:
            return GraphRunner(network, self._graph_pool, sizes, make_empty_batch)
        return partial(self._run_eagerly, network)

    @torch.inference_mode()
    def _run_eagerly(self, network: Network, arrays: Arrays) -> Arrays:
        inputs = [torch.from_numpy(array).to(self.placement.device) for array in arrays]
        return [output.cpu().numpy() for output in network(*inputs)]


@contextmanager
def _reading(file: Path) -> Iterator[Weights]:
    """Open a file's tensors, and blame it for whatever then goes wrong with their shapes."""
    weights = Weights(file)
    try:
        yield weights
    except (CosyVoiceError, torch.OutOfMemoryError):
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        raise weights.misfit(error) from error


def _choose_ops(device: torch.device, dtype: torch.dtype, plain: bool) -> Ops:
    if device.type == "cpu":
        return Ops() if plain else cpu_ops(dtype)
    if plain:
        torch.backends.cudnn.allow_tf32 = False  # or float32 convolutions would keep only 10 bits
        return Ops()
    try:
        from cosyvoice_vllm.acoustic.kernels import ops_for
    except ImportError as error:
        raise ConfigurationError(
            f"Serving on a GPU needs Triton ({error}). Install it, or choose the device cpu."
        ) from error
    return ops_for(device)
