"""Joins a book's passages into finished files, with exact pauses."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from cosyvoice_vllm.batch.outputs import Outputs, Place
from cosyvoice_vllm.batch.runner import progress_bar
from cosyvoice_vllm.batch.subtitle_files import open_subtitles, shown
from cosyvoice_vllm.batch.wrapping import ends_sentence
from cosyvoice_vllm.narration.audio_files import AudioTarget
from cosyvoice_vllm.narration.books.parts import Book
from cosyvoice_vllm.narration.captions import Captions, words_by_segment
from cosyvoice_vllm.narration.passages import Passage
from cosyvoice_vllm.narration.script import Pauses, Script
from cosyvoice_vllm.narration.sounds import Mixer, Recordings

_LEAD_SECONDS = 0.25  # from a file's start, or a chapter mark, to the first sound
_LEAST_BREAK_SECONDS = 0.01  # a shorter one only parts two sentences


@dataclass(frozen=True)
class BookFile:
    """One file of an audiobook, with the subtitles that go with it."""

    book: Book
    scripts: list[Script]
    path: Path
    subtitles: Path | None
    bit_rate: int | None
    chapter: int | None = None  # its number, if each chapter has a file

    @property
    def target(self) -> AudioTarget:
        """The audio file, with the tags and the cover that players show."""
        tags = {"title": self.book.title, "album": self.book.title, "genre": "Audiobook"}
        tags |= {"artist": self.book.author, "album_artist": self.book.author, "media_type": "2"}
        if self.chapter:
            tags |= {"title": self.scripts[0].title, "track": str(self.chapter)}
        tags = {name: shown(text) for name, text in tags.items()}
        return AudioTarget(self.path, self.bit_rate, tags, self.book.cover)

    def write(self, recordings: Recordings) -> float:
        """Write the audio and its subtitles, and return its seconds."""
        with ExitStack() as stack:
            captions = None
            if self.subtitles:
                outputs = Outputs(recordings.manifest.folder)
                stack.enter_context(
                    outputs.writing(self.subtitles, recordings.source, self.chapter)
                )
                captions = Captions(stack.enter_context(open_subtitles(self.subtitles)))
            writing = recordings.writing(self.target, chain(*self.scripts), self.chapter)
            audio, places = stack.enter_context(writing)
            total = sum(1 for _ in chain(*self.scripts))
            bar = stack.enter_context(progress_bar("Writing", total, "paragraph"))
            mixer = Mixer(audio.write, recordings.rate)
            reel = _Reel(mixer, recordings, captions, self.scripts[0].pauses)
            marks = []
            for script in self.scripts:
                marks.append((shown(script.title), reel.begin_chapter()))
                for passage in script:
                    places += reel.add(passage)
                    bar.update()
            seconds = reel.finish()
            audio.mark_chapters(marks)
        return seconds


@dataclass
class _Reel:
    """Puts each sound after the one before it. Positions count samples."""

    mixer: Mixer
    recordings: Recordings
    captions: Captions | None
    pauses: Pauses
    end: int = 0  # of the last sound
    pause: float = 0.0  # that is due after it
    asked: float = 0.0  # by the text's own <break> tags, which replace that pause

    def begin_chapter(self) -> int:
        """Forget the breaks that ended the last chapter, and return where this one's mark lies."""
        self.asked = 0.0
        return self._chapter_end if self.end else 0

    def finish(self) -> float:
        """End the file where the next chapter would begin, and return its seconds."""
        seconds = self.mixer.finish(self._chapter_end) / self.recordings.rate
        if self.captions:
            self.captions.close_before(seconds)
        return seconds

    @property
    def _chapter_end(self) -> int:
        """The position after a chapter's pause, less the lead that belongs to the next one."""
        return self.end + round(max(0, self.pauses.chapter - _LEAD_SECONDS) * self.recordings.rate)

    def add(self, passage: Passage) -> Iterator[Place]:
        """Add a passage's sounds and captions, and yield where each segment lies."""
        rate = self.recordings.rate
        entry = self.recordings.entry(passage)
        self.pause = max(self.pause, passage.pause)
        words = words_by_segment(entry) if self.captions else []
        time = 0.0
        written = ""  # the text of the segment before
        for index, sound in enumerate(self.recordings.sounds(entry)):
            segment = entry["segments"][index]
            if index:
                is_new = segment["start"] > time or ends_sentence(written)
                self.pause = self.pauses.sentence if is_new else self.pauses.clause
            self.asked += segment["start"] - time
            time = segment["end"]
            written = entry["text"][segment["text_start"] : segment["text_end"]]
            if not sound.length:
                continue
            start = self.end + round(self._take_pause() * rate)
            self.mixer.add(sound, start)
            self.end = start + sound.length
            if self.captions:
                shift = (start - sound.start - sound.offset) / rate
                self.captions.add(words[index], shift, start / rate, self.end / rate)
            yield Place.of(entry, index, start / rate, self.end / rate)
        self.asked += entry["seconds"] - time

    def _take_pause(self) -> float:
        usual = self.pause if self.end else _LEAD_SECONDS
        seconds = self.asked if self.asked >= _LEAST_BREAK_SECONDS else usual
        self.pause = self.asked = 0.0
        return seconds
