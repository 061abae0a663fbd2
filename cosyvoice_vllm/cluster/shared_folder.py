"""Finds a node whose voice folder has the right path but is a different folder."""

import logging
import uuid
from contextlib import suppress
from pathlib import Path

from cosyvoice_vllm.core.errors import ConfigurationError
from cosyvoice_vllm.core.files import write_atomically
from cosyvoice_vllm.voices.store import make_closed_folder

_log = logging.getLogger(__name__)
_MARK = ".folder-id"


def mark_folder(folder: Path) -> bytes | None:
    """The folder's lasting id, or None if it has none and is read-only."""
    path = folder / _MARK
    try:
        if not path.exists():
            make_closed_folder(folder)
            write_atomically(path, uuid.uuid4().hex.encode())
        return path.read_bytes()
    except OSError as error:
        _log.warning("Cannot check that all replicas share %s: %s", folder, error.strerror)
        return None


def check_folder(folder: Path, mark: bytes) -> None:
    with suppress(FileNotFoundError):
        if (folder / _MARK).read_bytes() == mark:
            return
    raise ConfigurationError(
        f"The voice folder {folder} on this node is not the one that the application was built "
        "with. Mount one shared folder at that path on every node."
    )
