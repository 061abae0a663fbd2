"""Writing files so that a reader, or a crash, never sees half of one."""

import errno
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_atomically(path: Path, data: bytes) -> None:
    with open_atomically(path) as file:
        file.write(data)


@contextmanager
def open_atomically(path: Path) -> Iterator[BinaryIO]:
    """Open a new file, which takes the place of `path` if the block ends without an error."""
    temporary = temporary_path(path.parent)
    try:
        with temporary.open("x+b") as file:
            with suppress(OSError):  # some network file systems have no locks
                _lock(file)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        raise
    finally:
        temporary.unlink(missing_ok=True)


def temporary_path(folder: Path) -> Path:
    """Return a new hidden name of the kind that `remove_unfinished` clears away."""
    return folder / f".{uuid.uuid4().hex}.tmp"


def remove_unfinished(folder: Path) -> None:
    """Delete what killed writers left. A file that `open_atomically` still has open stays."""
    for path in folder.glob(".*.tmp"):
        if re.fullmatch(r"\.[0-9a-f]{32}\.tmp", path.name):
            with suppress(OSError):
                with path.open("r+b") as file:
                    _lock(file)
                path.unlink()


def _lock(file: BinaryIO) -> None:
    """Lock an open file. Windows needs no lock, since it refuses to delete one."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
