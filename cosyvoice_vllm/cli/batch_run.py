"""What cosyvoice-batch and cosyvoice-narrate share: the flags of a run, and the run itself."""

import argparse
import asyncio
import logging
import signal
import sqlite3
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.batch.archive import Archive
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.manifest import Manifest
from cosyvoice_vllm.batch.outputs import PAGE_NAME, LastRun
from cosyvoice_vllm.batch.protection import clips_of
from cosyvoice_vllm.batch.retakes import find_retake
from cosyvoice_vllm.batch.rows import Row, Rows
from cosyvoice_vllm.batch.runner import Runner
from cosyvoice_vllm.batch.takes import Span
from cosyvoice_vllm.cli import access_flags, common, proofread
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core.errors import ConfigurationError, CosyVoiceError
from cosyvoice_vllm.core.extras import needs_ray

if TYPE_CHECKING:
    from cosyvoice_vllm.cluster.pool import Pool
    from cosyvoice_vllm.engine.synthesizer import Synthesizer

_log = logging.getLogger(__name__)
_ROWS_PER_ENGINE = 256


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose the engine, and say what a run checks, retakes and deletes."""
    add = parser.add_argument
    add("--server", metavar="HOST:PORT", help=f"(default: {DEFAULT_ADDRESS})")
    add("--model-dir", metavar="D", help="load this folder or Hugging Face id instead")
    add("--voice-dir", type=Path, metavar="V", help="stored voices, with --model-dir")
    add("--ray", metavar="ADDRESS", help="load --model-dir on this running Ray cluster")
    add("--actors", type=int, metavar="N", help="engines on Ray (default: one for each GPU)")
    add("--concurrency", type=int, metavar="N", help="texts in flight (default: 256 an engine)")
    add("--retries", type=int, default=2, metavar="N", help="of a suspect segment (default: 2)")
    add("--proofread", action="store_true", help="hear each segment, and retry it if words differ")
    proofread.add_model_flag(parser)
    parser.set_defaults(prog=parser.prog)
    add(
        "--retake",
        action="append",
        default=[],
        metavar="WHERE",
        help="speak a sentence again: its time in the finished file, such as 12:40, or some of "
        "its words. May be repeated",
    )
    add("--prune", action="store_true", help="then delete the speech that this run does not use")
    add("--overwrite", action="store_true", help="replace files that an earlier run did not make")


def check_flags(
    parser: argparse.ArgumentParser, args: argparse.Namespace, own_problems: dict[str, object]
) -> None:
    """Exit with the first problem. `own_problems` gives, for each message, whether it applies."""
    problems = {
        "give either --server or --model-dir": args.server and args.model_dir,
        "--voice-dir needs --model-dir": args.voice_dir and not args.model_dir,
        "--ray needs an address and --model-dir": args.ray == ""
        or (args.ray and not args.model_dir),
        "--actors needs --ray": args.actors is not None and not args.ray,
        "--concurrency must be 1 or more": args.concurrency is not None and args.concurrency < 1,
        "--retries must be 0 or more": args.retries < 0,
        "--asr-model needs --proofread": args.asr_model is not None and not args.proofread,
    }
    for message, applies in (problems | own_problems).items():
        if applies:
            parser.error(message)


@contextmanager
def command(prog: str) -> Iterator[None]:
    """Run a command that speaks rows. Any failure of the whole run is one line and status 2."""
    # asyncio unwinds cleanly only on SIGINT, which a background job starts out ignoring.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with common.command(prog, failure_status=2):
        try:
            yield
        except sqlite3.OperationalError as error:
            raise ConfigurationError(f"A temporary file cannot be written: {error}.") from error


def named_paths(args: argparse.Namespace, but: Sequence[Path] = ()) -> list[Path]:
    """Return every file and folder on the command line, but for the very objects in `but`."""
    paths = (value for value in vars(args).values() if isinstance(value, Path))
    return [path for path in paths if not any(path is other for other in but)]


def run_rows(
    args: argparse.Namespace,
    rows: Rows,
    recipe: Recipe,
    manifest: Manifest,
    files: Sequence[Path],
    unit: str = "row",
    samples: Sequence[Row] = (),
) -> int:
    """Bring the folder up to date, and count the failed rows. `files` are the finished ones."""
    retakes: dict[str, list[Span]] = {}
    for request in args.retake:
        row, (start, end) = find_retake(request, rows, manifest, files)
        retakes.setdefault(row.id, []).append((start, end))
        _log.info("Retaking %s at %r", row.place, row.text[start:end][:80])
    run = _describe_run(args, rows, manifest, files)
    judge = proofread.load_judge(args, manifest.folder, run) if args.proofread else None
    run.write(manifest.folder)
    runner = Runner(rows, recipe, manifest, unit, samples, retakes, judge)
    try:
        _speak_remaining(args, runner)
    finally:
        _summarise(runner)
        manifest.finish(row.id for row in rows)
    if args.prune and runner.tally.num_failed:
        print(f"Nothing was pruned, since {unit}s have failed.", file=sys.stderr)
    elif args.prune:
        in_use = {path.resolve() for path in (*named_paths(args), *clips_of(rows))}
        print(f"Unused takes deleted: {Archive(manifest).prune(rows, in_use)}.")
    return runner.tally.num_failed


def report_doubts(args: argparse.Namespace, rows: Rows, manifest: Manifest) -> None:
    """Write the page of --proofread, once the finished files and their times are there."""
    if args.proofread:
        entries = filter(None, (manifest.get(row.id) for row in rows))
        proofread.write_report(manifest, LastRun.read(manifest.folder), entries)


def _describe_run(
    args: argparse.Namespace, rows: Rows, manifest: Manifest, files: Sequence[Path]
) -> LastRun:
    is_narration = "is_folder" in args
    page = files[0].with_suffix(f".{PAGE_NAME}") if files else manifest.folder / PAGE_NAME
    if is_narration and args.is_folder:
        page = args.output / PAGE_NAME
    outdated = [own["id"] for own in manifest if is_narration and not rows.find(own["id"])]
    return LastRun.of(manifest.folder, [args.prog, *sys.argv[1:]], page, outdated)


def _speak_remaining(args: argparse.Namespace, runner: Runner) -> None:
    """Run the rows that are left. If no engine starts, a finished folder is kept as it is."""
    if not runner.num_remaining:
        return
    try:
        _speak(args, runner)
    except CosyVoiceError as error:
        if not runner.has_begun:
            runner.keep_unchanged()
        if runner.num_remaining:
            raise
        _log.warning("A change of the model, its voices or its list was not looked for: %s", error)


def _summarise(runner: Runner) -> None:
    tally = runner.tally
    print(
        f"{runner.unit.capitalize()}s: {tally.num_made} made, {tally.num_kept} kept, "
        f"{tally.num_failed} failed, {runner.num_remaining} left; {tally.num_suspect} suspect."
    )
    if tally.audio_seconds:
        print(
            f"{tally.audio_seconds:.1f} s of speech in {tally.wall_seconds:.1f} s: "
            f"{tally.audio_seconds / tally.wall_seconds:.1f}x real time."
        )


class _InProcess:
    """An engine in this process, with the methods of a `Speaker`."""

    def __init__(self, engine: "Synthesizer") -> None:
        self._engine = engine

    async def synthesize(self, text: str, **options: Any) -> Speech:
        return await self._engine.astream(text, **options).collect()

    async def fingerprint(self, text: str, **options: Any) -> str:
        return await asyncio.to_thread(self._engine.fingerprint, text, **options)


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
        asyncio.run(runner.run(_InProcess(engine), args.concurrency or _ROWS_PER_ENGINE))


async def _speak_on_server(args: argparse.Namespace, runner: Runner) -> None:
    connection = access_flags.client_arguments(args)
    async with AsyncClient(args.server or DEFAULT_ADDRESS, **connection) as client:
        await client.info()  # waits for a server that is still loading
        await runner.run(client, args.concurrency or _ROWS_PER_ENGINE)


async def _speak_on_ray(args: argparse.Namespace, runner: Runner, pool: "Pool") -> None:
    await pool.start()
    await runner.run(pool, args.concurrency or _ROWS_PER_ENGINE * len(pool))
