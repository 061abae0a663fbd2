"""Finds speech in the folder that no row uses any longer, for rows that ask for the same again.

Only such speech is offered, and each piece once, so equal rows keep readings of their own.
"""

import json
from collections.abc import Iterable
from dataclasses import replace

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.archive import Archive, name_of, row_of
from cosyvoice_vllm.batch.manifest import Entry
from cosyvoice_vllm.batch.rows import ScratchDatabase
from cosyvoice_vllm.batch.sentences import Piece, split_sentences, stretches_of
from cosyvoice_vllm.batch.takes import Studio

_MAX_CANDIDATES = 64  # takes of one text that are compared with a row
_MAX_SENTENCES = 30  # short ones that the engine may have put into one segment
_WHOLE = -1  # stands for all of a take's stretches
_SCHEMA = """CREATE TABLE takes (name TEXT UNIQUE, row, made_at, entry);
    CREATE TABLE texts (text, name, stretch, UNIQUE(name, stretch));
    CREATE INDEX by_text ON texts (text)"""


class UnusedSpeech:
    """An index of takes by their whole text, and by each stretch of it."""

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
