"""A loaded model that serves any number of utterances at once."""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from prometheus_client import generate_latest

from cosyvoice_vllm import text as text_rules
from cosyvoice_vllm.acoustic.batching import Batcher
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.info import EngineInfo
from cosyvoice_vllm.core.options import Options, Priority
from cosyvoice_vllm.core.settings import IN_PROCESS, LEAST_GPU_QUEUE, LEAST_QUEUE, Limits, Settings
from cosyvoice_vllm.core.tokens import checked_segment
from cosyvoice_vllm.engine import loading
from cosyvoice_vllm.engine.calls import UnaryCall
from cosyvoice_vllm.engine.fingerprints import Fingerprints
from cosyvoice_vllm.engine.hardware import GIB, choose_hardware
from cosyvoice_vllm.engine.health.machine import check_machine
from cosyvoice_vllm.engine.health.metrics import Metrics
from cosyvoice_vllm.engine.health.stalls import FlowWatch, LmWatch
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.engine.rendering.renderer import Renderer
from cosyvoice_vllm.engine.request.pipeline import Pipeline
from cosyvoice_vllm.engine.request.prompted_text import new_text_stream
from cosyvoice_vllm.engine.request.prompts import Prompts
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.engine.supervisor import STOPPED, Supervisor
from cosyvoice_vllm.engine.text_threads import TextThreads
from cosyvoice_vllm.engine.training.calls import Training
from cosyvoice_vllm.engine.words.heads import HeadFinder
from cosyvoice_vllm.lm.backend import MAX_REQUESTS
from cosyvoice_vllm.lm.versions import Versions
from cosyvoice_vllm.scheduler.admission import BATCH_SHARE, Admission
from cosyvoice_vllm.scheduler.costs import Costs
from cosyvoice_vllm.scheduler.jobs import Grid
from cosyvoice_vllm.scheduler.pacing import OVERLAPPED, Pacing
from cosyvoice_vllm.scheduler.scheduler import Scheduler

_log = logging.getLogger(__name__)


