"""Refuses a run, before any work, that would write over a file of the user's."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from cosyvoice_vllm.batch import results
from cosyvoice_vllm.batch.archive import Archive
from cosyvoice_vllm.batch.jobs import Recipe
from cosyvoice_vllm.batch.manifest import Manifest
from cosyvoice_vllm.batch.rows import Rows
from cosyvoice_vllm.core.errors import InvalidRequestError


def clips_of(rows: Rows) -> set[Path]:
    """Return the reference clips that rows name."""
    return {row.options["reference_audio"] for row in rows if "reference_audio" in row.options}


def check_targets(targets: Iterable[Path], in_use: Iterable[Path], new_folder: Path | None) -> None:
    """Refuse a file that the run needs, writes twice or cannot write. It creates `new_folder`."""
    taken = set(map(_identity, in_use))
    for path in targets:
        parent = path.absolute().parent
        is_coming = new_folder is not None and new_folder.absolute().is_relative_to(parent)
        if path.is_dir() or not (parent.is_dir() or is_coming):
            problem = "it is a folder, or in a missing one"
        elif parent.is_dir() and not os.access(parent, os.W_OK):
            problem = "its folder is read-only"
        elif _identity(path) in taken:
            problem = "this run uses it for something else"
        else:
            taken.add(_identity(path))
            continue
        raise InvalidRequestError(f"{path} cannot be written: {problem}.")


def check_row_files(
    rows: Rows, recipe: Recipe, manifest: Manifest, in_use: Iterable[Path], may_overwrite: bool
) -> None:
    """Refuse rows that would replace a file that the run needs, or one that no run has made."""
    taken = {_identity(path): path for path in in_use}
    unknown = []
    for row in rows:
        entry = manifest.result(row.id)
        known = results.file_names(entry) if entry else []
        for name in () if row.error else filter(None, recipe.file_names(row)):
            if path := taken.get(_identity(manifest.folder / name)):
                raise InvalidRequestError(
                    f"{rows.path}, {row.place}: {path} would be overwritten by this row, but "
                    "this run uses it for something else. Use another --out-dir or id."
                )
            if name not in known and os.path.lexists(manifest.folder / name):
                unknown.append(manifest.folder / name)
    if not may_overwrite:
        refuse_unknown(Archive(manifest).lacking(unknown))


def finished_namesakes(paths: Iterable[Path], manifest: Manifest) -> list[Path]:
    """Return the finished rows' files that are named like these, of this list or an earlier one."""
    entries = filter(None, (manifest.result(path.stem) for path in paths))
    whole = (entry for entry in entries if results.is_whole(entry, manifest.folder))
    return [manifest.folder / name for entry in whole for name in results.file_names(entry)]


def refuse_unknown(paths: Sequence[Path]) -> None:
    """Refuse to replace these files, if there are any."""
    if paths:
        others = f" (and {len(paths) - 1} more)" if len(paths) > 1 else ""
        raise InvalidRequestError(
            f"{paths[0]}{others} would be overwritten, but is not a file as this command left "
            "it. Move it away, write to another folder, or give --overwrite."
        )


def _identity(path: Path) -> object:
    """Return a value that is equal for two names of one file, through links or in another case."""
    try:
        status = path.stat()
    except ValueError:  # no file can have this name
        return path
    except OSError:
        return os.path.realpath(path).casefold()
    return status.st_dev, status.st_ino
