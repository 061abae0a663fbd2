"""manifest.jsonl: what became of each row. docs/batch.md describes the format.

During a run it is a journal in which an id's last line counts. A row's files get their names only
after its line is written, so a killed run leaves no file that the manifest does not know.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cosyvoice_vllm.batch.rows import ScratchDatabase
from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.files import open_atomically, remove_unfinished

FORMAT = 1
NAME = "manifest.jsonl"
TAKES = ".takes"  # the folders beside it
OUTPUTS = ".outputs"

Entry = dict[str, Any]

# What a later run reads of a finished row. A dictionary stands for a list of such records.
_SPAN = {"start": int | float, "end": int | float, "text_start": int, "text_end": int}
_SEGMENT = _SPAN | {
    **{"text": str, "num_speech_tokens": int, "reason": str, "seed": int, "fault": str | None},
    "rejected": {"seed": int, "fault": str | None},
}
_WORD = _SPAN | {"text": str, "sample_start": int, "sample_end": int, "is_estimate": bool}
_FIELDS = {
    **{"id": str, "status": str, "text": str, "fingerprint": str, "num_bytes": int},
    **{"seed": int | None, "suspect": bool, "seconds": int | float, "sample_rate": int | None},
    "segments": _SEGMENT,
}


class Manifest:
    """A folder's entries by id. Reading changes nothing; to write, use `open_manifest`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / NAME
        self._index = ScratchDatabase("CREATE TABLE entries (id TEXT UNIQUE, line, position)")
        self._is_mended = False
        if self._path.exists():
            self._load()

    def __iter__(self) -> Iterator[Entry]:
        query = "SELECT line FROM entries ORDER BY rowid"
        return (json.loads(line) for (line,) in self._index.execute(query))

    def get(self, row_id: str) -> Entry | None:
        found = self._index.execute("SELECT line FROM entries WHERE id = ?", [row_id]).fetchone()
        return found and json.loads(found[0])

    def result(self, row_id: str) -> Entry | None:
        """Return the entry that describes the row's files, even if a later attempt has failed."""
        entry = self.get(row_id)
        return entry and (entry if entry["status"] == "done" else entry.get("previous"))

    def add(self, entry: Entry) -> None:
        line = json.dumps({"format": FORMAT, **entry}, ensure_ascii=False)
        data = line.encode(errors="replace") + b"\n"
        if not self._is_mended:
            self.folder.mkdir(exist_ok=True)
            self._rewrite()  # drops half a line, to which the next would be glued
            self._is_mended = True
        with self._path.open("ab") as journal:
            journal.write(data)
        self._remember(entry["id"], data)

    def forget(self, row_id: str) -> None:
        """Drop the id's line at the next `finish`."""
        self._index.execute("DELETE FROM entries WHERE id = ?", [row_id])

    def finish(self, ids: Iterable[str]) -> None:
        """Leave one line for each id: these in order, then any from earlier lists."""
        self._index.executemany("UPDATE entries SET position = ? WHERE id = ?", enumerate(ids))
        self._rewrite()

    def _remember(self, row_id: str, line: bytes) -> None:
        self._index.execute("REPLACE INTO entries (id, line) VALUES (?, ?)", (row_id, line))

    def _load(self) -> None:
        with self._path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip() and (row_id := self._id_of(line, number)) is not None:
                    self._remember(row_id, line.strip() + b"\n")

    def _id_of(self, line: bytes, number: int) -> str | None:
        """Check a line and return its id, or None for a last line that a crash cut short."""
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            if not line.endswith(b"\n"):
                return None
            entry = None
        match entry:
            case {"format": int(version)} if version > FORMAT:
                problem = f"has format {version}, which needs a newer cosyvoice-vllm"
            case {"format": int(), "id": str(row_id), "status": "done" | "failed"}:
                if (name := _damaged_field(entry)) is None:
                    return row_id
                problem = f"lacks a sound `{name}`. Delete the line, and its row is made again"
            case _:
                problem = "was not written by cosyvoice-batch. Delete it, or use another --out-dir"
        raise ConfigurationError(f"{self._path}, line {number}: This line {problem}.")

    def _rewrite(self) -> None:
        query = "SELECT line FROM entries ORDER BY position IS NULL, position, rowid"
        with open_atomically(self._path) as file:
            file.writelines(line for (line,) in self._index.execute(query))


def _damaged_field(entry: Entry) -> str | None:
    if entry["id"].encode(errors="replace").decode() != entry["id"]:
        return "id"
    result = entry if entry["status"] == "done" else entry.get("previous")
    if result is None:
        return None
    if not isinstance(result, dict):
        return "previous"
    if result.get("id") != entry["id"] or re.search(r"[/\\\0]", entry["id"]):
        return "id"  # it names files that may be moved or deleted
    fields = _FIELDS | ({"words": _WORD} if "words" in result else {})
    return next((name for name, kind in fields.items() if not _has(result, name, kind)), None)


def _has(record: object, name: str, kind: Any) -> bool:
    if not isinstance(record, dict) or name not in record:
        return False
    if not isinstance(kind, dict):
        return isinstance(record[name], kind)
    items = record[name]
    return isinstance(items, list) and all(
        _has(item, *field) for item in items for field in kind.items()
    )


@contextmanager
def open_manifest(folder: Path) -> Iterator[Manifest]:
    """Create the folder, and keep other runs out of it while the manifest is open."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as resources:
        try:
            resources.enter_context(FileLock(folder / ".lock", timeout=0))
        except Timeout:
            raise ConfigurationError(f"Another run is writing to {folder}.") from None
        for own in (folder, folder / TAKES, folder / OUTPUTS):
            remove_unfinished(own)
        resources.callback(remove_unfinished, folder)
        yield Manifest(folder)
