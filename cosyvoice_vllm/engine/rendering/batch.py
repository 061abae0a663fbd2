"""One batch of the flow and the vocoder, as it runs on the acoustic thread."""

import logging
import time
from collections.abc import Callable, Sequence

import numpy as np

from cosyvoice_vllm.acoustic.batching import Batcher, Mel, Samples
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.stream import Sink
from cosyvoice_vllm.engine.segment import Chunk, OpenSegment
from cosyvoice_vllm.scheduler.jobs import Work

_log = logging.getLogger(__name__)


class AcousticBatch:
    """The scheduler's work for several segments, with a copy of the tokens that it needs.

    It is made on the event loop, where the segments go on growing while it renders.
    """

    def __init__(
        self, model: Batcher, work: Sequence[Work], segments: Sequence[OpenSegment]
    ) -> None:
        self._model = model
        self._work = work
        self._segments = segments
        self._runs = [self._run(own, segment) for own, segment in zip(work, segments, strict=True)]
        self._mels: dict[int, Mel] = {}
        self._pieces: dict[int, list[Samples]] = {}
        self._flow_seconds = 0.0

    def render(self) -> tuple[dict[int, Chunk], dict[int, Exception]]:
        """Run the batch, and return the chunks and the errors by their place in it."""
        started_at = time.monotonic()
        errors = _run_isolated(self._flow, range(len(self._work)))
        heard = [index for index in self._mels if self._work[index].prompt is None]
        errors |= _run_isolated(self._vocode, heard)
        chunks = {
            index: Chunk(_joined(own), self._work[index].is_last, started_at, self._flow_seconds)
            for index, own in self._pieces.items()
            if index not in errors
        }
        return chunks, errors

    def _run(self, work: Work, segment: OpenSegment) -> Run:
        """A voice's prompt has no sink, and nor have frames that the host must stretch first."""
        flow = self._model.config.flow
        num_read = work.end_block * flow.block_tokens + flow.lookahead_tokens
        num_own = min(num_read - work.job.num_prompt_tokens, len(segment.heard))
        segment.num_used = max(segment.num_used, num_own)
        sink = Sink(segment.vocoder, self._num_old_frames(work, segment), work.is_last)
        return Run(
            segment.voice,
            segment.heard_tokens(),
            work.end_block,
            work.past_pages,
            work.new_pages,
            work.job.is_streaming,
            sink if work.prompt is None and work.job.speed == 1 else None,
        )

    def _flow(self, indices: Sequence[int]) -> None:
        mels, self._flow_seconds = self._model.render([self._runs[index] for index in indices])
        self._mels.update(zip(indices, mels, strict=True))

    def _vocode(self, indices: Sequence[int]) -> None:
        for index in indices:
            if index not in self._pieces:  # or a try with others has pushed it already
                work = self._work[index]
                segment = self._segments[index]
                new = self._mels[index][self._num_old_frames(work, segment) :]
                segment.vocoder.push(segment.stretcher.push(new, work.is_last), work.is_last)
                segment.num_frames += len(new)
                self._pieces[index] = []
        for at, samples in self._model.vocode([self._segments[i].vocoder for i in indices]):
            self._pieces[indices[at]].append(samples)

    def _num_old_frames(self, work: Work, segment: OpenSegment) -> int:
        return segment.num_frames - len(work.past_pages) * self._model.config.flow.block_frames


def _run_isolated(
    run: Callable[[Sequence[int]], None], indices: Sequence[int]
) -> dict[int, Exception]:
    """Run all together and, if that fails, each alone. Return those that fail alone too."""
    try:
        if indices:
            run(indices)
        return {}
    except Exception as error:
        if len(indices) == 1:
            _log.exception("The flow or the vocoder failed")
            return {indices[0]: error}
        _log.warning("A batch of %d failed with %r; running each alone", len(indices), error)
    errors: dict[int, Exception] = {}
    for index in indices:
        errors |= _run_isolated(run, [index])
    return errors


def _joined(pieces: Sequence[Samples]) -> Samples:
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.zeros(0, np.float32), *pieces])
