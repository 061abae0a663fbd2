"""Drives the flow and the vocoder for all utterances, one scheduled batch after another."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

import numpy as np

from cosyvoice_vllm.acoustic.batching import Batcher, Mel, Samples
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.stream import Sink
from cosyvoice_vllm.audio.silence import FRAME_SECONDS, LeadTrimmer, kept_lead
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.options import Priority
from cosyvoice_vllm.core.settings import Limits
from cosyvoice_vllm.engine.cores import Cores
from cosyvoice_vllm.engine.hardware import Hardware
from cosyvoice_vllm.engine.health.stalls import FlowWatch
from cosyvoice_vllm.engine.health.telemetry import Metrics
from cosyvoice_vllm.engine.segment import Chunk, OpenSegment
from cosyvoice_vllm.lm.backend import MAX_REQUESTS, NOT_URGENT, Urgency
from cosyvoice_vllm.scheduler.admission import Admission
from cosyvoice_vllm.scheduler.costs import Costs
from cosyvoice_vllm.scheduler.jobs import Grid, Job, Listener, Work
from cosyvoice_vllm.scheduler.scheduler import Scheduler

_log = logging.getLogger(__name__)
_NOT_FINITE = "The audio is not finite. Try --vocoder-dtype float32, and then --dtype float32."


class Renderer:
    """Runs the scheduler's batches through the flow and the vocoder, and hands out the audio.

    It owns the scheduler. All of its methods are for the event loop.
    """

    def __init__(
        self,
        model: Batcher,
        num_pages: int,
        hardware: Hardware,
        cores: Cores,
        limits: Limits,
        lm_costs: Costs,
        metrics: Metrics,
        trims_silence: bool,
    ) -> None:
        """`trims_silence` is the default for requests that do not say."""
        config = model.config
        grid = Grid(config.flow.block_tokens, config.flow.lookahead_tokens, config.token_seconds)
        admission = Admission(grid, MAX_REQUESTS, limits, hardware.least_queue, lm_costs)
        self._scheduler = Scheduler(
            grid, num_pages, model.spec.max_blocks, admission, time.monotonic, hardware.pacing
        )
        self.watch = FlowWatch(self._scheduler.costs, limits.stall_timeout)
        self._model = model
        self._hardware = hardware
        self._cores = cores
        self._metrics = metrics
        self._trims_silence = trims_silence
        self._rate = config.sample_rate
        self._segments: dict[Job, OpenSegment] = {}  # of the jobs that the scheduler has
        self._thread = ThreadPoolExecutor(1, "cosyvoice-acoustic")
        self._changed = asyncio.Event()

    def reserve_queue_slot(self, listener: Listener) -> AbstractContextManager[None]:
        """Hold a place in the admission queue while a clip is decoded, or refuse at once."""
        return self._scheduler.reserve_queue_slot(listener)

    async def admit(self, segment: OpenSegment) -> None:
        """Take on a new segment, and wait until the scheduler lets it start."""
        is_eager = not segment.index and segment.job.runs_early
        segment.job.held_back = self._model.lookahead_seconds(is_eager)
        segment.job.has_text_since = time.monotonic()
        segment.vocoder = self._model.new_stream(is_eager)
        segment.trimmer = self._trimmer(segment)
        self._scheduler.add(segment.job)
        self._segments[segment.job] = segment
        self.replan()
        await segment.is_admitted.wait()

    def note_tokens(self, segment: OpenSegment) -> None:
        """Tell the scheduler how many tokens the segment now has."""
        if self._scheduler.record_tokens(segment.job, len(segment.heard)):
            self.replan()

    def complete(self, segment: OpenSegment) -> None:
        """Tell the scheduler that the segment has all its tokens."""
        self._scheduler.complete(segment.job, len(segment.heard))
        if not segment.heard:
            self._end(segment, None)
        self.replan()

    def leave(self, listener: Listener) -> None:
        """Free all that an utterance holds, however it has ended."""
        for job in [job for job in self._segments if job.listener is listener]:
            del self._segments[job]
        if self._scheduler.leave(listener):
            self.replan()

    def replan(self) -> None:
        """Have the scheduler decide again, since something that it goes by has changed."""
        for job in self._scheduler.admit():
            self._segments[job].is_admitted.set()
        self._changed.set()

    def urgency(self, segment: OpenSegment) -> Urgency:
        """How soon the segment's listener needs the LM's next tokens."""
        if not segment.listener.is_live:
            return NOT_URGENT
        scheduler = self._scheduler
        return Urgency(True, scheduler.tokens_awaited(segment.job), scheduler.token_seconds())

    def tokens_before_yielding(self, segment: OpenSegment) -> int:
        """How many tokens the LM should make before `yield_device`, or 0 for not yielding.

        A lone stream's first chunk comes sooner if the flow has the device to itself. On a CPU
        that delays the second chunk, so it is done only where gaps are certain anyway.
        """
        helps = self._hardware.shares_gpu or self._scheduler.is_flow_slow
        is_alone = helps and self._scheduler.num_jobs == 1
        return self._scheduler.tokens_awaited(segment.job) if is_alone else 0

    async def yield_device(self, segment: OpenSegment) -> None:
        """Wait for the first chunk, but not long: new streams can make it need more tokens."""
        scheduler = self._scheduler
        limit = 2 * scheduler.costs.seconds(1) if scheduler.is_flow_slow else scheduler.pacing.batch
        with suppress(TimeoutError):
            async with asyncio.timeout(limit):
                await segment.has_audio.wait()

    @property
    def block_seconds(self) -> float:
        """How long a block takes at best, on the flow's own share of the device."""
        return 1 / (self._scheduler.costs.blocks_per_second or math.inf)

    def count_pages(self) -> tuple[int, int]:
        """The pages of the flow cache, and how many of them are in use."""
        pool = self._scheduler.pool
        return pool.size, pool.size - pool.num_available

    def set_gauges(self) -> None:
        """Bring the metrics of capacity and queue depth up to date."""
        load = self._scheduler.load
        num_live = sum(job.listener.is_live for job in load.waiting)
        self._metrics.capacity.set(self._scheduler.admission.capacity(load))
        self._metrics.queue_depth.labels(Priority.LIVE).set(num_live)
        self._metrics.queue_depth.labels(Priority.BATCH).set(len(load.waiting) - num_live)

    async def run(self) -> None:
        """Render batches until cancelled."""
        loop = asyncio.get_running_loop()
        while True:
            self._changed.clear()
            plan = self._scheduler.plan()
            self._cores.set_flow_busy(bool(plan.work))
            if plan.work:
                await self._run_batch(plan.work)
                continue
            delay = min(plan.wake_at - time.monotonic(), 3600)
            timer = loop.call_later(delay, self._changed.set)
            await self._changed.wait()
            timer.cancel()

    def shut_down(self) -> None:
        """Free the networks and their thread. Call it after `run` has ended."""
        self._model.close()
        self._thread.shutdown(wait=not self.watch.is_stuck)

    def _trimmer(self, segment: OpenSegment) -> LeadTrimmer | None:
        if segment.is_after_pause:  # which is all the silence that is wanted
            return LeadTrimmer(self._rate, FRAME_SECONDS)
        options = segment.options
        trims = self._trims_silence if options.trim_silence is None else options.trim_silence
        if trims and not segment.index:
            return LeadTrimmer(self._rate, kept_lead(Encoding(options.encoding)))
        return None

    async def _run_batch(self, work: Sequence[Work]) -> None:
        segments = [self._segments[own.job] for own in work]
        batch = _Batch(self._model, work, segments)
        started_at = time.monotonic()
        with self.watch.batch(sum(own.num_blocks for own in work)):
            loop = asyncio.get_running_loop()
            rendering = loop.run_in_executor(self._thread, self._cores.run_flow, batch.render)
            (chunks, errors), share = await rendering
        now = time.monotonic()
        self._metrics.batch_size.observe(len(work))
        self._metrics.batch_seconds.observe(now - started_at)
        if done := [own for index, own in enumerate(work) if index not in errors]:
            # Capacity must not count on cores that were borrowed from the LM.
            self._scheduler.record(done, (now - started_at) * share)
        for index, error in errors.items():
            self._end(segments[index], EngineError(f"The flow or the vocoder failed: {error}"))
        for index, chunk in chunks.items():
            self._deliver(segments[index], chunk, now)
        self.replan()

    def _deliver(self, segment: OpenSegment, chunk: Chunk, now: float) -> None:
        job = segment.job
        if not np.isfinite(chunk.samples).all():
            self._end(segment, EngineError(_NOT_FINITE))
            return
        if trimmer := segment.trimmer:
            trimmer.push(chunk.samples)
            if not (chunk.is_last or self._may_begin(job, trimmer)):
                job.ready_at = None
                return
            chunk = replace(chunk, samples=trimmer.take(), num_dropped=trimmer.num_dropped)
            segment.trimmer = None
        if len(chunk.samples):
            self._record_audio(job, now, len(chunk.samples) / self._rate)
            segment.chunks.put_nowait(replace(chunk, ready_at=job.ready_at))
        if chunk.is_last:
            self._end(segment, None)

    def _may_begin(self, job: Job, trimmer: LeadTrimmer) -> bool:
        """Whether what trimming has left may be sent. If it would run dry, it waits for more."""
        if trimmer.seconds_in_hand and not (trimmer.seconds_dropped and job.is_starting):
            return True
        job.held_back = self._model.lookahead_seconds(False) + trimmer.seconds_dropped
        return self._scheduler.may_begin(job, trimmer.seconds_in_hand)

    def _record_audio(self, job: Job, now: float, seconds: float) -> None:
        """Count a chunk. A gap that began before the text came is the caller's, and no underrun."""
        listener = job.listener
        if job.is_starting:
            self._metrics.first_audio.observe(now - listener.opened_at)
        elif job.runs_early and job.has_text_since < listener.deadline < now:
            listener.num_underruns += 1
            self._metrics.underruns.inc()
        self._metrics.audio.inc(seconds)
        listener.record_audio(now, seconds)

    def _end(self, segment: OpenSegment, error: EngineError | None) -> None:
        segment.chunks.put_nowait(error)
        self._scheduler.remove(segment.job)
        self._segments.pop(segment.job, None)


class _Batch:
    """One batch of the flow and the vocoder, as it runs on the acoustic thread.

    It copies the tokens that it needs, since the segments go on growing while it renders.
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
        """The flow's input for one job. A prompt has no sink, nor have frames to be stretched."""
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
