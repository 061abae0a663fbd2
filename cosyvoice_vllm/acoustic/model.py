"""The flow and the vocoder behind batch calls that take and return NumPy arrays."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from cosyvoice_vllm.acoustic import blocks, timeline
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.flow import Flow
from cosyvoice_vllm.acoustic.graphs import Arrays, GraphRunner, Runner
from cosyvoice_vllm.acoustic.layers import Placement
from cosyvoice_vllm.acoustic.onednn import cpu_ops
from cosyvoice_vllm.acoustic.ops import Ops
from cosyvoice_vllm.acoustic.stream import VocoderStream
from cosyvoice_vllm.acoustic.timeline import Window
from cosyvoice_vllm.acoustic.vocoder import Vocoder
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.checkpoint.weights import Weights
from cosyvoice_vllm.core.errors import ConfigurationError, CosyVoiceError, ModelFolderError

_BLOCK_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18, 21, 24, 28, 32, 37, 42, 48, 55, 63)
_FRAME_COUNTS = (32, 64, 96, 128, 192, 256, 384, 512, 640, 768, 1024, 1280, 1536)
_CPU_FRAMES = 512  # longer timelines fall out of a CPU's caches and take more memory

Mel = NDArray[np.float32]
Samples = NDArray[np.float32]


class AcousticModel:
    """Holds no state of any request. One thread at a time may call it."""

    def __init__(
        self,
        folder: ModelFolder,
        device: torch.device,
        dtype: torch.dtype,
        max_blocks: int,
        *,
        pad: bool = False,
    ) -> None:
        """`max_blocks` bounds a segment, prompt included, and a batch.

        `pad` gives a CPU the padded flow batches and long timelines that a GPU always has.
        """
        self._config, self.max_blocks = folder.config, max_blocks
        self.placement = Placement(device, dtype)
        self._is_static = pad or device.type == "cuda"
        ops = _triton_ops(device) if device.type == "cuda" else cpu_ops(dtype)
        try:
            flow, hift = Weights(folder.path / "flow.pt"), Weights(folder.path / "hift.pt")
            self.flow = Flow(flow, folder.config.flow, max_blocks, self.placement, ops)
            self.vocoder = Vocoder(hift, folder.config.vocoder, self.placement, ops)
        except (CosyVoiceError, torch.OutOfMemoryError):
            raise
        except (RuntimeError, ValueError, IndexError) as error:
            raise ModelFolderError(
                f"The weights in {folder.path} do not fit its configuration ({error})."
            ) from error
        self._max_frames = _FRAME_COUNTS[-1] if self._is_static else _CPU_FRAMES

    @property
    def page_bytes(self) -> int:
        return self.flow.pages.page_bytes

    def start(self, num_pages: int) -> None:
        """Allocate the cache, and on a GPU compile and capture every batch size."""
        self.flow.pages.allocate(num_pages)
        block_counts = [*(n for n in _BLOCK_COUNTS if n < self.max_blocks), self.max_blocks]
        block_counts = block_counts if self._is_static else []
        self._run_flow = self._runner(lambda *a: [self.flow(*a)], block_counts, self.pack_runs)
        # Padded on a CPU too, where PyTorch compiles and keeps a convolution for each length.
        self._run_vocoder = self._runner(self.vocoder, _FRAME_COUNTS, self.pack_windows)

    def mels(self, runs: Sequence[Run]) -> list[Mel]:
        """All frames of each run, as [frames, mels], whether of the prompt or not."""
        config = self._config.flow
        num_rows = self._run_flow.padded_size(sum(run.num_blocks for run in runs))
        frames = self._run_flow(self.pack_runs(num_rows, runs))[0].reshape(-1, config.num_mels)
        mels = []
        for run in runs:
            num_left = run.num_tokens - len(run.past_pages) * config.block_tokens
            own, frames = np.split(frames, [run.num_blocks * config.block_frames])
            mels.append(own[: num_left * config.frames_per_token])
        return mels

    def open_stream(self, is_eager: bool = False) -> VocoderStream:
        longest = self._max_frames - self.vocoder.gap
        return VocoderStream(self.vocoder, self._config.flow.num_mels, longest, is_eager)

    def samples(self, streams: Sequence[VocoderStream]) -> Iterator[tuple[int, Samples]]:
        """Decode all that the streams have ready. Yields each piece with its stream's index."""
        while batch := self._next_windows(streams):
            size, gap = self._config.vocoder.frame_samples, self.vocoder.gap
            windows = list(batch.values())
            num_frames = self._run_vocoder.padded_size(sum(len(w.mel) + gap for w in windows))
            samples, phases = self._run_vocoder(self.pack_windows(num_frames, windows))
            start = 0
            for index, window in batch.items():
                yield index, streams[index].advance(samples[start * size :], phases[start:])
                start += len(window.mel) + gap

    def pack_runs(self, num_rows: int, runs: Sequence[Run] = ()) -> Arrays:
        return blocks.pack(runs, num_rows, self.max_blocks, self._config.flow)

    def pack_windows(self, num_frames: int, windows: Sequence[Window] = ()) -> Arrays:
        return timeline.pack(windows, num_frames, self.vocoder.gap, self._config.flow.num_mels)

    def _next_windows(self, streams: Sequence[VocoderStream]) -> dict[int, Window]:
        batch, room = {}, self._max_frames
        for index, stream in enumerate(streams):
            window = stream.window()
            if window is not None and len(window.mel) + self.vocoder.gap <= room:
                batch[index] = window
                room -= len(window.mel) + self.vocoder.gap
        return batch

    def _runner(
        self,
        function: Callable[..., Sequence[Tensor]],
        sizes: Sequence[int],
        make_empty_batch: Callable[[int], Arrays],
    ) -> Runner:
        device = self.placement.device
        if device.type == "cuda":
            return GraphRunner(function, device, sizes, make_empty_batch)
        return Runner(function, device, sizes)


def _triton_ops(device: torch.device) -> Ops:
    try:
        from cosyvoice_vllm.acoustic.kernels import TritonOps
    except ImportError as error:
        raise ConfigurationError(
            f"Serving on a GPU needs Triton ({error}). Install it, or choose the device cpu."
        ) from error
    return TritonOps(device)
