"""Starts the LM, the flow and the vocoder, in the fastest way that passes the verification."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from cosyvoice_vllm.acoustic.batching import Batcher
from cosyvoice_vllm.checkpoint.folder import ModelFolder
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine import heap, loading
from cosyvoice_vllm.engine.hardware import GIB, Hardware
from cosyvoice_vllm.engine.loop import LoopThread
from cosyvoice_vllm.engine.verification.verifier import Verifier
from cosyvoice_vllm.lm.backend import Backend

_log = logging.getLogger(__name__)


class Networks:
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

        with ThreadPoolExecutor(1, "cosyvoice-start") as thread, ExitStack() as resources:
            # The flow warms up while vLLM starts, unless it is to run in vLLM's process.
            host = start_lm() if hardware.is_in_one_process else None
            if not settings.tokens_only:
                self.acoustic = (
                    loading.load_acoustic(folder, hardware)
                    if host is None
                    else loading.load_acoustic_beside(host, loop, folder, hardware)
                )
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


def start_verified(
    folder: ModelFolder, settings: Settings, verifier: Verifier, loop: LoopThread
) -> Networks:
    """Start the networks, and after a miss start them again on the verifier's safer hardware."""
    while True:
        networks = Networks(folder, verifier.hardware, settings, loop)
        with ExitStack() as on_miss:
            on_miss.callback(networks.close)
            if verifier.accepts(networks.backend, networks.acoustic, loop):
                on_miss.pop_all()
                heap.trim()  # of the reference, and of the weights as they were before packing
                return networks
        del networks  # so that the next ones have the whole memory budget
        heap.release()
