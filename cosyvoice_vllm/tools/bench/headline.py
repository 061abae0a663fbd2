"""The loads behind the manual's figures for a GPU, and the tables that it prints them in."""

import asyncio
import json
from collections.abc import Awaitable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.settings import Settings
from cosyvoice_vllm.engine.health.diagnosis import diagnose
from cosyvoice_vllm.tools.bench.bench import Bench, Target, open_bench
from cosyvoice_vllm.tools.bench.own_server import own_server
from cosyvoice_vllm.tools.bench.result import Result
from cosyvoice_vllm.tools.bench.scenarios import Workload, stored_voices
from cosyvoice_vllm.tools.launch import verify_server

_RATE = 20
_NUM_VOICES = 32
_PAIRS = list(product(("vllm", "bursts"), ("two-contexts", "one-context")))
_PEAK_STREAMS = 64
_LISTENER_SHARE = 0.8  # of the peak throughput; a search for the most would take minutes


class Headline:
    """Verifies the server, and then measures it on its defaults and with other settings."""

    def __init__(self, path: Path, seconds: float, num_processes: int) -> None:
        """The figures go to the JSON file `path`, and the tables to a Markdown file beside it."""
        self._path = path
        self._seconds = seconds
        self._num_processes = num_processes
        self._benches: list[Bench] = []
        self._rows: dict[str, Result] = {}
        self._notes: list[str] = []

    def run(self, settings: Settings, flags: Sequence[str], is_seeded: bool) -> None:
        """Start one server after another. `flags` spell the same as `settings`."""

        def vary(counts: Sequence[int], seconds: float, **changes: Any) -> None:
            added = [f"--{name.replace('_', '-')}={value}" for name, value in changes.items()]
            faults = [own.text for own in diagnose(replace(settings, **changes)) if own.is_fault]
            if faults:  # such as a budget that this card cannot give
                self._note(f"Not measured with `{' '.join(added)}`: {faults[0]}")
                return
            with own_server([*flags, *added], is_seeded) as target:
                asyncio.run(self._streams(target, counts, seconds, " ".join(added)))

        verified = verify_server(flags)
        self._note(f"```\n{verified.stdout}```")
        with own_server(flags, is_seeded) as target:
            asyncio.run(self._on_defaults(target))
        vary([16], self._seconds, memory_gib=10)
        vary([8], self._seconds / 2, memory_gib=7)
        usual = self._benches[0].info
        for worker, arrangement in _PAIRS if usual.backend == "vllm" else ():
            if (worker, arrangement) != (usual.lm_worker, usual.arrangement):
                counts = [1, _PEAK_STREAMS]
                vary(counts, self._seconds / 2, lm_worker=worker, arrangement=arrangement)
        print(tables(self._rows))
        failures = [bench.failure for bench in self._benches if bench.failure]
        if verified.returncode:
            failures.append("A stage missed its bound in the verification above.")
        if failures:
            raise EngineError(failures[0])

    async def _on_defaults(self, target: Target) -> None:
        async with open_bench(target, self._num_processes) as bench:
            self._benches.append(bench)
            seconds = self._seconds
            scenarios = await bench.scenarios(Workload())
            await self._measure("1 stream", scenarios.streams(1, seconds))
            async with stored_voices(bench.client, _NUM_VOICES) as voices:
                arrivals = (await bench.scenarios(Workload(voices))).arrivals(_RATE, seconds)
                name = f"{_RATE} requests a second over {_NUM_VOICES} voices"
                await self._measure(name, arrivals)
            streams = scenarios.streams(_PEAK_STREAMS, seconds)
            peak = await self._measure(f"{_PEAK_STREAMS} streams", streams)
            count = max(1, int(round(peak.throughput * _LISTENER_SHARE, -1)))
            await self._measure(f"{count} listeners", scenarios.listeners(count, seconds))

    async def _streams(
        self, target: Target, counts: Sequence[int], seconds: float, flags: str
    ) -> None:
        async with open_bench(target, self._num_processes) as bench:
            self._benches.append(bench)
            scenarios = await bench.scenarios(Workload())
            for count in counts:
                name = f"{count} stream{'s' if count > 1 else ''}, `{flags.replace('=', ' ')}`"
                await self._measure(name, scenarios.streams(count, seconds))

    async def _measure(self, name: str, scenario: Awaitable[Result]) -> Result:
        bench = self._benches[-1]
        result = await bench.measure(scenario)
        self._rows[f"{name}, with a fallback" if bench.info.fallbacks else name] = result
        self._save()
        return result

    def _note(self, text: str) -> None:
        print(text, flush=True)
        self._notes.append(text)
        self._save()

    def _save(self) -> None:
        """Write both files at each step, so that a later crash loses nothing."""
        servers = [bench.as_json() for bench in self._benches]
        self._path.write_text(json.dumps({"version": 1, "servers": servers}, indent=1))
        markdown = "\n\n".join([*self._notes, tables(self._rows)])
        self._path.with_suffix(".md").write_text(markdown, "utf-8")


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
