"""Makes one row's files: from unused speech where there is some, and otherwise with the engine."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.archive import Archive, name_of
from cosyvoice_vllm.batch.jobs import short_seed
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.reuse import UnusedSpeech, sentence_readings
from cosyvoice_vllm.batch.sentences import Piece
from cosyvoice_vllm.batch.takes import Recording, Span, Studio
from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.files import temporary_path, write_atomically


class RowMaker:
    """Serves the rows of one run. `unused` are the manifest's entries that no row has kept.

    Files are read and renamed only on the event loop, so no row sees another's half moved.
    """

    def __init__(self, manifest: Manifest, unused: Iterable[Entry]) -> None:
        self._manifest = manifest
        self._archive = Archive(manifest)
        self._unused = UnusedSpeech(chain(self._archive, unused), self._archive)
        self._restored: list[str] = []  # takes that a row holds whole again

    async def make(self, studio: Studio, retakes: Sequence[Span]) -> tuple[Entry, float]:
        """Write the row's files and its line. Return that, and the seconds newly spoken."""
        job = studio.job
        own = self._manifest.result(job.row.id)
        if own and not results.is_same_reading(own, job, await studio.reading(job.row.text)):
            own = None
        # Deleting a row's file asks for new speech.
        may_reuse = own is None or results.is_whole(*self._archive.locate(own))
        source = await self._unused.claim_row(studio) if may_reuse else None
        if source and not retakes:
            source = await self._restore(studio, source)
            if not (studio.judge and studio.judge.has_work(source)):
                return source, 0
        if source is None:
            # Where only the word times are new, the same seed gives the same reading.
            changes = {"seed": own["seed"]} if own and results.lacks_words(own, job) else {}
            whole = [Piece(0, len(job.row.text))]
            pieces = await self._unused.claim_sentences(studio) if may_reuse else whole
            recording = await _assemble(studio, pieces, changes)
        elif job.is_divisible:
            recording = results.load(*self._archive.locate(source))
        else:
            recording = await studio.speak(job.row.text, seed=short_seed(source["seed"]))
        recording = await studio.mend(recording, retakes if job.is_divisible else ())
        entry, files = await asyncio.to_thread(results.encode, job, recording)
        segments = zip(recording.takes, entry["segments"], strict=True)
        seconds = sum(times["end"] - times["start"] for take, times in segments if take.is_new)
        return await self._install(studio, entry, files), seconds

    def close(self) -> None:
        """Drop the archive's copies of the takes that have gone back to a row."""
        self._archive.drop_copies(self._restored)

    async def _restore(self, studio: Studio, source: Entry) -> Entry:
        """Give the row a copy of an earlier take, and let the judge hear it there."""
        files = results.read_files(*self._archive.locate(source))
        entry = await self._install(studio, results.renamed(source, studio.job.row.id), files)
        self._restored.append(name_of(source))
        if studio.judge and studio.judge.has_work(entry):
            entry = await studio.judge.hear_row(entry, self._manifest.folder)
            self._manifest.add(entry)
        return entry

    async def _install(self, studio: Studio, entry: Entry, files: list[bytes]) -> Entry:
        """Archive the row's old files, write its line, and only then name its new files."""
        folder = self._manifest.folder
        entry["fingerprint"] = studio.job.fingerprint
        entry["reading"] = await studio.reading(entry["text"])
        entry["made_at"] = round(time.time(), 3)
        entry |= await sentence_readings(entry, studio)
        staged = await asyncio.to_thread(_stage, files, folder)
        if old := self._manifest.result(entry["id"]):
            self._archive.add(old, replaced=studio.job.file_names)
        self._manifest.add(entry)
        for path, name in zip(staged, results.file_names(entry), strict=True):
            path.replace(folder / name)
        return entry


async def _assemble(studio: Studio, pieces: list[Piece], changes: dict[str, int]) -> Recording:
    """Speak the pieces that have no speech yet, and join all. A silent row gets no takes."""
    job = studio.job
    for piece in pieces:
        if piece.recording is None and (text := job.row.text[piece.start : piece.end]):
            with suppress(NothingToSpeakError):
                piece.recording = (await studio.speak(text, **changes)).shifted(piece.start)
        changes["trim_silence"] = False  # that is for the row's beginning only
    recordings = [piece.recording for piece in pieces if piece.recording]
    first = recordings[0] if recordings else Recording([], 0, sample_rate=0, seed=0, warnings=())
    takes = []
    silence = 0
    for piece in pieces:
        silence += round(piece.pause * first.sample_rate) if job.audio_name else 0
        if piece.recording:
            for take in piece.recording.takes:
                takes.append(replace(take, silence=silence + take.silence))
                silence = 0
            silence += piece.recording.silence
    if not (takes or job.recipe.allows_silence):
        raise NothingToSpeakError
    warnings = tuple(dict.fromkeys(chain.from_iterable(own.warnings for own in recordings)))
    return replace(first, takes=takes, silence=silence, warnings=warnings)


def _stage(files: list[bytes], folder: Path) -> list[Path]:
    """Write the files under temporary names."""
    staged = [temporary_path(folder) for _ in files]
    for path, data in zip(staged, files, strict=True):
        write_atomically(path, data)
    return staged
