"""One batch's work on the acoustic thread."""

import time
from collections.abc import Sequence
from functools import partial
from typing import cast

import numpy as np

from cosyvoice_vllm.acoustic.batching import Batcher, Mel, Samples
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.stream import Sink
from cosyvoice_vllm.engine.rendering.isolation import run_isolated
from cosyvoice_vllm.engine.rendering.track import Chunk, Track
from cosyvoice_vllm.scheduler.jobs import Work


class AcousticBatch:
    """Made on the engine's loop, where it copies what may change while it runs."""

    def __init__(self, model: Batcher, work: Sequence[Work]) -> None:
        self._model, self._work = model, work
        self.tracks = [cast(Track, own.job) for own in work]
        self._runs = [self._run(*pair) for pair in zip(work, self.tracks, strict=True)]
        self._mels: dict[int, Mel] = {}
        self._pieces: dict[int, list[Samples]] = {}
        self._flow_seconds = 0.0

    def render(self) -> tuple[dict[int, Chunk], dict[int, Exception]]:
        """Chunks and errors, by their place in the batch."""
        started_at = time.monotonic()
        errors = run_isolated(self._flow, range(len(self._work)))
        chunk = partial(Chunk, started_at=started_at, flow_seconds=self._flow_seconds)
        heard = [index for index in self._mels if self._work[index].prompt is None]
        errors |= run_isolated(self._vocode, heard)
        chunks = {
            index: chunk(_joined(own), self._work[index].is_last)
            for index, own in self._pieces.items()
            if index not in errors
        }
        return chunks, errors

    def _run(self, work: Work, track: Track) -> Run:
        """A voice's prompt has no sink, and nor have frames that the host must stretch first."""
        sink = Sink(track.stream, self._num_old_frames(work, track), work.is_last)
        return Run(
            track.voice,
            track.tokens.copy(),
            work.end_block,
            work.past_pages,
            work.new_pages,
            track.is_streaming,
            sink if work.prompt is None and track.speed == 1 else None,
        )

    def _flow(self, indices: Sequence[int]) -> None:
        mels, self._flow_seconds = self._model.render([self._runs[index] for index in indices])
        self._mels.update(zip(indices, mels, strict=True))

    def _vocode(self, indices: Sequence[int]) -> None:
        for index in indices:
            if index not in self._pieces:  # or a try with others has pushed it already
                work, track = self._work[index], self.tracks[index]
                new = self._mels[index][self._num_old_frames(work, track) :]
                track.stream.push(track.stretcher.push(new, work.is_last), work.is_last)
                track.num_frames += len(new)
                self._pieces[index] = []
        for at, samples in self._model.vocode([self.tracks[i].stream for i in indices]):
            self._pieces[indices[at]].append(samples)

    def _num_old_frames(self, work: Work, track: Track) -> int:
        return track.num_frames - len(work.past_pages) * self._model.config.flow.block_frames


def _joined(pieces: Sequence[Samples]) -> Samples:
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.zeros(0, np.float32), *pieces])
