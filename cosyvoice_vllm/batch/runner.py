"""Works through the rows that are not done yet, many at a time."""

import asyncio
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.checked_list import CheckedList
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.rows import Row
from cosyvoice_vllm.batch.takes import Synthesize, speak_row
from cosyvoice_vllm.core.errors import CosyVoiceError, InvalidRequestError, UnavailableError


@dataclass
class Tally:
    num_made: int = 0
    num_kept: int = 0  # from an earlier run
    num_failed: int = 0
    num_suspect: int = 0
    audio_seconds: float = 0.0
    wall_seconds: float = 0.0


class Runner:
    """The constructor settles every row that needs no model."""

    def __init__(self, rows: CheckedList, recipe: Recipe, manifest: Manifest) -> None:
        self._rows, self._recipe, self._manifest = rows, recipe, manifest
        self.tally = Tally()
        self._protect_clips()
        for row in rows:
            if self._settle(row):
                rows.mark_done(row)

    @property
    def num_remaining(self) -> int:
        return len(self._rows) - self.tally.num_made - self.tally.num_kept - self.tally.num_failed

    async def run(self, synthesize: Synthesize, concurrency: int) -> None:
        """Stops early only if the engine is gone or the folder cannot be written."""
        rows, started_at = self._rows.remaining(), time.monotonic()
        total, remaining = len(self._rows), self.num_remaining
        with tqdm(total=total, initial=total - remaining, unit="row", disable=None) as bar:
            try:
                async with asyncio.TaskGroup() as group:
                    for _ in range(min(concurrency, remaining)):
                        group.create_task(self._work(rows, synthesize, bar))
            except ExceptionGroup as errors:
                raise errors.exceptions[0] from None
            finally:
                self.tally.wall_seconds = time.monotonic() - started_at

    def is_row_file(self, path: Path) -> bool:
        return (
            path.suffix.lower() == f".{self._recipe.encoding}"
            and self._rows.find(path.stem) is not None
            and path.parent.resolve() == self._manifest.folder.resolve()
        )

    def _protect_clips(self) -> None:
        for row in self._rows:
            clip = row.options.get("reference_audio", self._recipe.defaults.get("reference_audio"))
            if clip and self.is_row_file(clip):
                raise InvalidRequestError(
                    f"{self._rows.path}, line {row.line}: The reference clip {clip} would be "
                    "overwritten by a row's audio. Use another --out-dir."
                )

    def _settle(self, row: Row) -> bool:
        try:
            job = self._recipe.job(row)
        except InvalidRequestError as error:
            self._fail(row, error)
            return True
        entry = self._manifest.result(row.id)
        if entry is None or not results.is_intact(entry, job, self._manifest.folder):
            return False
        if entry != self._manifest.get(row.id):
            self._manifest.add(entry)
        self.tally.num_kept += 1
        self.tally.num_suspect += entry["suspect"]
        return True

    async def _work(self, rows: Iterator[Row], synthesize: Synthesize, bar: tqdm) -> None:
        for row in rows:
            try:
                await self._make(row, synthesize)
            except UnavailableError:
                raise
            except CosyVoiceError as error:
                self._fail(row, error)
            bar.update()

    async def _make(self, row: Row, synthesize: Synthesize) -> None:
        recipe, manifest = self._recipe, self._manifest
        job = recipe.job(row)
        parts, finished = await speak_row(synthesize, row.text, job.options, recipe.retries)
        if manifest.result(row.id):  # or a crash would leave the old line beside the new files
            manifest.add(_failure(row, "The run ended while the files were being replaced."))
        entry = await asyncio.to_thread(
            results.save, job, parts, finished, manifest.folder, recipe.encoding
        )
        manifest.add(entry)
        self.tally.num_made += 1
        self.tally.audio_seconds += entry["seconds"]
        if entry["suspect"]:
            self.tally.num_suspect += 1
            faults = sorted({part.kept.fault for part in parts if part.kept.fault})
            report(self._rows, row, f"The speech is suspect ({', '.join(faults)}).")

    def _fail(self, row: Row, error: CosyVoiceError) -> None:
        previous = self._manifest.result(row.id)
        self._manifest.add(_failure(row, str(error)) | ({"previous": previous} if previous else {}))
        self.tally.num_failed += 1
        report(self._rows, row, str(error))


def report(rows: CheckedList, row: Row, message: str) -> None:
    with suppress(BrokenPipeError):  # a closed log is no reason to stop speaking
        tqdm.write(f"{rows.path}, line {row.line}: {message}", file=sys.stderr)


def _failure(row: Row, message: str) -> Entry:
    return {"id": row.id, "status": "failed", "text": row.text, "error": message}
