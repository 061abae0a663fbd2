"""Keeps a row's speech when other speech replaces it, until the user asks for --prune."""

import filecmp
import hashlib
import json
import logging
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.manifest import TAKES, Entry, Manifest
from cosyvoice_vllm.batch.rows import Rows

_log = logging.getLogger(__name__)
_Test = Callable[[Entry, Path], bool]  # of an entry's files in a folder


class Archive:
    """The folder `.takes`, whose manifest has the main one's format.

    An entry's `id` names its files there, and its `row` is the id that it had before.
    """

    def __init__(self, main: Manifest) -> None:
        self._main = main
        self._manifest = Manifest(main.folder / TAKES)

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entry in self._manifest if entry["status"] == "done")

    def add(self, entry: Entry, replaced: Collection[str]) -> None:
        """Take in a row's files. Those named in `replaced` move, and the others are copied."""
        folder = self._main.folder
        kept = results.renamed(entry, name_of(entry)) | {"row": entry["id"]}
        names = zip(results.file_names(entry), results.file_names(kept), strict=True)
        present = [(old, new) for old, new in names if (folder / old).exists()]
        if present:
            self._manifest.add(kept)
        for old, new in present:
            carry = Path.replace if old in replaced else shutil.copyfile
            carry(folder / old, self._manifest.folder / new)

    def locate(self, entry: Entry) -> tuple[Entry, Path]:
        """Return the entry that names these files now, and their folder. A run moves files."""
        kept = self._manifest.result(name_of(entry))
        if kept and results.is_whole(kept, self._manifest.folder):
            return kept, self._manifest.folder
        return entry, self._main.folder

    def lacking(self, paths: Iterable[Path]) -> list[Path]:
        """Return those of the main folder's files of which the archive holds no copy."""
        lacking = {path.name: path for path in paths}
        for entry in self if lacking else ():
            original = results.file_names(results.renamed(entry, row_of(entry)))
            for old, new in zip(original, results.file_names(entry), strict=True):
                copy = self._manifest.folder / new
                if old in lacking and copy.exists() and filecmp.cmp(lacking[old], copy, False):
                    del lacking[old]
        return list(lacking.values())

    def drop_copies(self, names: Iterable[str]) -> None:
        """Delete the takes of these names, which have been copied whole to a row."""
        _delete_rows(self._manifest, names, (), results.is_whole)

    def prune(self, rows: Rows, in_use: Collection[Path]) -> int:
        """Delete every take that no row has, except for the resolved paths `in_use`. Count them."""
        archived = [entry["id"] for entry in self]
        unused = [entry["id"] for entry in self._main if rows.find(entry["id"]) is None]
        count = _delete_rows(self._manifest, archived, in_use, results.is_untouched)
        return count + _delete_rows(self._main, unused, in_use, results.is_untouched)


def name_of(entry: Entry) -> str:
    """Return the name that a take has in the archive, or will have."""
    if "row" in entry:
        return entry["id"]
    digest = hashlib.sha256(json.dumps(entry, sort_keys=True).encode())
    return f"{entry['id']}.{digest.hexdigest()[:12]}"


def row_of(entry: Entry) -> str:
    """Return the id of the row for which a take was made."""
    return entry.get("row") or entry["id"]


def _delete_rows(
    manifest: Manifest, ids: Iterable[str], in_use: Collection[Path], is_ours: _Test
) -> int:
    """Delete the rows' files and lines, and count them. A file that was edited is the user's."""
    count = 0
    for row_id in filter(manifest.get, ids):
        entry = manifest.result(row_id)
        paths = [manifest.folder / name for name in results.file_names(entry)] if entry else []
        if any(path.resolve() in in_use for path in paths):
            continue
        if entry and any(map(Path.exists, paths)) and not is_ours(entry, manifest.folder):
            _log.warning("%s has changed since it was made, so it is not deleted.", paths[0])
            continue
        for path in paths:
            path.unlink(missing_ok=True)
        manifest.forget(row_id)
        count += 1
    if count:
        manifest.finish(())
    return count
