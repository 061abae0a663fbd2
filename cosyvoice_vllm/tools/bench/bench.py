"""Scenarios against one server: it measures each, prints its row, and keeps the results."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.info import EngineInfo
from cosyvoice_vllm.tools.bench.callers import Callers
from cosyvoice_vllm.tools.bench.result import HEADER, Result
from cosyvoice_vllm.tools.bench.scenarios import Scenarios, Workload

Watch = Callable[[Awaitable[Result]], Awaitable[Result]]


@dataclass(frozen=True)
class Target:
    """A server, and what can be measured of it."""

    address: str
    connection: Mapping[str, Any] = field(default_factory=dict)  # arguments for `AsyncClient`
    watch: Watch = lambda scenario: scenario  # adds the server's memory to a result
    is_seeded: bool = False  # then it makes noise from the first sample, and never speaks
    is_under_mps: bool = False


@dataclass
class Bench:
    """A connection to one server, and the results that have been measured on it."""

    target: Target
    client: AsyncClient
    callers: Callers
    info: EngineInfo
    save: Callable[[], None]  # called after each result, so that a later crash loses nothing
    results: list[Result] = field(default_factory=list)
    warm_up_failures: list[str] = field(default_factory=list)

    @property
    def title(self) -> str:
        info = self.info
        title = f"{info.backend} on {info.device}, LM {info.lm_dtype}, flow {info.acoustic_dtype}"
        return f"{title}, CUDA MPS" if self.target.is_under_mps else title

    @property
    def failure(self) -> str | None:
        """How many requests have failed, and why the first did."""
        count = len(self.warm_up_failures) + sum(result.num_failed for result in self.results)
        causes = [*self.warm_up_failures, *(result.first_failure for result in self.results)]
        first = next(filter(None, causes), None)
        return f"Failed requests: {count}. The first: {first}" if count else None

    async def scenarios(self, workload: Workload) -> Scenarios:
        """Warm the server up for a workload, and return its scenarios."""
        scenarios = Scenarios(self.callers, workload)
        self.warm_up_failures += await scenarios.warm_up()
        return scenarios

    async def measure(self, scenario: Awaitable[Result]) -> Result:
        start = time.perf_counter()
        used = self.callers.cpu_seconds
        result = await self.target.watch(scenario)
        result.client_load = (self.callers.cpu_seconds - used) / (time.perf_counter() - start)
        if self.target.is_seeded:
            result.audible_ms = None
        self.results.append(result)
        print(result, flush=True)
        self.save()
        return result

    def as_json(self) -> dict[str, Any]:
        return {
            "engine": asdict(self.info),
            "warm_up_failures": self.warm_up_failures,
            "results": [*map(vars, self.results)],
        }


@asynccontextmanager
async def open_bench(
    target: Target, num_processes: int, save: Callable[[], None] = lambda: None
) -> AsyncIterator[Bench]:
    async with AsyncClient(target.address, **target.connection) as client:
        info = await client.info()
        async with Callers(target.address, target.connection, num_processes) as callers:
            bench = Bench(target, client, callers, info, save)
            print(f"{bench.title}, {info.num_pages} pages\n{HEADER}", flush=True)
            yield bench
