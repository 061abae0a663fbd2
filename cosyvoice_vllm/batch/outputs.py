"""What a folder records about its runs: the finished files made from it, and the last command.

docs/batch.md and docs/proofreading.md describe the formats.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from cosyvoice_vllm.batch.manifest import OUTPUTS, Entry
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.files import remove_unfinished, write_atomically

_OUTPUT_FORMAT = 2  # 1 had no digest
_LAST_RUN_FORMAT = 1
PAGE_NAME = "proofreading.html"
_LAST_RUN = ".run.json"
# A key is a secret, and the others were meant for that one run.
_NOT_KEPT = {"--api-key": 1, "--retake": 1, "--prune": 0, "--overwrite": 0, "--proofread": 0}

_Record = TypeVar("_Record")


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
    digest: str | None = None  # of its content. None also in format 1

    @property
    def is_whole(self) -> bool:
        """Whether the file is there at the size at which it was written, so its times hold."""
        return self.path.is_file() and self.num_bytes in (None, self.path.stat().st_size)

    @property
    def is_untouched(self) -> bool:
        """Whether the file's content is as it was written, so that it may be replaced."""
        return self.is_whole and (self.digest is None or self.digest == _digest_of(self.path))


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
        path = _relative_path(output.path, self.folder.parent)
        _write_record(self._record_of(output.path), _OUTPUT_FORMAT, vars(output) | {"path": path})

    def delete(self, output: FinishedFile) -> None:
        """Delete the file and its record."""
        output.path.unlink(missing_ok=True)
        self._record_of(output.path).unlink(missing_ok=True)

    @contextmanager
    def writing(self, path: Path, source: str, chapter: int | None = None) -> Iterator[list[Place]]:
        """Record the file that the block writes, with the places that it adds to the list.

        A record comes first too, so that the file is known as ours wherever the run is killed.
        """
        remove_unfinished(path.parent)
        output = FinishedFile(path, source, chapter)
        earlier = self.get(path)
        self.add(replace(earlier or output, num_bytes=None, digest=None))
        try:
            yield output.places
        except BaseException:  # without its size, any later file of this name would pass for ours
            if earlier:
                self.add(earlier)
            else:
                self._record_of(path).unlink()
            raise
        self.add(replace(output, num_bytes=path.stat().st_size, digest=_digest_of(path)))

    def _record_of(self, path: Path) -> Path:
        digest = hashlib.sha256(os.fsencode(_relative_path(path, self.folder.parent)))
        return self.folder / f"{digest.hexdigest()[:16]}.json"

    def _read(self, file: Path) -> FinishedFile:
        def build(path: str, places: list[list[Any]], **others: Any) -> FinishedFile:
            whole = Path(os.path.normpath(self.folder.parent / path))
            return FinishedFile(whole, places=[Place(*place) for place in places], **others)

        return _read_record(file, _OUTPUT_FORMAT, build)


@dataclass(frozen=True)
class LastRun:
    """A folder's last command, from which the page of doubts makes one that retakes a segment."""

    command: list[str] = field(default_factory=list)  # empty if it is not known
    directory: str = "."  # in which it ran. Like `page`, this is relative to the folder
    page: str = PAGE_NAME
    outdated: list[str] = field(default_factory=list)  # rows that a book no longer has

    @classmethod
    def of(cls, folder: Path, command: Sequence[str], page: Path, outdated: list[str]) -> Self:
        kept = []
        words = iter(command)
        for word in words:
            flag, equals, _ = word.partition("=")
            if flag not in _NOT_KEPT:
                kept.append(word)
            elif _NOT_KEPT[flag] and not equals:
                next(words)
        return cls(kept, _relative_path(Path.cwd(), folder), _relative_path(page, folder), outdated)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / _LAST_RUN
        return _read_record(path, _LAST_RUN_FORMAT, cls) if path.exists() else cls()

    def write(self, folder: Path) -> None:
        _write_record(folder / _LAST_RUN, _LAST_RUN_FORMAT, vars(self))

    def retake_command(self, folder: Path, where: str) -> str:
        flags = ["--proofread", f"--retake={where}"]
        if not self.command:
            return f"Run the command that made this folder again, with {shlex.join(flags)}"
        directory = shlex.quote(str((folder.resolve() / self.directory).resolve()))
        return f"cd {directory} && {shlex.join([self.command[0], *flags, *self.command[1:]])}"


def _digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _write_record(file: Path, version: int, fields: dict[str, Any]) -> None:
    write_atomically(file, json.dumps({"format": version, **fields}).encode())


def _read_record(file: Path, newest: int, build: Callable[..., _Record]) -> _Record:
    """Return what `build` makes of the fields that `_write_record` has stored."""
    try:
        fields = dict(json.loads(file.read_bytes()))
        if fields.pop("format") > newest:
            raise ConfigurationError(f"{file} needs a newer cosyvoice-vllm.")
        return build(**fields)
    except (ValueError, KeyError, TypeError) as error:
        raise ConfigurationError(f"{file} is damaged. Delete it, and run again.") from error


def _relative_path(path: Path, folder: Path) -> str:
    """Return a path as it is stored: from the folder, so that both can be moved together."""
    path = path.parent.resolve() / path.name
    folder = folder.resolve()
    return os.path.relpath(path, folder) if path.drive == folder.drive else str(path)
