"""Names the files in a folder of chapters, tells ours from the user's, and clears old ones away."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cosyvoice_vllm.batch.manifest import NAME
from cosyvoice_vllm.batch.outputs import FinishedFile, Outputs
from cosyvoice_vllm.batch.subtitle_files import shown
from cosyvoice_vllm.narration.audio_files import read_tags
from cosyvoice_vllm.narration.books.parts import Book

_SAME_RUN_SECONDS = 60  # within which a chapter's subtitles were written after its audio
_MAX_NAME_LENGTH = 60
_NOT_IN_FILE_NAMES = re.compile(r'[/\\:*?"<>|\x00-\x1f\x7f]')


class ChapterFolder:
    """The folder that `-o FOLDER/` names, with a file for each of the book's chapters."""

    def __init__(self, folder: Path, outputs: Outputs, book: Book) -> None:
        self._folder = folder.resolve()
        self._outputs = outputs
        self._source = book.path.name
        digits = max(2, len(str(len(book.chapters))))
        self.stems = [  # the chapters' file names without an ending, which sort in the book's order
            f"{number:0{digits}} {_as_file_name(chapter.title)}".rstrip(". ")
            for number, chapter in enumerate(book.chapters, 1)
        ]
        # A work folder from before files were recorded leaves only their tags to go by.
        is_older = (outputs.folder.parent / NAME).exists() and not outputs.folder.exists()
        self._recognised = list(self._recognise(book.title)) if is_older else []

    def unknown(self, paths: Iterable[Path]) -> list[Path]:
        """Return those of the files that exist, and that we did not write as they are now."""
        return [path for path in paths if os.path.lexists(path) and not self._is_ours(path)]

    def record_recognised(self) -> None:
        """Add the files that were recognised by their tags to the work folder's records."""
        for output in self._recognised:
            self._outputs.add(output)

    def remove_stale(self, written: Collection[Path]) -> list[Path]:
        """Delete our files that a renumbered or renamed chapter has left behind, and list them.

        If only some chapters were written, only their old files go.
        """
        is_whole_book = {path.stem for path in written}.issuperset(self.stems)
        titles = {_without_number(path) for path in written}
        endings = {path.suffix for path in written}
        stale = []
        for output in self._outputs:
            path = output.path
            if output.chapter is None or path.parent != self._folder or path.stem in self.stems:
                continue
            if output.source != self._source or not output.is_untouched:
                continue
            if _without_number(path) in titles or (is_whole_book and path.suffix in endings):
                self._outputs.delete(output)
                stale.append(path)
        return stale

    def _is_ours(self, path: Path) -> bool:
        if output := self._outputs.get(path):
            return output.is_untouched
        return any(output.path.name == path.name for output in self._recognised)

    def _recognise(self, title: str) -> Iterator[FinishedFile]:
        """Yield the chapters that have our tags, and their subtitles unless those came later."""
        for audio in self._folder.glob("[0-9][0-9]*"):
            number = int(audio.name.removesuffix(_without_number(audio)))
            ours = {"genre": "Audiobook", "album": title, "track": str(number)}
            if ours.items() <= read_tags(audio).items():
                latest = audio.stat().st_mtime + _SAME_RUN_SECONDS
                for path in (audio, audio.with_suffix(".srt"), audio.with_suffix(".vtt")):
                    if path.is_file() and path.stat().st_mtime <= latest:
                        yield FinishedFile(path, self._source, number, path.stat().st_size)


def _as_file_name(title: str) -> str:
    name = " ".join(_NOT_IN_FILE_NAMES.sub(" ", shown(title)).split())[:_MAX_NAME_LENGTH]
    try:
        os.fsencode(name)
    except UnicodeError:  # this locale cannot name such a file
        return ""
    return name


def _without_number(path: Path) -> str:
    return path.name.lstrip("0123456789")
