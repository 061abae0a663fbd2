"""Makes one row's files: from unused speech where there is some, and otherwise with the engine."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.archive import Archive, name_of
from cosyvoice_vllm.batch.jobs import Job, Recipe
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.reuse import Fingerprint, Piece, UnusedSpeech, sentence_readings
from cosyvoice_vllm.batch.takes import Recording, Span, Studio, Synthesize, concatenate, short_seed
from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.files import temporary_path, write_atomically

if TYPE_CHECKING:
    from cosyvoice_vllm.batch.proofs import Judge


class RowMaker:
    """Serves the rows of one run. `unused` are the manifest's entries that no row has kept.

    Files are read and renamed only on the event loop, so no row sees another's half moved.
    """

    def __init__(
        self, recipe: Recipe, manifest: Manifest, unused: Iterable[Entry], judge: "Judge | None"
    ) -> None:
        self._judge = judge
        self._recipe = recipe
        self._manifest = manifest
        self._archive = Archive(manifest)
        self._unused = UnusedSpeech(chain(self._archive, unused), self._archive, recipe)
        self._restored: list[str] = []  # takes that a row holds whole again
        self._plans: dict[str, Entry | list[Piece]] = {}  # kept while a row waits for a server

    async def make(
        self, job: Job, synthesize: Synthesize, fingerprint: Fingerprint, retakes: Sequence[Span]
    ) -> tuple[Entry, float]:
        """Write the row's files and its line. Return that, and the seconds newly spoken."""
        reading = job.reading(await fingerprint(job.row.text))
        plan = self._plans.get(job.row.id) or await self._plan(job, fingerprint, reading)
        self._plans[job.row.id] = plan
        restored = None
        if isinstance(plan, dict) and not (retakes or (self._judge and self._judge.has_work(plan))):
            restored = plan
        seconds = 0.0
        if restored:
            entry, files = self._copy(restored, job)
            staged = await asyncio.to_thread(self._stage, files)
        else:
            studio = Studio(synthesize, job.options, self._recipe.retries, self._judge)
            try:
                recording = await self._record(job, plan, studio, reading, retakes)
            except NothingToSpeakError:
                if not self._recipe.allows_silence:
                    raise
                entry = results.silence(job)
                staged = []
            else:
                entry, staged = await asyncio.to_thread(self._encode, job, recording)
                seconds = _new_seconds(entry, recording)
        entry |= {"reading": reading, "made_at": round(time.time(), 3)}
        entry |= await sentence_readings(entry, job, fingerprint)
        self._install(entry, staged)
        if restored:
            self._restored.append(name_of(restored))
        del self._plans[job.row.id]
        return entry, seconds

    def close(self) -> None:
        """Drop the archive's copies of the takes that have gone back to a row."""
        try:
            self._archive.delete(self._restored)
        finally:
            self._unused.close()
            self._archive.close()

    async def _plan(
        self, job: Job, fingerprint: Fingerprint, reading: str | None
    ) -> Entry | list[Piece]:
        """Return an earlier take of the whole row, or else the pieces of which it is made."""
        own = self._same_reading(job, reading)
        if own and not results.is_whole(own, self._manifest.folder):
            return [Piece(0, len(job.row.text))]  # deleting a file asks for new speech
        whole = await self._unused.claim_row(job, fingerprint)
        return whole or await self._unused.claim_sentences(job, fingerprint)

    def _same_reading(self, job: Job, reading: str | None) -> Entry | None:
        own = self._manifest.result(job.row.id)
        return own if own and results.is_same_reading(own, job, reading) else None

    def _copy(self, source: Entry, job: Job) -> tuple[Entry, list[bytes]]:
        source, folder = self._archive.locate(source)
        files = [(folder / name).read_bytes() for name in results.file_names(source)]
        return results.renamed(source, job.row.id) | {"fingerprint": job.fingerprint}, files

    async def _record(
        self,
        job: Job,
        plan: Entry | list[Piece],
        studio: Studio,
        reading: str | None,
        retakes: Sequence[Span],
    ) -> Recording:
        if isinstance(plan, list):
            own = self._same_reading(job, reading)
            seed = own["seed"] if own and results.lacks_words(own, job) else None
            recording = await self._assemble(job, plan, studio, seed)
        elif job.is_divisible:
            recording = results.load(*self._archive.locate(plan))
        else:
            recording = await studio.speak(job.row.text, seed=short_seed(plan["seed"]))
            retakes = ()
        return await studio.retake(recording, retakes)

    async def _assemble(
        self, job: Job, pieces: list[Piece], studio: Studio, seed: int | None
    ) -> Recording:
        """`seed` repeats an earlier reading, for which only the word times are new."""
        changes: dict[str, int | bool] = {} if seed is None else {"seed": seed}
        sequence: list[Recording | float] = []
        for piece in pieces:
            sequence.append(piece.pause)
            if piece.source:
                recording = results.load(*self._archive.locate(piece.source), piece.segments)
                sequence.append(recording.shifted(piece.start - piece.source_start))
            elif text := job.row.text[piece.start : piece.end]:
                with suppress(NothingToSpeakError):
                    sequence.append((await studio.speak(text, **changes)).shifted(piece.start))
            changes["trim_silence"] = False  # that is for the row's beginning only
        if not any(isinstance(item, Recording) for item in sequence):
            raise NothingToSpeakError
        return concatenate(sequence, has_audio=job.audio_name is not None)

    def _encode(self, job: Job, recording: Recording) -> tuple[Entry, list[Path]]:
        entry, files = results.encode(job, recording, self._recipe.encoding)
        return entry, self._stage(files)

    def _stage(self, files: list[bytes]) -> list[Path]:
        """Write the files under temporary names."""
        staged = [temporary_path(self._manifest.folder) for _ in files]
        for path, data in zip(staged, files, strict=True):
            write_atomically(path, data)
        return staged

    def _install(self, entry: Entry, staged: list[Path]) -> None:
        """Archive the row's old files, write its line, and only then name its new files."""
        folder = self._manifest.folder
        names = results.file_names(entry)
        if old := self._manifest.result(entry["id"]):
            self._archive.add(old, replaced=names)
        self._manifest.add(entry)
        for path, name in zip(staged, names, strict=True):
            path.replace(folder / name)


def _new_seconds(entry: Entry, recording: Recording) -> float:
    reused = (part.kept.record for part in recording.parts if part.kept.record)
    is_new = any(not part.kept.record for part in recording.parts)
    return is_new * (entry["seconds"] - sum(own["end"] - own["start"] for own in reused))
