"""The ZIP file of an EPUB, opened within limits."""

import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lxml import etree

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.text_files import decode_lines
from cosyvoice_vllm.narration.books.html_text import Element, parse_html, resolve
from cosyvoice_vllm.narration.books.parts import MAX_TEXT_BYTES

MAX_UNPACKED_BYTES = 1 << 30
_ENCRYPTION = "META-INF/encryption.xml"
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)


class Archive:
    """Every fault is an InvalidRequestError that names the book."""

    def __init__(self, path: Path, file: zipfile.ZipFile, encoding: str | None) -> None:
        self._path = path
        self._file = file
        self._encoding = encoding
        self._text_bytes = 0
        self._members = {_key(member): member for member in file.infolist()}
        if sum(member.file_size for member in file.infolist()) > MAX_UNPACKED_BYTES:
            raise InvalidRequestError(
                f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB."
            )
        self._encrypted: set[str] = set()
        if _ENCRYPTION in self:  # it also lists obfuscated fonts, which do no harm
            listed = self.xml(_ENCRYPTION).iterfind(".//{*}CipherReference")
            self._encrypted = {resolve(own.get("URI", ""), "")[0].lower() for own in listed}

    def __contains__(self, name: str) -> bool:
        return name.lower() in self._members

    def damaged(self, cause: object) -> InvalidRequestError:
        return _damaged(self._path, cause)

    def size(self, name: str) -> int:
        """Of a member that can be read."""
        if name not in self:
            raise self.damaged(f"it lacks {name}")
        member = self._members[name.lower()]
        if member.flag_bits & 1 or name.lower() in self._encrypted:
            raise InvalidRequestError(
                f"{self._path} is encrypted, with DRM or a password. Use a copy that is not."
            )
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.damaged(f"{name} is compressed in a way that EPUB does not allow")
        return member.file_size

    def check_text_size(self, names: list[str]) -> None:
        if self._text_bytes + sum(map(self.size, names)) > MAX_TEXT_BYTES:
            raise InvalidRequestError(
                f"{self._path} unpacks to more text than the limit, {MAX_TEXT_BYTES >> 20} MiB."
            )

    def read(self, name: str) -> bytes:
        """No more is unpacked than the archive declares."""
        size = self.size(name)
        try:
            with self._file.open(self._members[name.lower()]) as member:
                return member.read(size + 1)
        except _ZIP_ERRORS as error:
            raise self.damaged(f"{name} cannot be unpacked: {error}") from error

    def xml(self, name: str) -> Element:
        parser = etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True)
        try:
            return etree.fromstring(self._text(name).lstrip(), parser)
        except etree.XMLSyntaxError as error:
            raise self.damaged(f"{name} is not XML: {error.msg}") from error

    def html(self, name: str) -> Element:
        place = f"{self._path}, {name}"
        lines = decode_lines(io.BytesIO(self._text(name)), place, self._encoding)
        return parse_html("\n".join(lines), place)

    def _text(self, name: str) -> bytes:
        self.check_text_size([name])
        self._text_bytes += self.size(name)
        return self.read(name)


@contextmanager
def open_archive(path: Path, encoding: str | None) -> Iterator[Archive]:
    try:
        raw = path.open("rb")
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {path}: {error.strerror}.") from error
    with raw:
        try:
            file = zipfile.ZipFile(raw)
        except _ZIP_ERRORS as error:
            raise _damaged(path, "it is not a whole ZIP file") from error
        with file:
            yield Archive(path, file, encoding)


def _key(member: zipfile.ZipInfo) -> str:
    """Names are UTF-8, even if the packer did not say so. Books get their case wrong."""
    name = member.filename
    if not member.flag_bits & 0x800:
        name = name.encode("cp437", "replace").decode(errors="replace")
    return name.replace("\\", "/").lower()


def _damaged(path: Path, cause: object) -> InvalidRequestError:
    return InvalidRequestError(f"{path} is damaged, or is no EPUB: {cause}.")
