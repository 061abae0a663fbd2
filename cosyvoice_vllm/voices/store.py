"""A folder of voices that several processes may share.

Each voice is one file, replaced in one step, so readers take no lock. Writers take one to
make "check the name, then write" a single act.
"""

from __future__ import annotations

import builtins
import hashlib
import logging
import os
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cosyvoice_vllm.core.caller import DEFAULT_CALLER, Caller
from cosyvoice_vllm.core.errors import (
    InvalidRequestError,
    VoiceExistsError,
    VoiceNotFoundError,
    VoiceStoreError,
)
from cosyvoice_vllm.core.files import remove_unfinished, write_atomically
from cosyvoice_vllm.core.info import VoiceInfo
from cosyvoice_vllm.voices import names, voice_file
from cosyvoice_vllm.voices.voice_file import Header, NewerFormatError, StoredVoice

logger = logging.getLogger(__name__)

MAX_STORED_VOICES = 10_000
_NUM_SUGGESTED = 10  # of the names that exist, in the error for one that does not
_SUFFIX = ".voice"
_LOCK_SECONDS = 60


class VoiceStore:
    """The voices in one folder, which the first write creates. It needs no model."""

    def __init__(self, voice_dir: Path) -> None:
        self.folder = Path(voice_dir)
        self._private: dict[str, VoiceStore] = {}
        self._listing = threading.Lock()
        self._sound: dict[tuple[str, Hashable], Header] = {}  # of the latest listing, by stamp
        with self._explained("read"):
            if self.folder.exists() and not self.folder.is_dir():
                raise VoiceStoreError(f"the voice folder {self.folder} is a file, not a folder")

    def private_store(self, caller: str) -> VoiceStore:
        """Return the store of one caller's own voices, in the subfolder callers/NAME."""
        if caller not in self._private:
            self._private.setdefault(caller, VoiceStore(self.folder / "callers" / caller))
        return self._private[caller]

    def list(self) -> builtins.list[VoiceInfo]:
        """Describe the voices, sorted by name."""
        return [header.info for header in self.headers()]

    def headers(self) -> builtins.list[Header]:
        """Return the voices' headers, sorted by name. An unreadable file is logged and left out.

        Each file is read whole, but only once for each time that it changes.
        """
        with self._listing, self._explained("read"):
            sound = {}
            for file in self._file_names():
                if (stamp := _stamp(f"{self.folder}/{file}")) is None:  # a Path would be slow
                    continue
                known = self._sound.get((file, stamp))
                if header := known or self._header(self.folder / file, verify=True):
                    sound[file, stamp] = header
            self._sound = sound
        return sorted(sound.values(), key=lambda header: header.info.name)

    def stamp(self, name: str) -> Hashable | None:
        """Return a value that changes whenever the voice does, or None if there is no voice."""
        with self._explained("read"):
            return _stamp(self._path(name))

    def some_names(self) -> tuple[builtins.list[str], int]:
        """Return a few of the names and the number of the others, reading only those few files."""
        files = self._file_names()
        few = (self._header(self.folder / file) for file in files[:_NUM_SUGGESTED])
        return [header.info.name for header in few if header], len(files[_NUM_SUGGESTED:])

    def read(self, name: str) -> StoredVoice:
        """Read a whole voice."""
        path = self._path(name)
        try:
            stored = voice_file.read_voice(path)
        except FileNotFoundError:
            raise not_found(name, [self]) from None
        self._check_place(stored.name, path)
        return stored

    def check_writable(self, wanted: Sequence[str], *, replace: bool) -> None:
        """Refuse names whose voices may not be overwritten, or that would overfill the folder."""
        for name in map(names.checked, wanted):
            if self.stamp(name) is not None:
                self._refuse_newer(name)
                if not replace:
                    raise VoiceExistsError(
                        f"the voice {name!r} exists; remove it, or ask to replace it"
                    )
        present = self._file_names()  # replacing one of these takes no room
        new = {self._path(name).name for name in wanted}.difference(present)
        if new and len(present) + len(new) > MAX_STORED_VOICES:
            raise InvalidRequestError(
                f"the voice folder holds {len(present):,} voices, and the limit is "
                f"{MAX_STORED_VOICES:,}; remove some first"
            )

    def write(
        self, voices: Sequence[StoredVoice], *, replace: bool = False, by: Caller = DEFAULT_CALLER
    ) -> None:
        """Store the voices, or none of them if any name is refused, and log who did it."""
        with self._locked():
            self.check_writable([stored.name for stored in voices], replace=replace)
            remove_unfinished(self.folder)
            for stored in voices:
                change = "added" if self.stamp(stored.name) is None else "replaced"
                write_atomically(self._path(stored.name), voice_file.serialize(stored))
                _log_change(stored.name, change, by)

    def remove(self, name: str, by: Caller = DEFAULT_CALLER) -> None:
        """Delete a voice, and log who did it."""
        if self.stamp(name) is None:
            raise not_found(name, [self])
        with self._locked():
            self._refuse_newer(name)
            try:
                self._path(name).unlink()
            except FileNotFoundError:
                raise not_found(name, [self]) from None
        _log_change(name, "removed", by)

    def _file_names(self) -> builtins.list[str]:
        with self._explained("read"):
            entries = os.listdir(self.folder) if self.folder.exists() else []  # noqa: PTH208
        return [entry for entry in entries if entry.endswith(_SUFFIX)]

    def _header(self, path: Path, *, verify: bool = False) -> Header | None:
        try:
            header = voice_file.read_header(path, verify=verify)
            self._check_place(header.info.name, path)
        except FileNotFoundError:
            return None
        except VoiceStoreError as error:
            logger.warning("Not listed: %s", error)
            return None
        return header

    def _path(self, name: str) -> Path:
        digest = hashlib.sha256(names.canonical(name).encode(errors="surrogatepass"))
        return self.folder / (digest.hexdigest()[:32] + _SUFFIX)

    def _check_place(self, name: str, path: Path) -> None:
        if (proper := self._path(name)) != path:
            raise VoiceStoreError(
                f"the voice file {path} holds {name!r}, so it must be named {proper.name}"
            )

    def _refuse_newer(self, name: str) -> None:
        try:
            voice_file.read_header(self._path(name))
        except NewerFormatError:
            raise
        except (VoiceStoreError, FileNotFoundError):
            return  # replacing or removing is how a damaged voice is cured

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._explained("written"):
            make_closed_folder(self.folder)
            try:
                with FileLock(self.folder / ".lock", timeout=_LOCK_SECONDS):
                    yield
            except Timeout as error:
                raise VoiceStoreError(
                    f"another process has kept {self.folder} locked for {_LOCK_SECONDS} s"
                ) from error

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise VoiceStoreError(
                f"the voice folder {self.folder} cannot be {verb}: {error.strerror}"
            ) from error


