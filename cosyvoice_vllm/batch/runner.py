"""Works through the rows that are not done yet, many at a time."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from tqdm import tqdm

from cosyvoice_vllm.api.speech import Speech
from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.checked_list import Rows
from cosyvoice_vllm.batch.jobs import Job, Recipe
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.rows import Row
from cosyvoice_vllm.batch.takes import speak_row
from cosyvoice_vllm.core.errors import (
    CosyVoiceError,
    InvalidRequestError,
    NothingToSpeakError,
    OverloadedError,
    UnavailableError,
)

_CHECKS_IN_FLIGHT = 16
_BUSY_SECONDS = 1.0  # between attempts while the server is full
_BUSY_ATTEMPTS = 600


class Speaker(Protocol):
    """What a run needs of `AsyncClient`, or of an engine in its place."""

    async def synthesize(self, text: str, **options: Any) -> Speech: ...

    async def fingerprint(self, text: str, **options: Any) -> str: ...


@dataclass
class Tally:
    num_made: int = 0
    num_kept: int = 0  # from an earlier run
    num_failed: int = 0
    num_suspect: int = 0
    audio_seconds: float = 0.0
    wall_seconds: float = 0.0


class Runner:
    """The constructor fails the rows that are wrong in themselves.

    `unit` names a row. `samples` stand for all rows: if the engine refuses one, none is tried.
    """

    def __init__(
        self,
        rows: Rows,
        recipe: Recipe,
        manifest: Manifest,
        unit: str = "row",
        samples: Sequence[Row] = (),
    ) -> None:
        self.unit = unit
        self.tally = Tally()
        self.has_begun = False
        self._rows = rows
        self._samples = samples
        self._recipe = recipe
        self._manifest = manifest
        protect_clips(rows, recipe, manifest.folder)
        for row in rows:
            try:
                recipe.job(row)
            except InvalidRequestError as error:
                self._fail(row, error)

    @property
    def num_remaining(self) -> int:
        return len(self._rows) - self.tally.num_made - self.tally.num_kept - self.tally.num_failed

    async def run(self, speaker: Speaker, concurrency: int) -> None:
        """Stops early only if the engine is gone or the folder cannot be written."""
        for job in map(self._recipe.job, self._samples):
            await _patiently(partial(speaker.fingerprint, job.row.text, **job.options))
        self.has_begun = True
        # Finished rows are checked first, so that the time left follows from those to be made.
        await self._each(self._check, speaker, min(concurrency, _CHECKS_IN_FLIGHT), "Checking")
        started_at = time.monotonic()
        try:
            await self._each(self._make, speaker, concurrency, "Speaking")
        finally:
            self.tally.wall_seconds = time.monotonic() - started_at

    def keep_unchanged(self) -> None:
        """For want of an engine, keep the rows that were made from the very same request."""
        for row in self._rows.remaining():
            job = self._recipe.job(row)
            if entry := self._earlier(job):
                self._keep_if_same(entry, job, None)

    async def _each(
        self,
        step: Callable[[Job, Speaker], Awaitable[None]],
        speaker: Speaker,
        concurrency: int,
        title: str,
    ) -> None:
        async def work(rows: Iterator[Row], bar: tqdm) -> None:
            for row in rows:
                try:
                    await _patiently(partial(step, self._recipe.job(row), speaker))
                except UnavailableError:
                    raise
                except CosyVoiceError as error:
                    self._fail(row, error)
                bar.update()

        rows = self._rows.remaining()
        with progress_bar(title, self.num_remaining, self.unit) as bar:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(concurrency, self.num_remaining)):
                        group.create_task(work(rows, bar))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None

    async def _check(self, job: Job, speaker: Speaker) -> None:
        if entry := self._earlier(job):
            self._keep_if_same(entry, job, await self._reading(job, speaker))

    async def _make(self, job: Job, speaker: Speaker) -> None:
        reading = await self._reading(job, speaker)
        try:
            entry = await self._speak(job, speaker, reading)
        except NothingToSpeakError:
            if not self._recipe.allows_silence:
                raise
            entry = results.silence(job)
        self._manifest.add(entry | {"reading": reading})
        self.tally.num_made += 1
        self.tally.audio_seconds += entry["seconds"]
        if entry["suspect"]:
            self.tally.num_suspect += 1
            faults = sorted({segment["fault"] for segment in entry["segments"]} - {None})
            report(self._rows, job.row, f"The speech is suspect ({', '.join(faults)}).")

    async def _speak(self, job: Job, speaker: Speaker, reading: str | None) -> Entry:
        recipe = self._recipe
        manifest = self._manifest
        if not job.row.text:
            raise NothingToSpeakError
        options = job.options
        earlier = self._earlier(job)
        if earlier and results.is_same_reading(earlier, job, reading):  # only its times are new
            options = options | {"seed": earlier["seed"]}
        parts, finished = await speak_row(speaker.synthesize, job.row.text, options, recipe.retries)
        if manifest.result(job.row.id):  # or a crash would leave the old line beside the new files
            manifest.add(_failure(job.row, "The run ended while the files were being replaced."))
        return await asyncio.to_thread(
            results.save, job, parts, finished, manifest.folder, recipe.encoding
        )

    async def _reading(self, job: Job, speaker: Speaker) -> str | None:
        if not job.row.text:
            return None
        try:
            return job.reading(await speaker.fingerprint(job.row.text, **job.options))
        except NothingToSpeakError:
            return None

    def _earlier(self, job: Job) -> Entry | None:
        """The entry of an earlier run, if its files are whole."""
        entry = self._manifest.result(job.row.id)
        if entry and results.is_silent(entry):
            return entry if self._recipe.allows_silence else None
        return entry if entry and results.has_files(entry, job, self._manifest.folder) else None

    def _keep_if_same(self, entry: Entry, job: Job, reading: str | None) -> None:
        if not results.is_same_reading(entry, job, reading) or results.lacks_words(entry, job):
            return
        entry = results.brought_up_to_date(entry, job, reading)
        if entry != self._manifest.get(job.row.id):
            self._manifest.add(entry)
        self._rows.mark_done(job.row)
        self.tally.num_kept += 1
        self.tally.num_suspect += entry["suspect"]

    def _fail(self, row: Row, error: CosyVoiceError) -> None:
        previous = self._manifest.result(row.id)
        self._manifest.add(_failure(row, str(error)) | ({"previous": previous} if previous else {}))
        self._rows.mark_done(row)
        self.tally.num_failed += 1
        report(self._rows, row, str(error))


def progress_bar(title: str, total: int, unit: str) -> tqdm:
    """Shown on a terminal only. Rows end in bursts, so the time left goes by the mean pace."""
    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} {unit}s, {remaining} left"
    return tqdm(
        desc=title,
        total=total,
        unit=unit,
        bar_format=layout,
        smoothing=0,
        leave=False,
        disable=None,
    )


def report(rows: Rows, row: Row, message: str) -> None:
    with suppress(BrokenPipeError):  # a closed log is no reason to stop speaking
        tqdm.write(f"{rows.path}, {row.place}: {message}", file=sys.stderr)


def is_row_file(path: Path, rows: Rows, recipe: Recipe, folder: Path) -> bool:
    return (
        path.suffix.lower() == f".{recipe.encoding}"
        and rows.find(path.stem) is not None
        and path.parent.resolve() == folder.resolve()
    )


def protect_clips(rows: Rows, recipe: Recipe, folder: Path) -> None:
    for row in rows:
        clip = row.options.get("reference_audio", recipe.defaults.get("reference_audio"))
        if clip and is_row_file(clip, rows, recipe, folder):
            raise InvalidRequestError(
                f"{rows.path}, {row.place}: The reference clip {clip} would be "
                "overwritten by a row's audio. Use another --out-dir."
            )


async def _patiently(attempt: Callable[[], Awaitable[object]]) -> object:
    for _ in range(_BUSY_ATTEMPTS - 1):
        with suppress(OverloadedError):
            return await attempt()
        await asyncio.sleep(_BUSY_SECONDS)
    return await attempt()


def _failure(row: Row, message: str) -> Entry:
    return {"id": row.id, "status": "failed", "text": row.text, "error": message}
