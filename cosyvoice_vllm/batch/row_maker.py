"""Makes one row's files: from unused speech where there is some, and otherwise with the engine."""

import asyncio
import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.archive import Archive, name_of, row_of
from cosyvoice_vllm.batch.jobs import short_seed
from cosyvoice_vllm.batch.manifest import Entry, Manifest
from cosyvoice_vllm.batch.rows import ScratchDatabase
from cosyvoice_vllm.batch.sentences import Piece, split_sentences, stretches_of
from cosyvoice_vllm.batch.takes import Recording, Span, Studio
from cosyvoice_vllm.core.errors import NothingToSpeakError
from cosyvoice_vllm.core.files import temporary_path, write_atomically

_MAX_CANDIDATES = 64  # takes of one text that are compared with a row
_MAX_SENTENCES = 30  # short ones that the engine may have put into one segment
_WHOLE = -1  # stands for all of a take's stretches
_SCHEMA = """CREATE TABLE takes (name TEXT UNIQUE, row, made_at, entry);
    CREATE TABLE texts (text, name, stretch, UNIQUE(name, stretch));
    CREATE INDEX by_text ON texts (text)"""


class RowMaker:
    """Makes the rows of one run. `unused` are the manifest's entries that no row has kept.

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


class UnusedSpeech:
    """An index of earlier takes by their whole text, and by each stretch of it.

    It offers only speech that no row uses, each piece once, so equal rows keep their own readings.
    """

    def __init__(self, entries: Iterable[Entry], archive: Archive) -> None:
        self._archive = archive
        self._index = ScratchDatabase(_SCHEMA)
        self._is_empty = True
        for entry in entries:
            if not results.is_silent(entry) and results.is_whole(*archive.locate(entry)):
                self._add(entry)

    async def claim_row(self, studio: Studio) -> Entry | None:
        """Return a take of the job's whole text that would be read the same now."""
        found = await self._claim(studio, studio.job.row.text, is_whole=True)
        return found[0] if found else None

    async def claim_sentences(self, studio: Studio) -> list[Piece]:
        """Cut the job's text into pieces that have a take, and pieces that must be spoken."""
        text = studio.job.row.text
        sentences = [] if self._is_empty or not studio.job.is_divisible else split_sentences(text)
        pieces: list[Piece] = []
        while sentences:
            piece = await self._claim_longest(studio, sentences[:_MAX_SENTENCES])
            sentences = [sentence for sentence in sentences if sentence.end > piece.end]
            if pieces and not (piece.recording or pieces[-1].recording):
                piece = replace(pieces.pop(), end=piece.end)
            pieces.append(piece)
        return pieces if any(piece.recording for piece in pieces) else [Piece(0, len(text))]

    def _add(self, entry: Entry) -> None:
        name = name_of(entry)
        text = entry["text"]
        values = (name, row_of(entry), entry.get("made_at", 0), json.dumps(entry))
        self._index.execute("REPLACE INTO takes VALUES (?, ?, ?, ?)", values)
        texts = [text, *(text[own.start : own.end] for own in stretches_of(entry))]
        lines = [(_key(own), name, index) for index, own in enumerate(texts, _WHOLE)]
        self._index.executemany("REPLACE INTO texts VALUES (?, ?, ?)", lines)
        self._is_empty = False

    async def _claim_longest(self, studio: Studio, sentences: list[Piece]) -> Piece:
        """Return the longest start of the sentences that has a take, or else the first alone."""
        first = sentences[0]
        for last in reversed(sentences):
            text = studio.job.row.text[first.start : last.end]
            if found := await self._claim(studio, text, is_whole=False):
                source, index = found
                stretch = stretches_of(source)[index]
                recording = results.load(*self._archive.locate(source), stretch.segments)
                recording = recording.shifted(first.start - stretch.start)
                return replace(first, end=last.end, recording=recording)
        return first

    async def _claim(
        self, studio: Studio, text: str, *, is_whole: bool
    ) -> tuple[Entry, int] | None:
        """Return a take that says the text, and the index of the stretch that does.

        The row's own takes come first, and then the latest, which holds the user's retakes.
        """
        query = """SELECT name, stretch, entry FROM texts JOIN takes USING (name)
            WHERE text = ? AND (stretch < 0) = ? ORDER BY row = ? DESC, made_at DESC LIMIT ?"""
        values = (_key(text), is_whole, studio.job.row.id, _MAX_CANDIDATES)
        for name, index, line in self._index.execute(query, values).fetchall():
            entry = json.loads(line)
            if await self._still_says(entry, text, studio) and self._take(name, index):
                return entry, index
        return None

    def _take(self, name: str, index: int) -> bool:
        """Withdraw a stretch and all that overlaps it. False if another row was quicker."""
        delete = "DELETE FROM texts WHERE name = ? AND "
        if not self._index.execute(delete + "stretch = ?", (name, index)).rowcount:
            return False
        self._index.execute(delete + "(stretch < 0 OR ? < 0)", (name, index))
        return True

    async def _still_says(self, entry: Entry, text: str, studio: Studio) -> bool:
        """Whether the take's `text` would be read the same with the job's voice and options."""
        job = studio.job
        if job.options.get("word_times") and "words" not in entry:
            return False
        # Under --seed, a row's seed follows from its id, which may be all that has changed.
        former = job.recipe.job(replace(job.row, id=row_of(entry), text=entry["text"]))
        if text != entry["text"] and "sentences" in entry:
            return former.reading(await studio.fingerprint(text)) in entry["sentences"]
        reading = former.reading(await studio.fingerprint(entry["text"]))
        return results.is_same_reading(entry, former, reading)


async def sentence_readings(entry: Entry, studio: Studio) -> Entry:
    """Return the field by which a later run tells which sentences of a row are still valid."""
    stretches = stretches_of(entry) if studio.job.is_divisible else []
    if len(stretches) < 2:
        return {}
    texts = [entry["text"][stretch.start : stretch.end] for stretch in stretches]
    return {"sentences": [await studio.reading(text) for text in texts]}


def _key(text: str) -> bytes:
    return text.encode(errors="replace")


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
