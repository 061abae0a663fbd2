"""The host's side of the flow and the vocoder: it packs batches, and unpacks their results."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cosyvoice_vllm.acoustic import blocks, timeline
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.graphs import Arrays, Chain, ChainResult
from cosyvoice_vllm.acoustic.stream import Geometry, VocoderStream
from cosyvoice_vllm.acoustic.timeline import Window
from cosyvoice_vllm.checkpoint.config import ModelConfig

Mel = NDArray[np.float32]
Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Facts:
    """Of the loaded networks."""

    geometry: Geometry
    page_bytes: int
    weight_bytes: int
    max_blocks: int  # in a segment, prompt included, and in a batch
    max_frames: int  # in one call of the vocoder
    # Each batch is padded up to one of these sizes, if there are any.
    block_counts: Sequence[int]
    frame_counts: Sequence[int]


class Batcher(ABC):
    """Holds no state of any request. One thread at a time may call it."""

    config: ModelConfig
    facts: Facts
    flow_seconds = 0.0  # that the flow took in the latest call of `mels`

    @abstractmethod
    def start(self, num_pages: int) -> None:
        """Allocate the cache, and on a GPU compile and capture every batch size."""

    @abstractmethod
    def run(self, chain: Chain) -> ChainResult:
        """The flow, if it has inputs, and then the vocoder."""

    @abstractmethod
    def close(self) -> None: ...

    def mels(self, runs: Sequence[Run]) -> list[Mel]:
        """All frames of each run, as [frames, mels], whether of the prompt or not.

        The next window of each sink is decoded in the same pass, straight from the flow's output.
        """
        config, spans, windows, start = self.config.flow, [], {}, 0
        for run in runs:
            num_left = run.num_tokens - len(run.past_pages) * config.block_tokens
            rows = range(start, start := start + run.num_blocks * config.block_frames)
            spans.append(own := rows[: num_left * config.frames_per_token])
            if (sink := run.sink) and (
                window := sink.stream.window_after(own[sink.num_old :], sink.is_last)
            ):
                windows[sink.stream] = window
        num_rows = _padded(start // config.block_frames, self.facts.block_counts)
        result = self._decode(windows, self.pack_runs(num_rows, runs))
        self.flow_seconds = result.first_seconds
        frames = result.first[0].reshape(-1, config.num_mels)
        return [frames[span.start : span.stop] for span in spans]

    def new_stream(self, is_eager: bool = False) -> VocoderStream:
        geometry = self.facts.geometry
        return VocoderStream(geometry, self.facts.max_frames - geometry.gap, is_eager)

    def lookahead_seconds(self, is_eager: bool) -> float:
        """How much of what the flow has made such a stream holds back from its first chunk."""
        geometry = self.facts.geometry
        frames = geometry.eager_ahead if is_eager else geometry.ahead
        return frames * geometry.frame_samples / self.config.sample_rate

    def samples(self, streams: Sequence[VocoderStream]) -> Iterator[tuple[int, Samples]]:
        """Decode all that the streams have ready. Yields each piece with its stream's index."""
        while True:
            for index, stream in enumerate(streams):
                if stream.decoded is not None:
                    yield index, stream.advance()
            if not (windows := {s: window for s in streams if (window := s.window())}):
                return
            self._decode(windows)

    def pack_runs(self, num_rows: int, runs: Sequence[Run] = ()) -> Arrays:
        return blocks.pack(runs, num_rows, self.facts.max_blocks, self.config.flow)

    def pack_windows(self, num_frames: int, windows: Sequence[Window] = ()) -> Arrays:
        geometry = self.facts.geometry
        return timeline.pack(windows, num_frames, geometry.gap, geometry.num_mels)

    def _decode(self, windows: Mapping[VocoderStream, Window], flow: Arrays = ()) -> ChainResult:
        """Leaves each window's result with its stream."""
        gap, size = self.facts.geometry.gap, self.facts.geometry.frame_samples
        groups, batches = self._timelines(windows), []
        for group in groups:
            own = list(group.values())
            num_frames = _padded(sum(len(w.mel) + gap for w in own), self.facts.frame_counts)
            sources = timeline.sources(own, num_frames, gap)
            batches.append((self.pack_windows(num_frames, own), sources))
        result = self.run(Chain(flow, batches))
        for group, (samples, phases) in zip(groups, result.second, strict=True):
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
        """Each window goes into the first timeline that has room for it."""
        groups: list[dict[VocoderStream, Window]] = []
        rooms: list[int] = []
        for stream, window in windows.items():
            size = len(window.mel) + self.facts.geometry.gap
            index = next((i for i, room in enumerate(rooms) if size <= room), len(rooms))
            if index == len(rooms):
                groups.append({})
                rooms.append(self.facts.max_frames)
            groups[index][stream] = window
            rooms[index] -= size
        return groups


def _padded(size: int, sizes: Sequence[int]) -> int:
    return next(padded for padded in sizes if padded >= size) if sizes else size
