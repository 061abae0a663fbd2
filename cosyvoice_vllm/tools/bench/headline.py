"""The loads behind the manual's figures for a GPU, and the tables that it prints them in."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.tools.bench import report
from cosyvoice_vllm.tools.bench.bench import Bench, Target, open_bench
from cosyvoice_vllm.tools.bench.own_server import own_server
from cosyvoice_vllm.tools.bench.result import Result
from cosyvoice_vllm.tools.bench.scenarios import Workload
from cosyvoice_vllm.tools.bench.voices import stored_voices

_RATE, _NUM_VOICES = 20, 32
_PEAK_STREAMS = 64
_LISTENER_SHARE = 0.8  # of the peak throughput; a search for the most would take minutes


class Headline:
    """Three servers, one after another, and five and a half runs of `seconds`."""

    def __init__(self, path: Path, seconds: float, num_processes: int) -> None:
        """The figures go to the JSON file `path`, and the tables to a Markdown file beside it."""
        self._path, self._seconds, self._num_processes = path, seconds, num_processes
        self._benches: list[Bench] = []
        self._rows: dict[str, Result] = {}

    def run(self, flags: Sequence[str], is_seeded: bool) -> None:
        for budget, loads in (
            ([], self.on_defaults),
            (["--memory-gib=10"], self.in_10_gib),
            (["--memory-gib=7"], self.in_7_gib),
        ):
            with own_server([*flags, *budget], is_seeded) as target:
                asyncio.run(self.against(target, loads))
        print(tables(self._rows))
        if failure := next(filter(None, (bench.failure for bench in self._benches)), None):
            raise EngineError(failure)

    async def against(self, target: Target, loads: Callable[[Bench], Awaitable[None]]) -> None:
        async with open_bench(target, self._num_processes) as bench:
            self._benches.append(bench)
            print(f"{bench.title}, {bench.info.num_pages} pages\n{report.HEADER}", flush=True)
            await loads(bench)

    async def on_defaults(self, bench: Bench) -> None:
        seconds, scenarios = self._seconds, await bench.scenarios(Workload())
        await self._measure("1 stream", bench, scenarios.streams(1, seconds))
        async with stored_voices(bench.client, _NUM_VOICES) as voices:
            arrivals = (await bench.scenarios(Workload(voices))).arrivals(_RATE, seconds)
            name = f"{_RATE} requests a second over {_NUM_VOICES} voices"
            await self._measure(name, bench, arrivals)
        streams = scenarios.streams(_PEAK_STREAMS, seconds)
        peak = await self._measure(f"{_PEAK_STREAMS} streams", bench, streams)
        count = max(1, int(round(peak.throughput * _LISTENER_SHARE, -1)))
        await self._measure(f"{count} listeners", bench, scenarios.listeners(count, seconds))

    async def in_10_gib(self, bench: Bench) -> None:
        streams = (await bench.scenarios(Workload())).streams(16, self._seconds)
        await self._measure("16 streams, `--memory-gib 10`", bench, streams)

    async def in_7_gib(self, bench: Bench) -> None:
        streams = (await bench.scenarios(Workload())).streams(8, self._seconds / 2)
        await self._measure("8 streams, `--memory-gib 7`", bench, streams)

    async def _measure(self, name: str, bench: Bench, scenario: Awaitable[Result]) -> Result:
        """Saves at once, so that a later crash loses nothing."""
        self._rows[name] = result = await bench.measure(scenario)
        servers = [bench.as_json() for bench in self._benches]
        self._path.write_text(json.dumps({"version": 1, "servers": servers}, indent=1))
        self._path.with_suffix(".md").write_text(tables(self._rows), "utf-8")
        return result


def tables(rows: dict[str, Result]) -> str:
    """What callers got, and the medians of the stages before the first audio, in Markdown."""
    titles = "First audio, p50 / p95|Throughput|Requests|Underruns|Refused|Failed|GPU memory"
    loads = [
        [
            name,
            "{p50:.0f} / {p95:.0f} ms".format(**result.first_audio_ms),
            f"{result.throughput:.0f}×",
            f"{result.num_requests:,} in {result.seconds:.0f} s",
            *map(str, (result.num_underruns, result.num_refused, result.num_failed)),
            "" if result.gpu_gib is None else f"{result.gpu_gib:.1f} GiB",
        ]
        for name, result in rows.items()
    ]
    stages = [[name, *(f"{ms:.1f}" for ms in r.stages_ms.values())] for name, r in rows.items()]
    return "\n".join(
        [
            _table(f"Load|{titles}", loads),
            _table("Median ms|Text|First token|Other tokens|Queue|Flow|Vocoder", stages),
        ]
    )


def _table(titles: str, rows: Sequence[Sequence[str]]) -> str:
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in (titles.split("|"), *rows))
    return "".join([head, "|---" * (titles.count("|") + 1) + "|\n", *body])
