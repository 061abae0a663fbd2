"""Tells our files in a folder of chapters from the user's, and clears away the outdated ones."""

import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cosyvoice_vllm.batch.manifest import NAME
from cosyvoice_vllm.batch.outputs import FinishedFile, Outputs
from cosyvoice_vllm.narration.audio_files import read_tags

_SAME_RUN_SECONDS = 60  # within which a chapter's subtitles were written after its audio


class ChapterFolder:
    """The folder that `-o FOLDER/` names, for the book with this file name and title."""

    def __init__(self, folder: Path, outputs: Outputs, source: str, title: str) -> None:
        self._folder = folder.resolve()
        self._outputs = outputs
        self._source = source
        # A work folder from before files were recorded leaves only their tags to go by.
        is_older = (outputs.folder.parent / NAME).exists() and not outputs.folder.exists()
        self._recognised = list(self._recognise(title)) if is_older else []

    def unknown(self, paths: Iterable[Path]) -> list[Path]:
        """Return those of the files that exist, and that we did not write as they are now."""
        return [path for path in paths if os.path.lexists(path) and not self._is_ours(path)]

    def record_recognised(self) -> None:
        for output in self._recognised:
            self._outputs.add(output)

    def remove_stale(self, written: Collection[Path], stems: Collection[str]) -> list[Path]:
        """Delete our files that a renumbered or renamed chapter has left behind, and list them.

        `stems` name all of the book's chapters. If only some were written, only their old files go.
        """
        is_whole_book = {path.stem for path in written}.issuperset(stems)
        titles = {_without_number(path) for path in written}
        endings = {path.suffix for path in written}
        stale = []
        for output in self._outputs:
            path = output.path
            if output.chapter is None or path.parent != self._folder or path.stem in stems:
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


def _without_number(path: Path) -> str:
    return path.name.lstrip("0123456789")
