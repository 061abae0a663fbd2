"""Drives the flow and the vocoder for all streams, one scheduled batch after another."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np

from cosyvoice_vllm.acoustic.batching import Batcher, Mel, Samples
from cosyvoice_vllm.acoustic.blocks import Run
from cosyvoice_vllm.acoustic.stream import MIN_LOOKAHEAD, Sink, VocoderStream
from cosyvoice_vllm.acoustic.stretch import Stretcher
from cosyvoice_vllm.audio.silence import LeadTrimmer
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.voice import Voice
from cosyvoice_vllm.engine.isolation import run_isolated
from cosyvoice_vllm.engine.metrics import Metrics
from cosyvoice_vllm.engine.stalls import FlowWatch
from cosyvoice_vllm.scheduler.jobs import Job, Playback, Work
from cosyvoice_vllm.scheduler.scheduler import Scheduler


@dataclass(frozen=True)
class Chunk:
    samples: Samples
    is_last: bool
    started_at: float = 0.0  # its batch, by time.monotonic
    flow_seconds: float = 0.0


@dataclass(eq=False)
class Track:
    """One segment's way from tokens to samples."""

    job: Job
    voice: Voice
    stretcher: Stretcher
    stream: VocoderStream
    num_frames: int  # of the flow's output that are dealt with; the prompt's count as such
    trimmer: LeadTrimmer | None  # until its first audio has left
    tokens: list[int] = field(default_factory=list)
    chunks: asyncio.Queue[Chunk | EngineError] = field(default_factory=asyncio.Queue)
    admitted: asyncio.Event = field(default_factory=asyncio.Event)
    has_audio: asyncio.Event = field(default_factory=asyncio.Event)
    ready_at: float | None = None  # when it had the tokens for its first run
    pace_from: tuple[float, int] | None = None  # a time and a token count, since it last waited
    text_from: tuple[float, float] | None = None  # the same for its first text
    has_text_since: float = field(default_factory=time.monotonic)


