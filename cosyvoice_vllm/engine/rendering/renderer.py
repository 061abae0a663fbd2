"""Drives the flow and the vocoder for all streams, one scheduled batch after another."""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import cast

import numpy as np

from cosyvoice_vllm.acoustic.batching import Batcher
from cosyvoice_vllm.acoustic.stretch import Stretcher
from cosyvoice_vllm.audio.silence import FRAME_SECONDS, LeadTrimmer, kept_lead
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.hardware import Hardware
from cosyvoice_vllm.engine.health.metrics import Metrics
from cosyvoice_vllm.engine.health.stalls import FlowWatch
from cosyvoice_vllm.engine.rendering.batch import AcousticBatch
from cosyvoice_vllm.engine.rendering.track import Chunk, Track
from cosyvoice_vllm.scheduler.jobs import Listener, Work
from cosyvoice_vllm.scheduler.scheduler import Scheduler

_NOT_FINITE = "The audio is not finite. Try --vocoder-dtype float32, and then --dtype float32."


class Renderer:
    """Lives on the engine's loop."""

    def __init__(
        self,
        model: Batcher,
        scheduler: Scheduler,
        watch: FlowWatch,
        metrics: Metrics,
        hardware: Hardware,
        trims_silence: bool,
    ) -> None:
        """`trims_silence` is for requests that do not say."""
        self._model, self.scheduler, self.watch, self._metrics = model, scheduler, watch, metrics
        self._hardware, self._trims_silence = hardware, trims_silence
        self._rate = model.config.sample_rate
        self._thread = ThreadPoolExecutor(1, "cosyvoice-acoustic")
        self._changed = asyncio.Event()

    def keeping_place(self, listener: Listener) -> AbstractContextManager[None]:
        """For the time that a clip takes to read. A full server refuses before that."""
        return self.scheduler.keeping_place(listener)

    async def add_track(
        self,
        listener: Listener,
        voice: Voice,
        options: Options,
        index: int,
        is_after_pause: bool = False,
    ) -> Track:
        """For an utterance's segment number `index`. Waits until the scheduler admits it."""
        is_eager = not index and options.streaming and listener.is_live
        track = Track(
            *(listener, voice.key, len(voice.tokens), options.streaming, options.speed),
            held_back=self._model.lookahead_seconds(is_eager),
            scheduler=self.scheduler,
            replan=self._replan,
            shares_device=self._hardware.shares_gpu,
            voice=voice,
            stretcher=Stretcher(options.speed, not options.streaming),
            stream=self._model.new_stream(is_eager),
            trimmer=self._trimmer(options, index, is_after_pause),
            num_frames=len(voice.mel),
        )
        self.scheduler.add(track)
        self._replan()
        await track.is_admitted.wait()
        return track

    def leave(self, listener: Listener) -> None:
        """The utterance has ended, however it did. Frees all that its tracks hold."""
        if self.scheduler.leave(listener):
            self._replan()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            self._changed.clear()
            plan = self.scheduler.plan()
            if plan.work:
                await self._run_batch(plan.work)
                continue
            delay = min(plan.wake_at - time.monotonic(), 3600)
            timer = loop.call_later(delay, self._changed.set)
            await self._changed.wait()
            timer.cancel()

    def shut_down(self) -> None:
        self._model.close()
        self._thread.shutdown(wait=not self.watch.is_stuck)

    def _trimmer(self, options: Options, index: int, is_after_pause: bool) -> LeadTrimmer | None:
        if is_after_pause:  # which is all the silence that is wanted
            return LeadTrimmer(self._rate, FRAME_SECONDS)
        trims = self._trims_silence if options.trim_silence is None else options.trim_silence
        if trims and not index:
            return LeadTrimmer(self._rate, kept_lead(Encoding(options.encoding)))
        return None

    def _replan(self) -> None:
        for job in self.scheduler.admit():
            cast(Track, job).is_admitted.set()
        self._changed.set()

    async def _run_batch(self, work: Sequence[Work]) -> None:
        batch, is_lm_idle = AcousticBatch(self._model, work), self.scheduler.is_lm_idle

        def render() -> tuple[float, dict[int, Chunk], dict[int, Exception]]:
            return self._hardware.use_cores(is_lm_idle), *batch.render()

        started_at = time.monotonic()
        with self.watch.batch(sum(own.num_blocks for own in work)):
            loop = asyncio.get_running_loop()
            share, chunks, errors = await loop.run_in_executor(self._thread, render)
        now = time.monotonic()
        self._metrics.batch_size.observe(len(work))
        self._metrics.batch_seconds.observe(now - started_at)
        if done := [own for index, own in enumerate(work) if index not in errors]:
            # Capacity must not count on cores that were borrowed from the LM.
            self.scheduler.record(done, (now - started_at) * share)
        for index, error in errors.items():
            self._fail(batch.tracks[index], f"The flow or the vocoder failed: {error}")
        for index, chunk in chunks.items():
            self._deliver(batch.tracks[index], chunk, now)
        self._replan()

    def _deliver(self, track: Track, chunk: Chunk, now: float) -> None:
        if not np.isfinite(samples := chunk.samples).all():
            self._fail(track, _NOT_FINITE)
            return
        if track.trimmer is not None:
            track.trimmer.push(samples)
            if not (chunk.is_last or self._may_begin(track, track.trimmer)):
                track.ready_at = None
                return
            chunk = replace(chunk, num_dropped=track.trimmer.num_dropped)
            samples, track.trimmer = track.trimmer.take(), None
        if len(samples):
            self._record_audio(track, now, len(samples) / self._rate)
            track.chunks.put_nowait(replace(chunk, samples=samples, ready_at=track.ready_at))
        if chunk.is_last:
            track.chunks.put_nowait(None)

    def _may_begin(self, track: Track, trimmer: LeadTrimmer) -> bool:
        """Whether what trimming has left may leave. If it would run dry, it waits for more."""
        if trimmer.seconds_in_hand and not (trimmer.seconds_dropped and track.is_starting):
            return True
        track.held_back = self._model.lookahead_seconds(False) + trimmer.seconds_dropped
        return self.scheduler.may_begin(track, trimmer.seconds_in_hand)

    def _record_audio(self, track: Track, now: float, seconds: float) -> None:
        """A gap that began before the text came is the caller's, and no underrun."""
        listener = track.listener
        if track.is_starting:
            self._metrics.first_audio.observe(now - listener.opened_at)
        elif track.runs_early and track.has_text_since < listener.deadline < now:
            listener.num_underruns += 1
            self._metrics.underruns.inc()
        self._metrics.audio.inc(seconds)
        listener.record_audio(now, seconds)

    def _fail(self, track: Track, message: str) -> None:
        track.chunks.put_nowait(EngineError(message))
        self.scheduler.remove(track)
