"""Joins a book's passages into finished files, with exact pauses."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from cosyvoice_vllm.batch.joining import content_id_of_rows
from cosyvoice_vllm.batch.outputs import Place
from cosyvoice_vllm.batch.runner import progress_bar
from cosyvoice_vllm.batch.subtitle_files import open_subtitles, shown
from cosyvoice_vllm.batch.wrapping import ends_sentence
from cosyvoice_vllm.narration.audio_files import Labels, open_audio
from cosyvoice_vllm.narration.books.parts import Book
from cosyvoice_vllm.narration.captions import Captions, words_by_segment
from cosyvoice_vllm.narration.mixer import Mixer
from cosyvoice_vllm.narration.passages import Passage
from cosyvoice_vllm.narration.script import Pauses, Script
from cosyvoice_vllm.narration.sounds import Recordings

_LEAD_SECONDS = 0.25  # from a file's start, or a chapter mark, to the first sound
_LEAST_BREAK_SECONDS = 0.01  # a shorter one only parts two sentences
_MAX_NAME_LENGTH = 60
_NOT_IN_FILE_NAMES = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f]')


def labels_of(book: Book, bit_rate: int | None, chapter: Script | None = None) -> Labels:
    tags = {"title": book.title, "album": book.title, "genre": "Audiobook"}
    tags |= {"artist": book.author, "album_artist": book.author, "media_type": "2"}
    if chapter:
        tags |= {"title": chapter.title, "track": str(chapter.number)}
    return Labels({name: shown(text) for name, text in tags.items()}, book.cover, bit_rate)


def file_name(number: int, title: str, num_chapters: int) -> str:
    """Return a chapter's file name without an ending. The names sort in the book's order."""
    title = " ".join(_NOT_IN_FILE_NAMES.sub(" ", shown(title)).split())[:_MAX_NAME_LENGTH]
    try:
        os.fsencode(title)
    except UnicodeError:  # this locale cannot name such a file
        title = ""
    return f"{number:0{max(2, len(str(num_chapters)))}} {title}".rstrip(". ")


def write_book(
    scripts: Sequence[Script],
    recordings: Recordings,
    labels: Labels,
    path: Path,
    subtitles: Path | None,
) -> tuple[float, list[Place]]:
    """Write these chapters as one file. Return its seconds, and where each segment lies in it."""
    rate = recordings.rate
    entries = (recordings.entry(passage) for script in scripts for passage in script)
    labels = replace(labels, content_id=content_id_of_rows(entries))
    with ExitStack() as stack:
        captions = Captions(stack.enter_context(open_subtitles(subtitles))) if subtitles else None
        audio = stack.enter_context(open_audio(path, rate, labels))
        total = sum(1 for script in scripts for _ in script)
        bar = stack.enter_context(progress_bar("Writing", total, "paragraph"))
        reel = _Reel(Mixer(audio.write, rate), recordings, captions, scripts[0].pauses)
        marks = [(shown(script.title), reel.add_chapter(script, bar.update)) for script in scripts]
        length = reel.finish()
        audio.mark_chapters(marks)
    return length / rate, reel.places


class _Reel:
    """Puts each sound after the one before it. Positions count samples."""

    def __init__(
        self, mixer: Mixer, recordings: Recordings, captions: Captions | None, pauses: Pauses
    ) -> None:
        self._mixer = mixer
        self._recordings = recordings
        self._rate = recordings.rate
        self._captions = captions
        self._pauses = pauses
        self.places: list[Place] = []
        self._end = 0  # of the last sound
        self._pause = 0.0  # that is due after it
        self._asked = 0.0  # by the text's own <break> tags, which replace that pause

    def add_chapter(self, script: Script, advance: Callable[[], object]) -> int:
        """Returns the position of its mark."""
        lead = min(_LEAD_SECONDS, self._pauses.chapter)
        mark = self._end and self._end + round((self._pauses.chapter - lead) * self._rate)
        self._asked = 0.0
        for passage in script:
            self._add(passage)
            advance()
        return mark

    def finish(self) -> int:
        """A file ends with a chapter's pause, less the lead of the file that is played next."""
        rest = max(0, self._pauses.chapter - _LEAD_SECONDS)
        length = self._mixer.finish(self._end + round(rest * self._rate))
        if self._captions:
            self._captions.close_before(length / self._rate)
        return length

    def _add(self, passage: Passage) -> None:
        entry = self._recordings.entry(passage)
        self._pause = max(self._pause, passage.pause)
        words = words_by_segment(entry) if self._captions else None
        time = 0.0
        for index, sound in enumerate(self._recordings.sounds(entry)):
            segment = entry["segments"][index]
            if index:
                is_new = segment["start"] > time or ends_sentence(_written(entry, index - 1))
                self._pause = self._pauses.sentence if is_new else self._pauses.clause
            self._asked += segment["start"] - time
            time = segment["end"]
            if not sound.length:
                continue
            start = self._end + round(self._take_pause() * self._rate)
            self._mixer.add(sound, start)
            self._end = start + sound.length
            self.places.append(Place.of(entry, index, start / self._rate, self._end / self._rate))
            if self._captions and words:
                shift = (start - sound.start - sound.offset) / self._rate
                self._captions.add(words[index], shift, start / self._rate, self._end / self._rate)
        self._asked += entry["seconds"] - time

    def _take_pause(self) -> float:
        usual = self._pause if self._end else _LEAD_SECONDS
        seconds = self._asked if self._asked >= _LEAST_BREAK_SECONDS else usual
        self._pause = self._asked = 0.0
        return seconds


def _written(entry: dict, index: int) -> str:
    segment = entry["segments"][index]
    return entry["text"][segment["text_start"] : segment["text_end"]]
