"""Remembers the finished files that were made from a folder, and where each segment lies in them.

docs/batch.md describes the format.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from cosyvoice_vllm.batch.manifest import OUTPUTS, Entry
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.files import remove_unfinished, write_atomically

FORMAT = 1


class Place(NamedTuple):
    """One segment in a finished file."""

    start: float  # in seconds
    end: float
    row_id: str
    text_start: int  # in the row's text
    text_end: int
    text: str  # as the user wrote it

    @classmethod
    def of(cls, entry: Entry, index: int, start: float, end: float) -> Self:
        """Return the place of the entry's segment `index`, heard from `start` to `end`."""
        first = entry["segments"][index]["text_start"]
        last = entry["segments"][index]["text_end"]
        text = entry["text"][first:last]
        return cls(round(start, 6), round(end, 6), entry["id"], first, last, text)


@dataclass(frozen=True)
class FinishedFile:
    """A finished recording, or the subtitles beside a chapter."""

    path: Path
    source: str  # the input's file name
    chapter: int | None = None  # its number, if each chapter has a file
    num_bytes: int | None = None  # None while it is being written
    places: list[Place] = field(default_factory=list)

    @property
    def is_untouched(self) -> bool:
        """Whether the file is there, at the size at which it was written."""
        return self.path.is_file() and self.num_bytes in (None, self.path.stat().st_size)


class Outputs:
    """The records in `.outputs` of a batch or work folder, one for each finished file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve() / OUTPUTS

    def __iter__(self) -> Iterator[FinishedFile]:
        return map(self._read, sorted(self.folder.glob("*.json")))

    def get(self, path: Path) -> FinishedFile | None:
        record = self._record_of(path)
        return self._read(record) if record.exists() else None

    def add(self, output: FinishedFile) -> None:
        self.folder.mkdir(exist_ok=True)
        record = {"format": FORMAT, **vars(output), "path": self._relative(output.path)}
        write_atomically(self._record_of(output.path), json.dumps(record).encode())

    def delete(self, output: FinishedFile) -> None:
        """Delete the file and its record."""
        output.path.unlink(missing_ok=True)
        self._record_of(output.path).unlink(missing_ok=True)

    @contextmanager
    def writing(self, output: FinishedFile) -> Iterator[list[Place]]:
        """Record the file that the block writes, with the places that it adds to the list.

        A record comes first too, so that the file is known as ours wherever the run is killed.
        """
        remove_unfinished(output.path.parent)
        self.add(replace(self.get(output.path) or output, num_bytes=None))
        yield output.places
        self.add(replace(output, num_bytes=output.path.stat().st_size))

    def _relative(self, path: Path) -> str:
        """Relative, so that the folder and its outputs can be moved together."""
        whole = path.parent.resolve() / path.name
        is_same_drive = whole.drive == self.folder.drive
        return os.path.relpath(whole, self.folder.parent) if is_same_drive else str(whole)

    def _record_of(self, path: Path) -> Path:
        digest = hashlib.sha256(os.fsencode(self._relative(path)))
        return self.folder / f"{digest.hexdigest()[:16]}.json"

    def _read(self, file: Path) -> FinishedFile:
        try:
            record = json.loads(file.read_bytes())
            if record["format"] > FORMAT:
                raise ConfigurationError(f"{file} needs a newer cosyvoice-vllm.")
            return FinishedFile(
                path=Path(os.path.normpath(self.folder.parent / record["path"])),
                source=record["source"],
                chapter=record["chapter"],
                num_bytes=record["num_bytes"],
                places=[Place(*place) for place in record["places"]],
            )
        except (ValueError, KeyError, TypeError) as error:
            raise ConfigurationError(f"{file} is damaged. Delete it, and run again.") from error
