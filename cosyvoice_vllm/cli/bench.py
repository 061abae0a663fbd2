"""Measure a server over gRPC: one that this command starts, or a running one.

A request has 25 text tokens and exactly 200 speech tokens. Without a scenario flag, it runs
--streams 1 16. It exits with 1 if a request has failed.
"""

import argparse
import asyncio
import importlib.util
import json
import math
from functools import partial
from pathlib import Path

from cosyvoice_vllm.cli import access_flags, common
from cosyvoice_vllm.core.errors import EngineError
from cosyvoice_vllm.core.extras import needs_server
from cosyvoice_vllm.core.options import Interleaving
from cosyvoice_vllm.core.settings import Limits
from cosyvoice_vllm.tools.bench.bench import Bench, Target, open_bench
from cosyvoice_vllm.tools.bench.callers import default_processes
from cosyvoice_vllm.tools.bench.result import Result, most_listeners, plot
from cosyvoice_vllm.tools.bench.scenarios import ALONE, Workload, search_listeners, stored_voices

_SCENARIOS = (
    "alone",
    "streams",
    "rate",
    "batch",
    "listeners",
    "streamed_text",
    "decode",
    "long_text",
)
_NOT_FOR_A_REPORT = (
    *_SCENARIOS,
    *("server", "voice", "voices", "text_rate", "trim_silence", "word_times"),
    *("memory_gib", "mps", "json", "plot"),
)
_SECONDS = 10
_REPORT_SECONDS = 60


def main() -> None:
    parser = _parser()
    args = parser.parse_args()
    given = {name for name, value in vars(args).items() if value != parser.get_default(name)}
    _check(parser, args, given)
    if given.isdisjoint(_SCENARIOS):
        args.streams = [1, 16]
    args.seconds = args.seconds or (_REPORT_SECONDS if args.report else _SECONDS)
    with common.command(parser.prog):
        if args.server:
            asyncio.run(_run(args, Target(args.server, access_flags.client_arguments(args))))
            return
        with needs_server():
            from cosyvoice_vllm.tools.bench.headline import Headline
            from cosyvoice_vllm.tools.bench.own_server import own_server
        common.resolve_seeded(args)
        is_seeded = args.seeded is not None
        flags = common.engine_flags(args)
        if args.report:
            headline = Headline(args.report, args.seconds, args.client_processes)
            headline.run(common.engine_settings(args), flags, is_seeded)
            return
        with own_server(flags, is_seeded, args.mps) as target:
            asyncio.run(_run(args, target))


def _check(parser: argparse.ArgumentParser, args: argparse.Namespace, given: set[str]) -> None:
    if args.plot and importlib.util.find_spec("matplotlib") is None:
        parser.error("--plot needs matplotlib: install the extra [plot]")
    for path in (args.json, args.plot, args.report):
        if path and not path.absolute().parent.is_dir():
            parser.error(f"the folder of {path} does not exist")
    if args.server and given & {"max_streams", "max_queue"}:
        parser.error("--max-streams and --max-queue are for a server that this command starts")
    if args.mps and args.server:
        parser.error("--mps is for a server that this command starts")
    if args.report and args.report.suffix != ".json":
        parser.error("--report takes the name of a .json file")
    if args.report and (others := given.intersection(_NOT_FOR_A_REPORT)):
        flag = min(others).replace("_", "-")
        parser.error(f"--report chooses its own servers and loads, so it takes no --{flag}")


