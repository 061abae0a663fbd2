"""A server that the benchmark starts for itself, and whose memory it can therefore sample."""

import asyncio
import os
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from tempfile import TemporaryDirectory

import psutil

from cosyvoice_vllm.tools.bench.bench import Target
from cosyvoice_vllm.tools.bench.mps import MpsDaemon
from cosyvoice_vllm.tools.bench.result import Result
from cosyvoice_vllm.tools.launch import launch_server

_GIB = 2**30
_INTERVAL = 0.25


@contextmanager
def own_server(flags: Sequence[str], is_seeded: bool, under_mps: bool = False) -> Iterator[Target]:
    with ExitStack() as stack:
        gpu_before = _gpu_bytes()
        mps = stack.enter_context(MpsDaemon()) if under_mps else None
        voices = stack.enter_context(TemporaryDirectory(prefix="cosyvoice-voices-"))
        flags = [*flags, "--no-request-log", f"--voice-dir={voices}"]
        environment = mps.client_environment if mps else os.environ
        server = stack.enter_context(launch_server(flags, environment=environment))
        if mps:
            mps.check_in_use()
        watch = partial(_watch_memory, server.process.pid, gpu_before)
        yield Target(server.address, watch=watch, is_seeded=is_seeded, is_under_mps=under_mps)


async def _watch_memory(pid: int, gpu_before: int, scenario: Awaitable[Result]) -> Result:
    """Add the server's peak memory to a result. GPU memory is the rise in use over all devices."""
    task = asyncio.ensure_future(scenario)
    gpu, host = 0, 0
    while not task.done():
        gpu = max(gpu, await asyncio.to_thread(_gpu_bytes) - gpu_before)
        host = max(host, await asyncio.to_thread(_host_bytes, pid))
        await asyncio.wait([task], timeout=_INTERVAL)
    result = task.result()
    result.gpu_gib = gpu / _GIB or None
    result.host_gib = host / _GIB
    return result


def _host_bytes(pid: int) -> int:
    total = 0
    with suppress(psutil.NoSuchProcess):
        server = psutil.Process(pid)
        for process in (server, *server.children(recursive=True)):
            total += process.memory_info().rss
    return total


def _gpu_bytes() -> int:
    """Return the memory in use on all GPUs, or 0 without NVIDIA's driver or its bindings."""
    try:
        import pynvml
    except ImportError:
        return 0
    try:
        pynvml.nvmlInit()
        devices = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
        return sum(pynvml.nvmlDeviceGetMemoryInfo(device).used for device in devices)
    except pynvml.NVMLError:
        return 0
