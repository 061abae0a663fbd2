"""Starts an engine's stages, with the networks in the fastest way that passes the verification."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

from cosyvoice_vllm import text as text_rules
from cosyvoice_vllm.acoustic.batching import Batcher
from cosyvoice_vllm.acoustic.remote import RemoteModel
from cosyvoice_vllm.checkpoint.folder import ModelFolder, open_folder
from cosyvoice_vllm.core.settings import Limits, Settings
from cosyvoice_vllm.engine import heap, loading
from cosyvoice_vllm.engine.cores import Cores, take_free_cores
from cosyvoice_vllm.engine.hardware import GIB, Hardware, choose_hardware
from cosyvoice_vllm.engine.health.machine import check_machine
from cosyvoice_vllm.engine.health.stalls import LmWatch
from cosyvoice_vllm.engine.health.telemetry import Metrics
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.engine.renderer import Renderer
from cosyvoice_vllm.engine.request.prompts import Prompts
from cosyvoice_vllm.engine.request.stages import Stages
from cosyvoice_vllm.engine.text_threads import TextThreads
from cosyvoice_vllm.engine.verification.verifier import Verifier
from cosyvoice_vllm.engine.words.heads import HeadFinder
from cosyvoice_vllm.lm.backend import MAX_REQUESTS, Backend
from cosyvoice_vllm.lm.versions import Versions
from cosyvoice_vllm.lm.vllm_backend.backend import VllmBackend
from cosyvoice_vllm.scheduler.admission import BATCH_SHARE
from cosyvoice_vllm.scheduler.costs import Costs

_log = logging.getLogger(__name__)


def start_stages(
    settings: Settings, limits: Limits, report: Callable[[str], None] | None, resources: ExitStack
) -> Stages:
    """Load and verify all stages. Closing `resources` frees them, and their threads."""
    check_machine(settings.device)
    folder = open_folder(settings.model_dir, settings.llm_file)
    hardware = choose_hardware(settings)
    take_free_cores(hardware)
    tokenizer = loading.load_tokenizer(folder)
    # Only to refuse a bad list now, before the slow part.
    text_rules.TextStream(pronunciations=settings.pronunciations, extended=tokenizer.is_extended)
    voice_dir = None if settings.voice_dir is None else Path(settings.voice_dir)
    voices = loading.load_voices(folder, voice_dir, hardware.is_gpu)
    text_threads = resources.enter_context(TextThreads())
    clip_threads = resources.enter_context(ThreadPoolExecutor(2, "cosyvoice-clips"))
    voices.warm_up()
    text_warm_up = text_threads.submit(text_rules.warm_up)
    loop = LoopThread("cosyvoice-engine")
    resources.callback(loop.stop)

    verifier = Verifier(folder, hardware, settings, voices, report)
    networks = _start_verified(folder, settings, verifier, loop)
    resources.callback(networks.close)
    hardware = verifier.hardware
    text_warm_up.result()

    backend = networks.backend
    metrics = Metrics()
    lm_watch = LmWatch(Costs(), limits.stall_timeout)
    cores = Cores(hardware, backend, networks.acoustic)
    renderer = None
    if networks.acoustic is not None:
        renderer = Renderer(
            networks.acoustic,
            networks.num_pages,
            hardware,
            cores,
            limits,
            lm_watch.costs,
            metrics,
            settings.trim_silence,
        )
        resources.callback(renderer.shut_down)
    prompts = Prompts(folder.family.prompt_format, voices, tokenizer, clip_threads, text_threads)
    num_spare = int(MAX_REQUESTS * BATCH_SHARE)
    return Stages(
        settings=replace(settings, pronunciations=dict(settings.pronunciations)),
        limits=limits,
        hardware=hardware,
        fallbacks=tuple(verifier.fallbacks),
        loop=loop,
        folder=folder,
        tokenizer=tokenizer,
        text_threads=text_threads,
        prompts=prompts,
        backend=backend,
        versions=Versions(backend, folder.config.lm.sampling, settings.max_adapters),
        renderer=renderer,
        lm_watch=lm_watch,
        cores=cores,
        metrics=metrics,
        heads=HeadFinder(folder.config, prompts, backend, lm_watch, renderer),
        spare_lm=nullcontext() if renderer is None else asyncio.Semaphore(num_spare),
    )


class _Networks:
    """The started networks. `acoustic` is None for an engine that serves only tokens."""

    def __init__(
        self, folder: ModelFolder, hardware: Hardware, settings: Settings, loop: LoopThread
    ) -> None:
        self.acoustic: Batcher | None = None
        self.num_pages = 0

        def start_lm() -> Backend:
            backend = loading.load_backend(folder, hardware, settings)
            resources.callback(lambda: loop.run(backend.close()))
            return backend

        def start_thread(function: Callable[[str], None], argument: str) -> None:
            assert isinstance(host, VllmBackend)
            loop.run(host.start_thread(function, argument))

        with ThreadPoolExecutor(1, "cosyvoice-start") as thread, ExitStack() as resources:
            # The flow warms up while vLLM starts, unless it is to run in vLLM's process.
            host = start_lm() if hardware.is_in_one_process else None
            if not settings.tokens_only:
                load = loading.acoustic_loader(folder, hardware)
                self.acoustic = load() if host is None else RemoteModel(start_thread, load)
                resources.callback(self.acoustic.close)
                self.num_pages = loading.count_pages(folder, hardware, self.acoustic.spec)
                _log.info(
                    "Loading %s on %s, with %d pages (%.1f GiB) of flow cache",
                    settings.model_dir,
                    hardware.device,
                    self.num_pages,
                    self.num_pages * self.acoustic.spec.page_bytes / GIB,
                )
                warm_up = thread.submit(self.acoustic.start, self.num_pages)
            self.backend = host or start_lm()
            if self.acoustic is not None:
                warm_up.result()
            self.close = resources.pop_all().close


def _start_verified(
    folder: ModelFolder, settings: Settings, verifier: Verifier, loop: LoopThread
) -> _Networks:
    """Start the networks, and after a miss start them again on the verifier's safer hardware."""
    while True:
        networks = _Networks(folder, verifier.hardware, settings, loop)
        with ExitStack() as on_miss:
            on_miss.callback(networks.close)
            if verifier.accepts(networks.backend, networks.acoustic, loop):
                on_miss.pop_all()
                heap.trim()  # of the reference, and of the weights as they were before packing
                return networks
        del networks  # so that the next ones have the whole memory budget
        heap.release()