class Engine:
    """Thread-safe. The constructor returns once it has spoken a test sentence."""

    def __init__(self, settings: Settings, limits: Limits = IN_PROCESS) -> None:
        """With a server's limits, it also logs each request."""
        self._settings, self._limits = settings, limits
        self._metrics = Metrics()
        self._is_closed = False
        with ExitStack() as stack:
            self._load(stack)
            self._loop.run(self._supervisor.start())
            if limits != IN_PROCESS:  # a program that wants no word times need not wait for this
                self._loop.run(self._stages.heads.head(weights_version=0))
            self._resources = stack.pop_all()

    @property
    def failure(self) -> str | None:
        """Why the engine has died. Closing it is no failure."""
        return self._supervisor.failure

    @property
    def is_healthy(self) -> bool:
        return not (self._is_closed or self.failure)

    @property
    def not_ready(self) -> str | None:
        """Why new requests had better go elsewhere."""
        return STOPPED if self._is_closed else self._supervisor.not_ready

    def speak(
        self, options: Options, text: str | None = None, *, may_be_silent: bool = False
    ) -> Utterance:
        """Without `text`, the caller appends it and ends it.

        With `may_be_silent`, text that holds nothing to speak is no error, and gives no speech.
        """
        utterance = Utterance(self._loop, "speak", options, text, may_be_silent)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).speak())
        return utterance

    def decode(self, options: Options, segments: Sequence[Sequence[int]]) -> Utterance:
        tokens, utterance = self._checked_tokens(segments), Utterance(self._loop, "decode", options)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).decode(tokens))
        return utterance

    def convert(self, options: Options, clip: bytes) -> Utterance:
        utterance = Utterance(self._loop, "convert", options)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).convert(clip))
        return utterance

    def fingerprint(self, options: Options, text: str) -> Future[str]:
        call = UnaryCall[str](self._loop, "fingerprint")
        utterance = Utterance(self._loop, call.kind, replace(options, priority=call.priority), text)
        self._supervisor.submit(call, lambda: self._fingerprints.of(utterance))
        return call.future

    def info(self) -> EngineInfo:
        """Blocks briefly, so it is not for the engine's own loop."""
        if self._is_closed:
            raise UnavailableError(STOPPED)
        return self._loop.run(self._info())

    def metrics(self) -> bytes:
        """In Prometheus's text format. Blocks like `info`."""
        if not self._is_closed:
            self._loop.run(self._set_gauges())
        return generate_latest(self._metrics.registry)

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and wait so long for the open ones to be done and read."""
        if self.is_healthy:
            self._loop.run(self._supervisor.drain(seconds))

    def close(self) -> None:
        self._is_closed = True
        self._resources.close()

    def _load(self, stack: ExitStack) -> None:
        settings = self._settings
        check_machine(settings.device)
        folder = open_folder(settings.model_dir, settings.llm_file)
        hardware = self._hardware = choose_hardware(settings)
        hardware.use_cores()
        config = folder.config
        tokenizer = loading.load_tokenizer(folder)
        new_text_stream(folder.family, pronunciations=settings.pronunciations)  # refuses a bad list
        voice_dir = None if settings.voice_dir is None else Path(settings.voice_dir)
        self.voices = loading.load_voices(folder, voice_dir, hardware.is_gpu)
        text_threads = stack.enter_context(TextThreads())
        clip_threads = stack.enter_context(ThreadPoolExecutor(2, "cosyvoice-clips"))
        self.voices.warm_up()
        warming, renderer = [text_threads.submit(text_rules.warm_up)], None

        def start_renderer(acoustic: Batcher) -> Renderer:
            num_pages = loading.count_pages(folder, hardware, acoustic.spec)
            warming.append(text_threads.submit(acoustic.start, num_pages))
            stack.callback((made := self._make_renderer(acoustic, num_pages)).shut_down)
            return made

        if not (settings.tokens_only or hardware.is_in_one_process):
            renderer = start_renderer(loading.load_acoustic(folder, hardware))
        self._loop = LoopThread("cosyvoice-engine")
        stack.callback(self._loop.stop)
        backend = loading.load_backend(folder, hardware, settings)
        stack.callback(lambda: self._loop.run(backend.close()))
        if not settings.tokens_only and hardware.is_in_one_process:
            acoustic = loading.load_acoustic_beside(backend, self._loop, folder, hardware)
            renderer = start_renderer(acoustic)
        for future in warming:
            future.result()
        lm_costs = Costs() if renderer is None else renderer.scheduler.admission.lm_costs
        num_spare = int(MAX_REQUESTS * BATCH_SHARE)
        prompts = Prompts(folder.family, self.voices, tokenizer, clip_threads, text_threads)
        lm_watch = LmWatch(lm_costs, self._limits.stall_timeout)
        self._stages = Stages(
            folder=folder,
            tokenizer=tokenizer,
            pronunciations=dict(settings.pronunciations),
            text_threads=text_threads,
            prompts=prompts,
            backend=backend,
            versions=Versions(backend, config.lm.sampling, settings.max_adapters),
            renderer=renderer,
            lm_watch=lm_watch,
            heads=HeadFinder(config, tokenizer, prompts, backend, lm_watch, renderer),
            spare_lm=nullcontext() if renderer is None else asyncio.Semaphore(num_spare),
        )
        self._supervisor = Supervisor(self._stages, self._loop, self._limits, self._metrics)
        stack.callback(lambda: self._loop.run(self._supervisor.stop()))
        self._fingerprints = Fingerprints(self._stages)
        self.training = Training(self._stages, settings, self._supervisor, self._loop)

    def _make_renderer(self, acoustic: Batcher, num_pages: int) -> Renderer:
        hardware, config, spec = self._hardware, acoustic.config, acoustic.spec
        _log.info(
            "Loading %s on %s, with %d pages (%.1f GiB) of flow cache",
            *(self._settings.model_dir, hardware.device),
            *(num_pages, num_pages * spec.page_bytes / GIB),
        )
        grid = Grid(config.flow.block_tokens, config.flow.lookahead_tokens, config.token_seconds)
        least_queue = LEAST_GPU_QUEUE if hardware.is_gpu else LEAST_QUEUE
        admission = Admission(grid, MAX_REQUESTS, self._limits, least_queue)
        pacing = OVERLAPPED if hardware.is_in_one_process else Pacing()
        scheduler = Scheduler(grid, num_pages, spec.max_blocks, admission, time.monotonic, pacing)
        watch = FlowWatch(scheduler.costs, self._limits.stall_timeout)
        trims = self._settings.trim_silence
        return Renderer(acoustic, scheduler, watch, self._metrics, hardware, trims)

    def _checked_tokens(self, segments: Sequence[Sequence[int]]) -> list[list[int]]:
        num_speech = self._stages.config.lm.vocabulary.num_speech
        if not len(segments):
            raise InvalidRequestError("There are no speech tokens to decode.")
        return [checked_segment(tokens, num_speech) for tokens in segments]

    async def _set_gauges(self) -> None:
        metrics, info = self._metrics, await self._info()
        metrics.active_streams.set(info.num_utterances)
        metrics.lm_requests.set(info.num_lm_requests)
        metrics.pages.set(info.num_pages)
        metrics.pages_in_use.set(info.num_pages_in_use)
        if self._stages.renderer is None:
            return
        scheduler = self._stages.renderer.scheduler
        load = scheduler.load
        metrics.capacity.set(scheduler.admission.capacity(load))
        num_live = sum(job.listener.is_live for job in load.waiting)
        metrics.queue_depth.labels(Priority.LIVE).set(num_live)
        metrics.queue_depth.labels(Priority.BATCH).set(len(load.waiting) - num_live)

    async def _info(self) -> EngineInfo:
        hardware, renderer = self._hardware, self._stages.renderer
        pool = None if renderer is None else renderer.scheduler.pool
        return EngineInfo(
            model=str(self._settings.model_dir),
            backend=hardware.backend,
            device=torch.cuda.get_device_name(hardware.device) if hardware.is_gpu else "cpu",
            lm_dtype=str(hardware.lm_dtype).removeprefix("torch."),
            acoustic_dtype=str(hardware.acoustic_dtype).removeprefix("torch."),
            sample_rate=self._stages.config.sample_rate,
            num_utterances=self._supervisor.num_utterances,
            num_lm_requests=self._stages.backend.num_requests,
            num_pages=0 if pool is None else pool.size,
            num_pages_in_use=0 if pool is None else pool.size - pool.num_available,
        )
