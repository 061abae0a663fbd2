"""A real engine and both ports in this process, so that a test can break them."""

import asyncio
import threading
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from unittest.mock import patch

import grpc
import httpx
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

from cosyvoice_vllm.acoustic.model import AcousticModel
from cosyvoice_vllm.client import AsyncClient, Client
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.engine import Engine
from cosyvoice_vllm.lm.torch_backend import TorchBackend
from cosyvoice_vllm.server.server import Server
from tests.paths import DEMO
from tests.waiting import is_idle, wait_until

_NOISE_MIB = 12  # by which an idle server varies


class Rig(ExitStack):
    def __init__(self, limits):
        super().__init__()
        self.engine = Engine(Settings(model_dir=DEMO, backend="torch", device="cpu"), limits)
        self.callback(self.engine.close)
        self.server = Server("127.0.0.1", 0, 0)
        self.callback(self.server.stop)
        self.server.serve(self.engine)
        self.client = self.enter_context(Client(self.server.address, timeout=300))
        url = f"http://{self.server.http_address}"
        self.http = self.enter_context(httpx.Client(base_url=url, timeout=300))

    def skip(self, seconds):
        """Move the watchdog's clock. Returns its cause of death, if it finds one."""

        async def advance():
            return self.engine._supervisor._watchdog.advance(seconds)

        return self.engine._loop.run(advance())

    def wait_until_idle(self):
        wait_until(lambda: is_idle(self.engine))

    def metric(self, name, **labels):
        return metrics_of(self.server.http_address)[name, *labels.values()]

    def health(self):
        """Ready and alive, once both ports agree."""

        def on_http():
            return tuple(self.http.get(path).is_success for path in ("/health", "/health/live"))

        with grpc.insecure_channel(self.server.address) as channel:
            check = health_pb2_grpc.HealthStub(channel).Check

            def on_grpc():
                replies = (
                    check(health_pb2.HealthCheckRequest(service=s)) for s in ("", "liveness")
                )
                return tuple(reply.status == reply.SERVING for reply in replies)

            wait_until(lambda: on_grpc() == on_http())
            return on_grpc()


def metrics_of(http_address):
    families = text_string_to_metric_families(httpx.get(f"http://{http_address}/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def run_clients(server, count, at_once, call):
    async def main():
        numbers = iter(range(count))
        async with AsyncClient(server.address, timeout=500) as client:

            async def repeat():
                return [await call(client, number) for number in numbers]

            lists = await asyncio.gather(*(repeat() for _ in range(at_once)))
            return [result for results in lists for result in results]

    return asyncio.run(main())


def footprint(server):
    """The MiB and the threads of a launched server and its children."""
    own = psutil.Process(server.process.pid)
    processes = [own, *own.children(recursive=True)]
    memory = sum(process.memory_info().rss for process in processes) / 2**20
    return memory, sum(process.num_threads() for process in processes)


def assert_no_leak(mibs):
    """Sizes after equal rounds of load. A leak grows in every third of them, a buffer in few."""
    marks = [mibs[round(part * (len(mibs) - 1) / 3)] for part in range(4)]
    assert len(mibs) >= 4
    assert min(later - earlier for earlier, later in pairwise(marks)) < _NOISE_MIB, mibs


def held_flow():
    return _held(AcousticModel, "render")


def held_lm():
    return _held(TorchBackend, "_step")


@contextmanager
def _held(owner, name):
    """No batch ends until the block does. Yields an event that is set when one has begun."""
    has_begun, may_end, work = threading.Event(), threading.Event(), getattr(owner, name)

    def held(stage, batch):
        has_begun.set()
        may_end.wait()
        return work(stage, batch)

    with patch.object(owner, name, held):
        try:
            yield has_begun
        finally:
            may_end.set()