def _parser() -> argparse.ArgumentParser:
    parser = common.new_parser("cosyvoice-bench", __doc__)
    where = parser.add_mutually_exclusive_group()
    common.add_model_or_seeded_flags(where)
    where.add_argument("--server", metavar="HOST:PORT", help="memory is then not measured")
    add = parser.add_argument
    add(
        "--seconds",
        type=_positive,
        help=f"of each other scenario (default: {_SECONDS}, or {_REPORT_SECONDS} for a report)",
    )
    add("--listener-seconds", type=_positive, default=60, metavar="SECONDS", help="(default: 60)")
    add("--mps", action="store_true", help="run the server under a CUDA MPS daemon of its own")
    add(
        "--client-processes",
        type=_positive,
        default=default_processes(),
        metavar="N",
        help="that share the requests (default: one for every four cores)",
    )
    add("--json", type=Path, metavar="FILE")
    add("--plot", type=Path, metavar="FILE", help="a .png or .svg file")

    requests = parser.add_argument_group("requests")
    add = requests.add_mutually_exclusive_group().add_argument
    add("--voice", metavar="V", help="(default: the model's first)")
    add("--voices", type=_positive, default=0, metavar="N", help="N synthetic ones, of 3 to 10 s")
    add = requests.add_argument
    add("--text-rate", type=_rate, metavar="R", help="stream the text in, R tokens a second")
    add("--trim-silence", action="store_true", help="ask for no silence before the speech")
    add("--word-times", action="store_true", help="ask for the times of the words")

    add = parser.add_argument_group("scenarios").add_argument
    counts = partial(add, type=_positive, default=[], nargs="+", metavar="N")
    add(
        "--alone",
        type=_positive,
        nargs="?",
        const=1,
        metavar="N",
        help="one request at a time: tokens only, streamed and whole; the median of N runs",
    )
    counts("--streams", help="N clients, each sending one request after another")
    counts("--batch", help="the same, not streaming and at batch priority")
    counts("--rate", type=_rate, metavar="R", help="R requests a second, at random moments")
    counts("--listeners", nargs="*", default=None, help="N in real time; without N, find the most")
    add(
        "--streamed-text",
        nargs="*",
        metavar="V",
        help="text at 30 tokens a second, in each mode, for these voices or for all",
    )
    add("--decode", action="store_true", help="tokens to audio alone, streaming")
    add("--long-text", action="store_true", help="a text, then ten times that text")
    add(
        "--report",
        type=Path,
        metavar="FILE.json",
        help="verify the server, and run the manual's loads for a GPU; FILE.md gets the tables",
    )
    common.add_field_flags(parser.add_argument_group("limits"), Limits, common.CAPACITY_FLAGS)
    access_flags.add_client_flags(parser)
    common.add_engine_flags(parser)
    return parser


async def _run(args: argparse.Namespace, target: Target) -> None:
    def save(**summary: int) -> None:
        if args.json:
            content = {"version": 1, "mps": args.mps, **summary, **bench.as_json()}
            args.json.write_text(json.dumps(content, indent=1))

    async with (
        open_bench(target, args.client_processes, save) as bench,
        stored_voices(bench.client, args.voices) as voices,
    ):
        options = {name: True for name in ("trim_silence", "word_times") if getattr(args, name)}
        await _measure(args, bench, Workload(voices or [args.voice], args.text_rate, options))
    if args.listeners is not None:
        most = most_listeners(bench.results, args.listener_seconds)
        print(
            f"Most listeners with no underrun or refusal, and first audio p95 under 500 ms: {most}"
        )
        save(most_listeners=most)
    if args.plot:
        plot(bench.results, bench.title, args.plot)
    if bench.failure:
        raise EngineError(bench.failure)


async def _measure(args: argparse.Namespace, bench: Bench, workload: Workload) -> None:
    scenarios = await bench.scenarios(workload)
    for kind in ALONE if args.alone else ():
        await bench.measure(scenarios.alone(kind, args.alone))
    streams = [await bench.measure(scenarios.streams(n, args.seconds)) for n in args.streams]
    for rate in args.rate:
        await bench.measure(scenarios.arrivals(rate, args.seconds))
    for count in args.batch:
        await bench.measure(scenarios.batch(count, args.seconds))
    if args.decode:
        await bench.measure(scenarios.decode(args.seconds))
    for repeats in (1, 10) if args.long_text else ():
        await bench.measure(scenarios.long_text(repeats))
    if args.streamed_text is not None:
        for voice in args.streamed_text or [voice.name for voice in await bench.client.voices()]:
            for mode in Interleaving:
                await bench.measure(scenarios.streamed_text(voice, mode))

    async def listen(count: int, seconds: float) -> Result:
        return await bench.measure(scenarios.listeners(count, seconds))

    for count in args.listeners or ():
        await listen(count, args.listener_seconds)
    if args.listeners == []:
        peak = max((result.throughput for result in streams), default=0)
        await search_listeners(listen, int(0.8 * peak), args.listener_seconds)


def _rate(text: str) -> float:
    try:
        if 0 < (rate := float(text)) < math.inf:
            return rate
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def _positive(text: str) -> int:
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


if __name__ == "__main__":
    main()