def not_found(
    name: str, stores: Iterable[VoiceStore], built_in: Sequence[str] = ()
) -> VoiceNotFoundError:
    """Return the error for an unknown name, which suggests some of the names that exist."""
    samples = [store.some_names() for store in stores]
    stored = {known for few, _ in samples for known in few}.difference(built_in)
    existing = [*built_in, *sorted(stored)]
    listed = ", ".join(map(repr, existing[:_NUM_SUGGESTED])) or "none"
    if num_unlisted := len(existing[_NUM_SUGGESTED:]) + sum(more for _, more in samples):
        listed += f" and {num_unlisted} more"
    shown = name[: names.MAX_LENGTH]
    return VoiceNotFoundError(f"there is no voice {shown!r}; the voices are: {listed}")


def make_closed_folder(folder: Path) -> None:
    """Create a folder and its missing parents, closed to the machine's other users."""
    if not folder.parent.exists():
        make_closed_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def _log_change(name: str, change: str, caller: Caller) -> None:
    trace = f" trace={caller.trace!r}" if caller.trace else ""
    logger.info("voice=%r change=%s caller=%s%s", name, change, caller.name, trace)


def _stamp(path: str | Path) -> Hashable | None:
    try:
        status = os.stat(path)  # noqa: PTH116
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
