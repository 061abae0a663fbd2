"""Puts a run's rows to a server, a model in this process or Ray, as the flags say."""

import argparse
import asyncio
import logging
import os
import signal
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.batch.runner import Runner
from cosyvoice_vllm.cli import access_flags, common
from cosyvoice_vllm.client import AsyncClient
from cosyvoice_vllm.client.messages import DEFAULT_ADDRESS
from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError
from cosyvoice_vllm.core.extras import needs_ray

if TYPE_CHECKING:
    from cosyvoice_vllm.cluster.pool import Pool
    from cosyvoice_vllm.engine.synthesizer import Synthesizer

_log = logging.getLogger(__name__)
_ROWS_PER_ENGINE = 256


def unwind_on_signals() -> None:
    """asyncio unwinds cleanly only on SIGINT, which a background job starts out ignoring."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))


def check_target(path: Path, in_use: Iterable[Path | None], new_folder: Path | None = None) -> None:
    """Refuses a file that the run could not write at its end. The run creates `new_folder`."""
    parent = path.absolute().parent
    is_coming = new_folder is not None and new_folder.absolute().is_relative_to(parent)
    if path.is_dir() or not (parent.is_dir() or is_coming):
        raise InvalidRequestError(f"{path} cannot be written: it is a folder, or in a missing one.")
    if parent.is_dir() and not os.access(parent, os.W_OK):
        raise InvalidRequestError(f"{path} cannot be written: its folder is read-only.")
    if path.resolve() in map(Path.resolve, filter(None, in_use)):
        raise InvalidRequestError(f"{path} cannot be written: this run uses it for something else.")


def speak(args: argparse.Namespace, runner: Runner) -> None:
    """A finished folder needs no engine, but only an engine can tell that it is outdated."""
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


def summarise(runner: Runner) -> None:
    tally = runner.tally
    print(
        f"{runner.unit.capitalize()}s: {tally.num_made} made, {tally.num_kept} kept, "
        f"{tally.num_failed} failed, {runner.num_remaining} left; {tally.num_suspect} suspect."
    )
    if tally.num_made:
        print(
            f"{tally.audio_seconds:.1f} s of speech in {tally.wall_seconds:.1f} s: "
            f"{tally.audio_seconds / tally.wall_seconds:.1f}x real time."
        )


class _InProcess:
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
