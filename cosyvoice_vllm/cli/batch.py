"""Speak every row of a list into a folder. Run it again to resume."""

import argparse
import asyncio
import io
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.audio import Encoder
from cosyvoice_vllm.batch import narration
from cosyvoice_vllm.batch.checked_list import CheckedList
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.manifest import NAME, Entry, Manifest, open_manifest
from cosyvoice_vllm.batch.runner import Runner, Tally, report
from cosyvoice_vllm.cli import access_flags, common, request_flags
from cosyvoice_vllm.cli.batch_flags import parse_arguments
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core.encoding import Encoding
from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.extras import needs_ray
from cosyvoice_vllm.core.options import Output

if TYPE_CHECKING:
    from cosyvoice_vllm.cluster.pool import Pool

_ROWS_PER_ENGINE = 256


def main() -> None:
    args = parse_arguments(__doc__)
    # asyncio unwinds cleanly only on SIGINT, which a background job starts out ignoring.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with (
        common.command("cosyvoice-batch", failure_status=2),
        closing(CheckedList(args.input, args.input_format)) as rows,
    ):
        num_failed = _print_rows(rows) if args.dry_run else _run(args, rows)
    sys.exit(1 if num_failed else 0)


def _print_rows(rows: CheckedList) -> int:
    num_failed = 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        for row in rows:
            if row.error:
                num_failed += 1
                report(rows, row, row.error)
            else:
                print(row.id, row.text.replace("\n", r"\n").replace("\t", r"\t"), sep="\t")
        sys.stdout.flush()
    except BrokenPipeError:  # `head` has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return num_failed


def _run(args: argparse.Namespace, rows: CheckedList) -> int:
    recipe = _recipe(args)
    with open_manifest(args.out_dir) as manifest:
        runner = Runner(rows, recipe, manifest)
        for path in filter(None, (args.join, args.srt)):
            _check_target(path, args, runner)
        try:
            if runner.num_remaining:
                _speak(args, runner)
        finally:
            manifest.finish(row.id for row in rows)
            _summarise(runner.tally, runner.num_remaining)
        if args.join and runner.tally.num_failed:
            print(f"{args.join} was not written, since rows are missing.", file=sys.stderr)
        elif args.join:
            narration.join(_entries(rows, manifest), args.out_dir, args.pause, args.join)
            if args.srt:
                narration.write_subtitles(_entries(rows, manifest), args.pause, args.srt)
    return runner.tally.num_failed


def _recipe(args: argparse.Namespace) -> Recipe:
    defaults = request_flags.given_options(args, "sample_rate", "min_tokens", "max_tokens")
    recipe = Recipe(defaults, Output(args.output), Encoding(args.encoding), args.retries)
    rate = args.sample_rate or 24000
    Encoder(recipe.encoding, rate, rate)  # refuses a missing codec or a rate that it lacks
    return recipe


def _check_target(path: Path, args: argparse.Namespace, runner: Runner) -> None:
    if path.is_dir() or not path.absolute().parent.is_dir():
        raise InvalidRequestError(f"{path} cannot be written: it is a folder, or in a missing one.")
    in_use = filter(None, (args.input, args.reference_audio, args.out_dir / NAME))
    if runner.is_row_file(path) or path.resolve() in map(Path.resolve, in_use):
        raise InvalidRequestError(f"{path} cannot be written: this run uses it for something else.")


def _speak(args: argparse.Namespace, runner: Runner) -> None:
    if args.model_dir is None:
        asyncio.run(_speak_on_server(args, runner))
        return
    settings = vars(common.engine_settings(args, voice_dir=args.voice_dir))
    if args.ray:
        with needs_ray():
            from cosyvoice_vllm.cluster.pool import open_pool
        with open_pool(args.ray, args.actors, settings) as pool:
            asyncio.run(_speak_on_ray(args, runner, pool))
        return
    from cosyvoice_vllm import Synthesizer
    from cosyvoice_vllm.engine import heap

    with Synthesizer(**settings) as engine:
        heap.freeze()

        async def synthesize(text: str, **options: Any) -> Speech:
            return await engine.astream(text, **options).collect()

        asyncio.run(runner.run(synthesize, args.concurrency or _ROWS_PER_ENGINE))


async def _speak_on_server(args: argparse.Namespace, runner: Runner) -> None:
    connection = access_flags.client_arguments(args)
    async with AsyncClient(args.server or DEFAULT_ADDRESS, **connection) as client:
        await client.info()  # waits for a server that is still loading
        await runner.run(client.synthesize, args.concurrency or _ROWS_PER_ENGINE)


async def _speak_on_ray(args: argparse.Namespace, runner: Runner, pool: "Pool") -> None:
    await pool.start()
    await runner.run(pool.synthesize, args.concurrency or _ROWS_PER_ENGINE * len(pool))


def _entries(rows: CheckedList, manifest: Manifest) -> Iterator[Entry]:
    return filter(None, (manifest.get(row.id) for row in rows))


def _summarise(tally: Tally, num_remaining: int) -> None:
    print(
        f"Rows: {tally.num_made} made, {tally.num_kept} kept, {tally.num_failed} failed, "
        f"{num_remaining} left; {tally.num_suspect} suspect."
    )
    if tally.num_made:
        print(
            f"{tally.audio_seconds:.1f} s of speech in {tally.wall_seconds:.1f} s: "
            f"{tally.audio_seconds / tally.wall_seconds:.1f}x real time."
        )


if __name__ == "__main__":
    main()
