"""A loaded model that serves any number of utterances at once."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import torch
from prometheus_client import generate_latest

from cosyvoice_vllm import text as text_rules
from cosyvoice_vllm.checkpoint.folder import open_folder
from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import InvalidRequestError, UnavailableError
from cosyvoice_vllm.core.info import EngineInfo
from cosyvoice_vllm.core.options import Options
from cosyvoice_vllm.core.settings import IN_PROCESS, Limits, Settings
from cosyvoice_vllm.engine import loading
from cosyvoice_vllm.engine.calls import UnaryCall
from cosyvoice_vllm.engine.cores import Cores, take_free_cores
from cosyvoice_vllm.engine.fingerprints import Fingerprints
from cosyvoice_vllm.engine.hardware import choose_hardware, dtype_name
from cosyvoice_vllm.engine.health.machine import check_machine
from cosyvoice_vllm.engine.health.metrics import Metrics
from cosyvoice_vllm.engine.health.self_check import slowness_notice
from cosyvoice_vllm.engine.health.stalls import LmWatch
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.engine.networks import start_verified
from cosyvoice_vllm.engine.rendering.renderer import Renderer
from cosyvoice_vllm.engine.request.pipeline import Pipeline
from cosyvoice_vllm.engine.request.prompts import Prompts
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.request.utterance import Utterance
from cosyvoice_vllm.engine.segment import checked_tokens
from cosyvoice_vllm.engine.supervisor import STOPPED, Supervisor
from cosyvoice_vllm.engine.text_threads import TextThreads
from cosyvoice_vllm.engine.training.calls import Training
from cosyvoice_vllm.engine.verification.verifier import Verifier
from cosyvoice_vllm.engine.words.heads import HeadFinder
from cosyvoice_vllm.lm.backend import MAX_REQUESTS
from cosyvoice_vllm.lm.versions import Versions
from cosyvoice_vllm.scheduler.admission import BATCH_SHARE
from cosyvoice_vllm.scheduler.costs import Costs

_log = logging.getLogger(__name__)


class Engine:
    """The loaded model, behind every transport and tool. Any thread may call it.

    The constructor returns once it has verified the networks and spoken a test sentence.
    """

    def __init__(
        self,
        settings: Settings,
        limits: Limits = IN_PROCESS,
        report: Callable[[str], None] | None = None,
    ) -> None:
        """Load the model. With a server's limits, the engine also logs each request.

        With `report`, it verifies the networks afresh, and hands over each finding as a line.
        """
        self._settings = settings
        self._limits = limits
        self._metrics = Metrics()
        self._is_closed = False
        with ExitStack() as self._resources:  # which frees what is loaded if the rest fails
            self._load(report)
            self._loop.run(self._supervisor.start())
            if limits != IN_PROCESS:  # a program that wants no word times need not wait for this
                self._loop.run(self._stages.heads.head(weights_version=0))
                notice = slowness_notice(self._stages, self._hardware)
                if notice:
                    _log.warning("%s", notice)
            self._resources = self._resources.pop_all()

    @property
    def failure(self) -> str | None:
        """Why the engine has died. Closing it is no failure."""
        return self._supervisor.failure

    @property
    def is_healthy(self) -> bool:
        """Whether it is neither closed nor dead."""
        return not (self._is_closed or self.failure)

    @property
    def not_ready(self) -> str | None:
        """Why new requests had better go elsewhere, or None if it is ready."""
        return STOPPED if self._is_closed else self._supervisor.not_ready

    def speak(
        self,
        options: Options,
        text: str | None = None,
        *,
        may_be_silent: bool = False,
        caller: Caller = DEFAULT_CALLER,
    ) -> Utterance:
        """Start speaking, and return the utterance's handle.

        To stream text, omit `text` and call the handle's `append` and `end`. With
        `may_be_silent`, text that holds nothing to speak is no error, and gives no speech.
        """
        utterance = Utterance(self._loop, "speak", options, text, may_be_silent, caller)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).speak())
        return utterance

    def decode(
        self,
        options: Options,
        segments: Sequence[Sequence[int]],
        *,
        caller: Caller = DEFAULT_CALLER,
    ) -> Utterance:
        """Start turning the caller's speech tokens into audio."""
        tokens = self._checked_tokens(segments)
        utterance = Utterance(self._loop, "decode", options, caller=caller)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).decode(tokens))
        return utterance

    def convert(
        self, options: Options, clip: bytes, *, caller: Caller = DEFAULT_CALLER
    ) -> Utterance:
        """Start saying what a recording says, in the voice that the options give."""
        utterance = Utterance(self._loop, "convert", options, caller=caller)
        self._supervisor.submit(utterance, lambda: Pipeline(self._stages, utterance).convert(clip))
        return utterance

    def fingerprint(
        self, options: Options, text: str, *, caller: Caller = DEFAULT_CALLER
    ) -> Future[str]:
        """Start computing a digest that changes whenever the request would be read otherwise."""
        call = UnaryCall[str](self._loop, "fingerprint", caller)
        options = replace(options, priority=call.priority)
        utterance = Utterance(self._loop, call.kind, options, text, caller=caller)
        self._supervisor.submit(call, lambda: self._fingerprints.of(utterance))
        return call.future

    def info(self) -> EngineInfo:
        """What is loaded, and how busy it is. It blocks, so it is not for the event loop."""
        if self._is_closed:
            raise UnavailableError(STOPPED)
        return self._loop.run(self._info())

    def metrics(self) -> bytes:
        """The metrics, in Prometheus's text format. It blocks, as `info` does."""
        if not self._is_closed:
            self._loop.run(self._set_gauges())
        return generate_latest(self._metrics.registry)

    def drain(self, seconds: float) -> None:
        """Refuse new requests, and wait so long for the open ones to be done and read."""
        if self.is_healthy:
            self._loop.run(self._supervisor.drain(seconds))

    def close(self) -> None:
        """Fail all open requests, and free the model and the threads."""
        self._is_closed = True
        self._resources.close()

    def _load(self, report: Callable[[str], None] | None) -> None:
        settings = self._settings
        resources = self._resources
        check_machine(settings.device)
        folder = open_folder(settings.model_dir, settings.llm_file)
        hardware = choose_hardware(settings)
        take_free_cores(hardware)
        tokenizer = loading.load_tokenizer(folder)
        # Only to refuse a bad list now, before the slow part.
        text_rules.TextStream(
            pronunciations=settings.pronunciations, extended=folder.family.has_extended_text
        )
        voice_dir = None if settings.voice_dir is None else Path(settings.voice_dir)
        self.voices = loading.load_voices(folder, voice_dir, hardware.is_gpu)
        text_threads = resources.enter_context(TextThreads())
        clip_threads = resources.enter_context(ThreadPoolExecutor(2, "cosyvoice-clips"))
        self.voices.warm_up()
        text_warm_up = text_threads.submit(text_rules.warm_up)
        self._loop = LoopThread("cosyvoice-engine")
        resources.callback(self._loop.stop)

        verifier = Verifier(folder, hardware, settings, self.voices, report)
        networks = start_verified(folder, settings, verifier, self._loop)
        resources.callback(networks.close)
        hardware = self._hardware = verifier.hardware
        self._fallbacks = tuple(verifier.fallbacks)
        text_warm_up.result()

        backend = networks.backend
        lm_watch = LmWatch(Costs(), self._limits.stall_timeout)
        cores = Cores(hardware, backend, networks.acoustic)
        renderer = None
        if networks.acoustic is not None:
            renderer = Renderer(
                networks.acoustic,
                networks.num_pages,
                hardware,
                cores,
                self._limits,
                lm_watch.costs,
                self._metrics,
                settings.trim_silence,
            )
            resources.callback(renderer.shut_down)
        form = folder.family.prompt_format
        prompts = Prompts(form, self.voices, tokenizer, clip_threads, text_threads)
        num_spare = int(MAX_REQUESTS * BATCH_SHARE)
        self._stages = Stages(
            folder=folder,
            tokenizer=tokenizer,
            pronunciations=dict(settings.pronunciations),
            text_threads=text_threads,
            prompts=prompts,
            backend=backend,
            versions=Versions(backend, folder.config.lm.sampling, settings.max_adapters),
            renderer=renderer,
            lm_watch=lm_watch,
            cores=cores,
            metrics=self._metrics,
            heads=HeadFinder(folder.config, tokenizer, prompts, backend, lm_watch, renderer),
            spare_lm=nullcontext() if renderer is None else asyncio.Semaphore(num_spare),
        )
        self._supervisor = Supervisor(self._stages, self._loop, self._limits, self._metrics)
        resources.callback(lambda: self._loop.run(self._supervisor.stop()))
        self._fingerprints = Fingerprints(self._stages, settings)
        self.training = Training(self._stages, settings, self._supervisor, self._loop)

    def _checked_tokens(self, segments: Sequence[Sequence[int]]) -> list[list[int]]:
        num_speech = self._stages.config.lm.vocabulary.num_speech
        if not len(segments):
            raise InvalidRequestError("There are no speech tokens to decode.")
        return [checked_tokens(tokens, num_speech) for tokens in segments]

    async def _set_gauges(self) -> None:
        metrics = self._metrics
        info = await self._info()
        metrics.active_streams.set(info.num_utterances)
        metrics.lm_requests.set(info.num_lm_requests)
        metrics.pages.set(info.num_pages)
        metrics.pages_in_use.set(info.num_pages_in_use)
        if self._stages.renderer:
            self._stages.renderer.set_gauges()

    async def _info(self) -> EngineInfo:
        hardware = self._hardware
        renderer = self._stages.renderer
        num_pages, num_pages_in_use = renderer.count_pages() if renderer else (0, 0)
        return EngineInfo(
            model=str(self._settings.model_dir),
            backend=hardware.backend,
            device=torch.cuda.get_device_name(hardware.device) if hardware.is_gpu else "cpu",
            lm_dtype=dtype_name(hardware.lm_weight_dtype),
            acoustic_dtype=dtype_name(hardware.acoustic_dtype),
            sample_rate=self._stages.config.sample_rate,
            num_utterances=self._supervisor.num_utterances,
            num_lm_requests=self._stages.backend.num_requests,
            num_pages=num_pages,
            num_pages_in_use=num_pages_in_use,
            vocoder_dtype=dtype_name(hardware.vocoder_dtype or hardware.acoustic_dtype),
            lm_worker=hardware.lm_worker,
            arrangement=hardware.arrangement,
            has_plain_ops=hardware.has_plain_ops,
            clip_device=self.voices.clip_device,
            fallbacks=self._fallbacks,
        )
