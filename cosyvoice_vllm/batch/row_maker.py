"""Makes one row's files: from unused speech where there is some, and otherwise with the engine."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.archive import Archive, name_of
from cosyvoice_vllm.batch.jobs import Recipe, short_seed
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.reuse import UnusedSpeech, sentence_readings
from cosyvoice_vllm.batch.takes import Recording, Span, Studio, concatenate
from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.files import temporary_path, write_atomically


class RowMaker:
    """Serves the rows of one run. `unused` are the manifest's entries that no row has kept.

    Files are read and renamed only on the event loop, so no row sees another's half moved.
    """

    def __init__(self, recipe: Recipe, manifest: Manifest, unused: Iterable[Entry]) -> None:
        self._recipe = recipe
        self._manifest = manifest
        self._archive = Archive(manifest)
        self._unused = UnusedSpeech(chain(self._archive, unused), self._archive, recipe)
        self._restored: list[str] = []  # takes that a row holds whole again

    async def make(self, studio: Studio, retakes: Sequence[Span]) -> tuple[Entry, float]:
        """Write the row's files and its line. Return that, and the seconds newly spoken."""
        job = studio.job
        try:
            found = await self._find_or_speak(studio, retakes)
        except NothingToSpeakError:
            if not self._recipe.allows_silence:
                raise
            found = Recording(takes=[], silence=0, sample_rate=0, seed=0, warnings=())
        if not isinstance(found, Recording):
            files = results.read_files(*self._archive.locate(found))
            entry = await self._install(studio, results.renamed(found, job.row.id), files)
            self._restored.append(name_of(found))
            return entry, 0
        recording = await studio.mend(found, retakes if job.is_divisible else ())
        encoding = self._recipe.encoding
        entry, files = await asyncio.to_thread(results.encode, job, recording, encoding)
        segments = zip(recording.takes, entry["segments"], strict=True)
        seconds = sum(own["end"] - own["start"] for take, own in segments if take.is_new)
        return await self._install(studio, entry, files), seconds

    def close(self) -> None:
        """Drop the archive's copies of the takes that have gone back to a row."""
        try:
            self._archive.delete(self._restored)
        finally:
            self._unused.close()
            self._archive.close()

    async def _find_or_speak(self, studio: Studio, retakes: Sequence[Span]) -> Entry | Recording:
        """Return an earlier take whose files serve as they are, or else a recording to mend."""
        job = studio.job
        changes = {}
        own = self._manifest.result(job.row.id)
        if own and results.is_same_reading(own, job, await studio.reading(job.row.text)):
            if not results.is_whole(*self._archive.locate(own)):
                return await studio.speak(job.row.text)  # deleting a file asks for new speech
            if results.lacks_words(own, job):
                changes["seed"] = own["seed"]  # the same reading, of which only the times are new
        source = await self._unused.claim_row(studio)
        if source is None:
            return await self._assemble(studio, changes)
        if not (retakes or (studio.judge and studio.judge.has_work(source))):
            return source
        if job.is_divisible:
            return results.load(*self._archive.locate(source))
        return await studio.speak(job.row.text, seed=short_seed(source["seed"]))

    async def _assemble(self, studio: Studio, changes: dict[str, int]) -> Recording:
        """Speak those pieces of the row's text that no unused take says."""
        sequence: list[Recording | float] = []
        for piece in await self._unused.claim_sentences(studio):
            sequence.append(piece.pause)
            if piece.recording:
                sequence.append(piece.recording)
            elif text := studio.job.row.text[piece.start : piece.end]:
                with suppress(NothingToSpeakError):
                    sequence.append((await studio.speak(text, **changes)).shifted(piece.start))
            changes["trim_silence"] = False  # that is for the row's beginning only
        return concatenate(sequence, has_audio=studio.job.audio_name is not None)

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


def _stage(files: list[bytes], folder: Path) -> list[Path]:
    """Write the files under temporary names."""
    staged = [temporary_path(folder) for _ in files]
    for path, data in zip(staged, files, strict=True):
        write_atomically(path, data)
    return staged
