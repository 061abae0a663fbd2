"""Folders that are made once and kept. Deleting the cache only costs time."""

import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError

from cosyvoice_vllm.core.errors import ConfigurationError


def cache_dir() -> Path:
    if chosen := os.environ.get("COSYVOICE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cosyvoice-vllm"


def cached_folder(name: str, write: Callable[[Path], None], files: Sequence[str]) -> Path:
    """Return a cached folder, which `write` fills with `files` once. None is seen half written."""
    target = cache_dir().absolute() / name

    def is_whole() -> bool:
        return all((target / file).is_file() for file in files)

    if is_whole():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(target.with_suffix(".lock")):
            if not is_whole():
                _replace(target, write)
    except (OSError, SafetensorError) as error:
        raise ConfigurationError(
            f"The cache {target.parent} cannot be written ({error}): set COSYVOICE_CACHE_DIR."
        ) from error
    return target


def _replace(target: Path, write: Callable[[Path], None]) -> None:
    partial = target.with_suffix(".partial")
    for leftover in (partial, target):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir()
    write(partial)
    for path in partial.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    partial.rename(target)
