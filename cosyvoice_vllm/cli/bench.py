"""Measure a server over gRPC: one that this command starts, or a running one.

A request has 25 text tokens and exactly 200 speech tokens. Without a scenario flag, it runs
--streams 1 16. It exits with 1 if a request has failed.
"""

import argparse
import asyncio
import importlib.util
import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

from cosyvoice_vllm.cli import access_flags, common, limit_flags
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.tools.bench import report
from cosyvoice_vllm.tools.bench.mps import MpsDaemon
from cosyvoice_vllm.tools.bench.result import Result, most_listeners
from cosyvoice_vllm.tools.bench.scenarios import Scenarios, search_listeners
from cosyvoice_vllm.tools.launch import launch_server

Watch = Callable[[Awaitable[Result]], Awaitable[Result]]


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    if args.plot and importlib.util.find_spec("matplotlib") is None:
        parser.error("--plot needs matplotlib: install the extra [plot]")
    for path in (args.json, args.plot):
        if path and not path.absolute().parent.is_dir():
            parser.error(f"the folder of {path} does not exist")
    others = args.batch, args.decode, args.long_text, args.listeners is not None
    if not (args.streams or any(others) or args.streamed_text is not None):
        args.streams = [1, 16]
    given = {"--max-streams": args.max_streams, "--max-queue": args.max_queue}
    limits = [f"{flag}={value}" for flag, value in given.items() if value is not None]
    if limits and args.server:
        parser.error("--max-streams and --max-queue are for a server that this command starts")
    if args.mps and args.server:
        parser.error("--mps is for a server that this command starts")
    with common.command(parser.prog), ExitStack() as stack:
        if args.server:
            asyncio.run(_run(args, args.server, lambda scenario: scenario))
            return
        with needs_server():
            from cosyvoice_vllm.tools.bench.memory import MemoryWatch
        watch = MemoryWatch()
        mps = stack.enter_context(MpsDaemon()) if args.mps else None
        common.resolve_seeded(args)
        flags = [*common.engine_flags(args), *limits, "--no-request-log"]
        environment = mps.client_environment if mps else os.environ
        server = stack.enter_context(launch_server(flags, environment=environment))
        if mps:
            mps.check_in_use()
        asyncio.run(_run(args, server.address, partial(watch.during, pid=server.process.pid)))


def _parser() -> argparse.ArgumentParser:
    parser = common.new_parser("cosyvoice-bench", __doc__)
    where = parser.add_mutually_exclusive_group()
    common.add_model_or_seeded_flags(where)
    where.add_argument("--server", metavar="HOST:PORT", help="memory is then not measured")
    add = parser.add_argument
    add("--voice", metavar="V", help="(default: the model's first)")
    add("--seconds", type=_positive, default=10, help="of each other scenario (default: 10)")
    add("--listener-seconds", type=_positive, default=60, metavar="SECONDS", help="(default: 60)")
    add("--mps", action="store_true", help="run the server under a CUDA MPS daemon of its own")
    add("--json", type=Path, metavar="FILE")
    add("--plot", type=Path, metavar="FILE", help="a .png or .svg file")

    add = parser.add_argument_group("scenarios").add_argument
    counts = partial(add, type=_positive, default=[], nargs="+", metavar="N")
    counts("--streams", help="N clients, each sending one request after another")
    counts("--batch", help="the same, not streaming and at batch priority")
    counts("--listeners", nargs="*", default=None, help="N in real time; without N, find the most")
    add(
        "--streamed-text",
        nargs="*",
        metavar="V",
        help="text at 30 tokens a second, in each mode, for these voices or for all",
    )
    add("--decode", action="store_true", help="tokens to audio alone, streaming")
    add("--long-text", action="store_true", help="a text, then ten times that text")
    limit_flags.add_capacity_flags(parser.add_argument_group("limits"))
    access_flags.add_client_flags(parser)
    common.add_engine_flags(parser)
    return parser


async def _run(args: argparse.Namespace, address: str, watch: Watch) -> None:
    connection = access_flags.client_arguments(args) if args.server else {}
    async with AsyncClient(address, **connection) as client:
        info = await client.info()
        title = f"{info.backend} on {info.device}, LM {info.lm_dtype}, flow {info.acoustic_dtype}"
        title += ", CUDA MPS" if args.mps else ""
        print(f"{title}, {info.num_pages} pages\n{report.HEADER}", flush=True)
        summary: dict[str, object] = {"version": 1, "engine": asdict(info), "mps": args.mps}
        results = []
        async for result in _results(args, client, watch):
            results.append(result)
            print(report.row(result), flush=True)
            _save(args.json, summary, results)  # now, so that a later crash does not lose it
    if args.listeners is not None:
        summary["most_listeners"] = most = most_listeners(results, args.listener_seconds)
        print(
            f"Most listeners with no underrun or refusal, and first audio p95 under 500 ms: {most}"
        )
        _save(args.json, summary, results)
    if args.plot:
        report.plot(results, title, args.plot)
    if failed := [result for result in results if result.num_failed]:
        count = sum(result.num_failed for result in failed)
        raise EngineError(f"Failed requests: {count}. The first: {failed[0].first_failure}")


def _save(path: Path | None, summary: dict[str, object], results: list[Result]) -> None:
    if path:
        path.write_text(json.dumps({**summary, "results": [*map(asdict, results)]}, indent=1))


async def _results(
    args: argparse.Namespace, client: AsyncClient, watch: Watch
) -> AsyncIterator[Result]:
    scenarios = Scenarios(client, args.voice)
    await scenarios.warm_up()
    peak = 1.0
    for count in args.streams:
        yield (result := await watch(scenarios.streams(count, args.seconds)))
        peak = max(peak, result.throughput)
    for count in args.batch:
        yield await watch(scenarios.batch(count, args.seconds))
    if args.decode:
        yield await watch(scenarios.decode(args.seconds))
    if args.long_text:
        for repeats in (1, 10):
            yield await watch(scenarios.long_text(repeats))
    if args.streamed_text is not None:
        for voice in args.streamed_text or [voice.name for voice in await client.voices()]:
            for mode in Interleaving:
                yield await watch(scenarios.streamed_text(voice, mode))

    def listen(count: int, seconds: float) -> Awaitable[Result]:
        return watch(scenarios.listeners(count, seconds))

    for count in args.listeners or ():
        yield await listen(count, args.listener_seconds)
    if args.listeners == []:
        async for result in search_listeners(listen, int(0.8 * peak), args.listener_seconds):
            yield result


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


if __name__ == "__main__":
    main()
