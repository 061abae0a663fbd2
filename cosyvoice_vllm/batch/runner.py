"""Works through the rows that are not done yet, many at a time."""

import asyncio
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from tqdm import tqdm

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.jobs import Job, Recipe
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.row_maker import RowMaker, sentence_readings
from cosyvoice_vllm.batch.rows import Row, Rows
from cosyvoice_vllm.batch.takes import Span, Speaker, Studio
from cosyvoice_vllm.core.errors import (
    CosyVoiceError,
    EngineError,
    InvalidRequestError,
    OverloadedError,
    UnavailableError,
)

if TYPE_CHECKING:
    from cosyvoice_vllm.batch.proofs import Judge

_Step = Callable[[Studio], Awaitable[None]]  # what is done to each row

_CHECKS_IN_FLIGHT = 16
_DEATH_SECONDS = 1.0  # within which an engine's watchdog finds that it has died


@dataclass
class Tally:
    """What has become of a run's rows so far."""

    num_made: int = 0
    num_kept: int = 0  # from an earlier run, under the same id or another
    num_failed: int = 0
    num_suspect: int = 0
    audio_seconds: float = 0.0
    wall_seconds: float = 0.0


class Runner:
    """Brings a folder up to date with its rows. Rows that are wrong in themselves fail at once.

    `unit` names a row. `samples` stand for all rows: if the engine refuses one, none is tried.
    `retakes` gives, by row id, the spans of text that get a new reading. A `judge` proofreads.
    """

    def __init__(
        self,
        rows: Rows,
        recipe: Recipe,
        manifest: Manifest,
        unit: str = "row",
        samples: Sequence[Row] = (),
        retakes: Mapping[str, Sequence[Span]] | None = None,
        judge: "Judge | None" = None,
    ) -> None:
        self.unit = unit
        self.tally = Tally()
        self.has_begun = False
        self._rows = rows
        self._samples = samples
        self._recipe = recipe
        self._manifest = manifest
        self._retakes = retakes or {}
        self._judge = judge
        for row in rows:
            try:
                recipe.job(row)
            except InvalidRequestError as error:
                self._fail(row, error)

    @property
    def num_remaining(self) -> int:
        return len(self._rows) - self.tally.num_made - self.tally.num_kept - self.tally.num_failed

    async def run(self, speaker: Speaker, concurrency: int) -> None:
        """Keep or make each row. It stops early only if the engine or the folder fails."""
        for row in self._samples:
            await Studio(speaker, self._recipe.job(row), None).fingerprint(row.text)
        self.has_begun = True
        # Finished rows are checked first, so that the time left follows from those to be made.
        if self._judge:
            await self._each(self._check, speaker, concurrency, "Listening")
        else:
            await self._each(self._check, speaker, min(concurrency, _CHECKS_IN_FLIGHT), "Checking")
        if not self.num_remaining:
            return
        started_at = time.monotonic()
        try:
            with closing(RowMaker(self._manifest, self._unused())) as maker:
                await self._each(partial(self._make, maker), speaker, concurrency, "Speaking")
        finally:
            self.tally.wall_seconds = time.monotonic() - started_at

    def keep_unchanged(self) -> None:
        """For want of an engine, keep the rows that were made from the very same request."""
        for row in self._rows.remaining():
            job = self._recipe.job(row)
            earlier = self._earlier(job)
            if earlier and (entry := results.brought_up_to_date(earlier, job, None)):
                self._keep(entry, job)

    async def _each(self, step: _Step, speaker: Speaker, concurrency: int, title: str) -> None:
        async def work(rows: Iterator[Row], bar: tqdm) -> None:
            for row in rows:
                try:
                    await step(Studio(speaker, self._recipe.job(row), self._judge))
                except UnavailableError:
                    raise
                except CosyVoiceError as error:
                    if isinstance(error, EngineError):
                        await _require_life(speaker)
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

    async def _check(self, studio: Studio) -> None:
        job = studio.job
        if (earlier := self._earlier(job)) is None:
            return
        if entry := results.brought_up_to_date(earlier, job, await studio.reading(job.row.text)):
            if "sentences" not in entry:
                entry |= await sentence_readings(entry, studio)
            if self._judge and self._judge.has_work(entry):
                entry = await self._judge.hear_row(entry, self._manifest.folder)
            self._keep(entry, job)

    async def _make(self, maker: RowMaker, studio: Studio) -> None:
        job = studio.job
        entry, seconds = await maker.make(studio, self._retakes.get(job.row.id, ()))
        if seconds or results.is_silent(entry):
            self.tally.num_made += 1
        else:
            self.tally.num_kept += 1
        self.tally.audio_seconds += seconds
        if entry["suspect"]:
            self.tally.num_suspect += 1
            faults = sorted({segment["fault"] for segment in entry["segments"]} - {None})
            report(self._rows, job.row, f"The speech is suspect ({', '.join(faults)}).")

    def _earlier(self, job: Job) -> Entry | None:
        """Return the row's earlier entry, if its files are whole and no retake is asked for."""
        entry = self._manifest.result(job.row.id)
        if entry is None or job.row.id in self._retakes:
            return None
        if results.is_silent(entry):
            return entry if self._recipe.allows_silence else None
        has_files = results.file_names(entry) == job.file_names
        return entry if has_files and results.is_whole(entry, self._manifest.folder) else None

    def _keep(self, entry: Entry, job: Job) -> None:
        if entry != self._manifest.get(job.row.id):
            self._manifest.add(entry)
        if self._judge and self._judge.has_work(entry):
            return
        self._rows.mark_done(job.row)
        self.tally.num_kept += 1
        self.tally.num_suspect += entry["suspect"]

    def _unused(self) -> Iterator[Entry]:
        """Yield the folder's finished entries that no row has kept."""
        for line in self._manifest:
            is_kept = line["status"] == "done" and self._rows.is_done(line["id"])
            if not is_kept and (entry := self._manifest.result(line["id"])):
                yield entry

    def _fail(self, row: Row, error: CosyVoiceError) -> None:
        entry: Entry = {"id": row.id, "status": "failed", "text": row.text, "error": str(error)}
        if previous := self._manifest.result(row.id):
            entry["previous"] = previous
        self._manifest.add(entry)
        self._rows.mark_done(row)
        self.tally.num_failed += 1
        report(self._rows, row, str(error))


def progress_bar(title: str, total: int, unit: str) -> tqdm:
    """Return a bar for a terminal. Rows end in bursts, so the time left goes by the mean pace."""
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


async def _require_life(speaker: Speaker) -> None:
    """Raise UnavailableError if the engine has died. Rows in flight then fail as a bad row does."""
    await asyncio.sleep(_DEATH_SECONDS)
    with suppress(InvalidRequestError, OverloadedError):
        await speaker.fingerprint("Hello.")