class Renderer:
    """Lives on the engine's loop."""

    def __init__(
        self,
        model: Batcher,
        scheduler: Scheduler,
        watch: FlowWatch,
        metrics: Metrics,
        use_cores: Callable[[bool], float],
    ) -> None:
        self._model, self.scheduler, self.watch, self._metrics = model, scheduler, watch, metrics
        self._use_cores = use_cores
        self._frame_seconds = model.config.vocoder.frame_samples / model.config.vocoder.sample_rate
        self._thread = ThreadPoolExecutor(1, "cosyvoice-acoustic")
        self._tracks: dict[Job, Track] = {}
        self._changed = asyncio.Event()

    def open(
        self,
        playback: Playback,
        voice: Voice,
        streaming: bool,
        speed: float,
        trimmer: LeadTrimmer | None,
    ) -> Track:
        """The track may be fed once it is `admitted`, and must be closed however it ends."""
        job = Job(playback, voice.key, len(voice.tokens), streaming, speed)
        is_first = job.is_starting and not self._has_track(playback)
        lookahead = MIN_LOOKAHEAD if is_first else self._model.facts.geometry.context
        job.held_back = lookahead * self._frame_seconds
        stream = self._model.open_stream(is_eager=is_first)
        track = Track(job, voice, Stretcher(speed, not streaming), stream, len(voice.mel), trimmer)
        self.scheduler.add(job)
        self._tracks[job] = track
        self._update()
        return track

    def feed(self, track: Track, tokens: Sequence[int]) -> None:
        job = track.job
        before, num_blocks = job.num_tokens, job.ready_end(self.scheduler.grid)
        track.tokens += tokens
        job.num_tokens, job.last_token_at = len(track.tokens), time.monotonic()
        since, count = track.pace_from = track.pace_from or (job.last_token_at, job.num_tokens)
        if job.num_tokens > count:
            job.token_interval = (job.last_token_at - since) / (job.num_tokens - count)
        if not job.runs_early or job.ready_end(self.scheduler.grid) == num_blocks:
            return
        if before < self.scheduler.tokens_wanted(job) <= job.num_tokens:
            track.ready_at = track.ready_at or time.monotonic()
            self._changed.set()

    def awaits(self, track: Track) -> int:
        """How many more tokens the track needs before its listener can get first audio."""
        job = track.job
        return max(0, self.scheduler.tokens_wanted(job) - job.num_tokens) if job.is_starting else 0

    def note_text(self, track: Track, num_allowed: float | None) -> None:
        """The text so far is good for `num_allowed` speech tokens. None: it is complete."""
        job, now = track.job, time.monotonic()
        if num_allowed is None:
            job.text_interval = 0.0
        elif track.text_from is None:
            track.text_from = now, num_allowed
        elif num_allowed > track.text_from[1]:
            job.text_interval = (now - track.text_from[0]) / (num_allowed - track.text_from[1])
        if job.is_starting and job.num_tokens:  # its first chunk may be waiting
            self._changed.set()

    def set_waiting_for_text(self, track: Track, is_waiting: bool) -> None:
        track.job.is_waiting_for_text, track.pace_from = is_waiting, None
        track.has_text_since = time.monotonic()
        self._update()

    def complete(self, track: Track) -> None:
        self.scheduler.admission.record_pace(self.scheduler.load.running)
        track.job.is_complete = True
        track.ready_at = track.ready_at or time.monotonic()
        if not track.tokens:
            track.chunks.put_nowait(Chunk(np.zeros(0, np.float32), is_last=True))
            self.close(track)
        self._changed.set()

    def close(self, track: Track) -> None:
        if self._tracks.pop(track.job, None):
            self.scheduler.remove(track.job)
            self._update()

    def leave(self, playback: Playback) -> None:
        """The stream has ended, and its tracks are closed."""
        self.scheduler.admission.leave(playback)
        if self.scheduler.load.waiting:
            self._update()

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

    def _has_track(self, playback: Playback) -> bool:
        return any(job.playback is playback for job in self._tracks)

    def _update(self) -> None:
        for job in self.scheduler.admit():
            self._tracks[job].admitted.set()
        self._changed.set()

    async def _run_batch(self, batch: Sequence[Work]) -> None:
        tracks = [self._tracks[work.job] for work in batch]
        runs = [
            Run(
                track.voice,
                track.tokens.copy(),
                work.end_block,
                work.past_pages,
                work.new_pages,
                work.job.is_streaming,
                self._sink(work, track),
            )
            for work, track in zip(batch, tracks, strict=True)
        ]
        is_lm_idle = all(job.is_complete for job in self._tracks)

        def render() -> tuple[float, dict[int, Chunk], dict[int, Exception]]:
            return self._use_cores(is_lm_idle), *self._render(batch, tracks, runs)

        started_at = time.monotonic()
        with self.watch.batch(sum(work.num_blocks for work in batch)):
            loop = asyncio.get_running_loop()
            share, chunks, errors = await loop.run_in_executor(self._thread, render)
        now = time.monotonic()
        self._metrics.batch_size.observe(len(batch))
        self._metrics.batch_seconds.observe(now - started_at)
        if done := [work for index, work in enumerate(batch) if index not in errors]:
            # Capacity must not count on cores that were borrowed from the LM.
            self.scheduler.record(done, (now - started_at) * share)
        for index, error in errors.items():
            self._fail(tracks[index], EngineError(f"The flow or the vocoder failed: {error}"))
        for index, chunk in chunks.items():
            self._deliver(tracks[index], chunk, now)
        self._update()

    def _deliver(self, track: Track, chunk: Chunk, now: float) -> None:
        if not np.isfinite(chunk.samples).all():
            self._fail(track, EngineError("The audio is not finite. Try --dtype float32."))
            return
        if track.trimmer is not None:
            track.trimmer.push(chunk.samples)
            if not (chunk.is_last or self._may_begin(track.job, track.trimmer)):
                track.ready_at = None
                return
            chunk, track.trimmer = replace(chunk, samples=track.trimmer.take()), None
        if len(chunk.samples):
            seconds = len(chunk.samples) / self._model.config.vocoder.sample_rate
            self._record_audio(track, now, seconds)
        track.chunks.put_nowait(chunk)
        if chunk.is_last:
            self._tracks.pop(track.job, None)

    def _may_begin(self, job: Job, trimmer: LeadTrimmer) -> bool:
        """Whether what trimming has left may leave. If it would run dry, it waits for more."""
        if trimmer.seconds_in_hand and not (trimmer.seconds_dropped and job.is_starting):
            return True
        context = self._model.facts.geometry.context * self._frame_seconds
        job.held_back = context + trimmer.seconds_dropped
        return self.scheduler.may_begin(job, trimmer.seconds_in_hand)

    def _record_audio(self, track: Track, now: float, seconds: float) -> None:
        """A gap that began before the text came is the caller's, and no underrun."""
        job, playback = track.job, track.job.playback
        if job.is_starting:
            self._metrics.first_audio.observe(now - playback.opened_at)
        elif job.runs_early and track.has_text_since < playback.deadline < now:
            playback.num_underruns += 1
            self._metrics.underruns.inc()
        self._metrics.audio.inc(seconds)
        playback.record_audio(now, seconds)

    def _fail(self, track: Track, error: EngineError) -> None:
        track.chunks.put_nowait(error)
        self.close(track)

    def _render(
        self, batch: Sequence[Work], tracks: Sequence[Track], runs: Sequence[Run]
    ) -> tuple[dict[int, Chunk], dict[int, Exception]]:
        """Chunks and errors, by their place in the batch."""
        mels: dict[int, Mel] = {}
        pieces: dict[int, list[Samples]] = {}

        def flow(indices: Sequence[int]) -> None:
            mels.update(zip(indices, self._model.mels([runs[i] for i in indices]), strict=True))

        def vocode(indices: Sequence[int]) -> None:
            for index in indices:
                if index not in pieces:
                    self._push(batch[index], tracks[index], mels[index])
                    pieces[index] = []
            for at, samples in self._model.samples([tracks[i].stream for i in indices]):
                pieces[indices[at]].append(samples)

        started_at = time.monotonic()
        errors = run_isolated(flow, range(len(batch)))
        flow_seconds = self._model.flow_seconds
        errors |= run_isolated(vocode, [index for index in mels if batch[index].prompt is None])
        chunks = {
            index: Chunk(_joined(own), batch[index].is_last, started_at, flow_seconds)
            for index, own in pieces.items()
            if index not in errors
        }
        return chunks, errors

    def _sink(self, work: Work, track: Track) -> Sink | None:
        """None for a voice's prompt, and for frames that the host must stretch first."""
        if work.prompt is not None or work.job.speed != 1:
            return None
        return Sink(track.stream, self._num_old_frames(work, track), work.is_last)

    def _num_old_frames(self, work: Work, track: Track) -> int:
        return track.num_frames - len(work.past_pages) * self._model.config.flow.block_frames

    def _push(self, work: Work, track: Track, mel: Mel) -> None:
        new = mel[self._num_old_frames(work, track) :]
        track.stream.push(track.stretcher.push(new, work.is_last), work.is_last)
        track.num_frames += len(new)


def _joined(pieces: Sequence[Samples]) -> Samples:
    return pieces[0] if len(pieces) == 1 else np.concatenate([np.zeros(0, np.float32), *pieces])
