"""Packs the flow's and the vocoder's batches on the host, and unpacks their results."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.acoustic import blocks, timeline
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.runners import Arrays, Chain, ChainResult
from cosyvoice_vllm.acoustic.stream import Geometry, VocoderStream
from cosyvoice_vllm.acoustic.timeline import Window
from cosyvoice_vllm.checkpoint.config import ModelConfig
from cosyvoice_vllm.gpu.graphs import padded_size

Mel = NDArray[np.float32]
Samples = NDArray[np.float32]


@dataclass(frozen=True)
class AcousticSpec:
    """Holds the sizes and batch shapes of the loaded flow and vocoder."""

    geometry: Geometry
    page_bytes: int
    weight_bytes: int
    max_blocks: int  # in a segment, prompt included, and in a batch
    max_frames: int  # in one call of the vocoder
    # Each batch is padded up to one of these sizes, if there are any.
    block_counts: Sequence[int]
    frame_counts: Sequence[int]


class Rendered(NamedTuple):
    """Holds the flow's output for one batch."""

    mels: list[Mel]  # all of each run's frames, the prompt's included, as [frames, mels]
    flow_seconds: float


class Batcher(ABC):
    """Packs the work of many streams into batches for the flow and the vocoder.

    It holds no state of any request, and one thread at a time may call it. A subclass says where
    the networks run.
    """

    config: ModelConfig
    spec: AcousticSpec

    @abstractmethod
    def start(self, num_pages: int) -> None:
        """Prepare the networks to run, with a flow cache of `num_pages` pages."""

    @abstractmethod
    def run(self, chain: Chain) -> ChainResult:
        """Run one packed batch: the flow, if it has inputs, and then the vocoder."""

    @abstractmethod
    def close(self) -> None:
        """Release the networks."""

    def render(self, runs: Sequence[Run]) -> Rendered:
        """Run the flow on a batch, and the vocoder on the next window of each run's sink.

        The windows are decoded straight from the flow's output. Their samples wait in their
        streams until `vocode` collects them.
        """
        config = self.config.flow
        spans = []
        windows = {}
        start = 0
        for run in runs:
            end = start + run.num_blocks * config.block_frames
            num_left = run.num_tokens - len(run.past_pages) * config.block_tokens
            own = range(start, end)[: num_left * config.frames_per_token]
            spans.append(own)
            if run.sink is not None:
                window = run.sink.stream.window_after(own[run.sink.num_old :], run.sink.is_last)
                if window is not None:
                    windows[run.sink.stream] = window
            start = end
        num_rows = padded_size(start // config.block_frames, self.spec.block_counts)
        result = self._decode(windows, self.pack_runs(num_rows, runs))
        frames = result.flow[0].reshape(-1, config.num_mels)
        return Rendered([frames[span.start : span.stop] for span in spans], result.flow_seconds)

    def vocode(self, streams: Sequence[VocoderStream]) -> Iterator[tuple[int, Samples]]:
        """Decode all the mel that the streams have ready, and yield (stream index, samples)."""
        while True:
            for index, stream in enumerate(streams):
                if stream.decoded is not None:
                    yield index, stream.advance()
            windows = {stream: window for stream in streams if (window := stream.window())}
            if not windows:
                return
            self._decode(windows)

    def new_stream(self, is_eager: bool = False) -> VocoderStream:
        """Make a segment's vocoder state. An eager one's first chunk takes less look-ahead."""
        geometry = self.spec.geometry
        return VocoderStream(geometry, self.spec.max_frames - geometry.gap, is_eager)

    def lookahead_seconds(self, is_eager: bool) -> float:
        """Return how much audio the vocoder holds back from a first chunk, as look-ahead."""
        geometry = self.spec.geometry
        frames = geometry.eager_ahead if is_eager else geometry.ahead
        return frames * geometry.frame_samples / self.config.sample_rate

    def pack_runs(self, num_rows: int, runs: Sequence[Run] = ()) -> Arrays:
        """Lay out the flow's inputs, padded to `num_rows` blocks."""
        return blocks.pack(runs, num_rows, self.spec.max_blocks, self.config.flow)

    def pack_windows(self, num_frames: int, windows: Sequence[Window] = ()) -> Arrays:
        """Lay out the vocoder's inputs, padded to `num_frames`."""
        geometry = self.spec.geometry
        return timeline.pack(windows, num_frames, geometry.gap, geometry.num_mels)

    def _decode(self, windows: Mapping[VocoderStream, Window], flow: Arrays = ()) -> ChainResult:
        """Run the flow's batch and the windows, and leave each window's result with its stream."""
        gap = self.spec.geometry.gap
        size = self.spec.geometry.frame_samples
        groups = self._timelines(windows)
        batches = []
        for group in groups:
            own = list(group.values())
            num_frames = padded_size(sum(len(w.mel) + gap for w in own), self.spec.frame_counts)
            sources = timeline.sources(own, num_frames, gap)
            batches.append((self.pack_windows(num_frames, own), sources))
        result = self.run(Chain(flow, batches))
        for group, (samples, phases) in zip(groups, result.vocoder, strict=True):
            start = 0
            for stream, window in group.items():
                end = start + len(window.mel)
                # A copy, or an unread chunk would hold on to its whole batch's memory.
                stream.decoded = samples[start * size : end * size].copy(), phases[start:end]
                start = end + gap
        return result

    def _timelines(
        self, windows: Mapping[VocoderStream, Window]
    ) -> list[dict[VocoderStream, Window]]:
        """Put each window into the first timeline that has room for it."""
        groups: list[dict[VocoderStream, Window]] = []
        rooms: list[int] = []
        for stream, window in windows.items():
            size = len(window.mel) + self.spec.geometry.gap
            index = next((i for i, room in enumerate(rooms) if size <= room), len(rooms))
            if index == len(rooms):
                groups.append({})
                rooms.append(self.spec.max_frames)
            groups[index][stream] = window
            rooms[index] -= size
        return groups
