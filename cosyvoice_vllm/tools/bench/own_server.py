"""A server that the benchmark starts for itself."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryDirectory

from cosyvoice_vllm.tools.bench.bench import Target
from cosyvoice_vllm.tools.bench.memory import MemoryWatch
from cosyvoice_vllm.tools.bench.mps import MpsDaemon
from cosyvoice_vllm.tools.launch import launch_server


@contextmanager
def own_server(flags: Sequence[str], is_seeded: bool, under_mps: bool = False) -> Iterator[Target]:
    with ExitStack() as stack:
        memory = MemoryWatch()
        mps = stack.enter_context(MpsDaemon()) if under_mps else None
        voices = stack.enter_context(TemporaryDirectory(prefix="cosyvoice-voices-"))
        flags = [*flags, "--no-request-log", f"--voice-dir={voices}"]
        environment = mps.client_environment if mps else os.environ
        server = stack.enter_context(launch_server(flags, environment=environment))
        if mps:
            mps.check_in_use()
        watch = partial(memory.during, pid=server.process.pid)
        yield Target(server.address, watch=watch, is_seeded=is_seeded)
