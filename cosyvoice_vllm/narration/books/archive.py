"""The ZIP file of an EPUB or a DOCX, opened within limits."""

import html
import io
import posixpath
import re
import unicodedata
import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

from lxml import etree

from cosyvoice_vllm.core.errors import InvalidRequestError
from cosyvoice_vllm.core.text_files import decode_lines
from cosyvoice_vllm.narration.books.html_source import Element, parse_html
from cosyvoice_vllm.narration.books.html_text import Target, resolve
from cosyvoice_vllm.narration.books.parts import MAX_TEXT_BYTES

MAX_UNPACKED_BYTES = 1 << 30
_ENCRYPTION = "META-INF/encryption.xml"
_FOREIGN_ENTITY = re.compile(rb"&(?!(?:amp|lt|gt|quot|apos|#\w+);)(?:\w{1,32};)?")
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OSError)


class Archive:
    """A book's members, by name. Every fault is an InvalidRequestError that names the book."""

    def __init__(self, path: Path, encoding: str | None, kind: str = "EPUB") -> None:
        self._path = path
        self._kind = kind
        self._encoding = encoding
        self._text_bytes = 0
        try:
            self._file = zipfile.ZipFile(path)
        except _ZIP_ERRORS as error:
            if isinstance(error, OSError) and error.filename:
                raise InvalidRequestError(f"Cannot read {path}: {error.strerror}.") from error
            raise self.damaged("it is not a whole ZIP file") from error
        self.members = {_name(member): member for member in self._file.infolist()}
        self._spellings = defaultdict(list)  # the members that a wrong path or file name may mean
        for name in self.members:
            for key in {_loose(name), _loose(posixpath.basename(name))}:
                self._spellings[key].append(name)
        if sum(member.file_size for member in self._file.infolist()) > MAX_UNPACKED_BYTES:
            raise InvalidRequestError(
                f"{path} unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB."
            )
        self._encrypted: set[str] = set()
        if _ENCRYPTION in self:  # it also lists obfuscated fonts, which do no harm
            listed = self.xml(_ENCRYPTION).iterfind(".//{*}CipherReference")
            self._encrypted = {self.locate(own.get("URI", ""))[0] for own in listed}

    def close(self) -> None:
        self._file.close()

    def __contains__(self, name: str) -> bool:
        return self._find(name) in self.members

    def locate(self, href: str, document: str = "") -> Target:
        """Return the member and the anchor that a link in `document` leads to."""
        name, fragment = resolve(href, document)
        return self._find(name), fragment

    def _find(self, name: str) -> str:
        """Return the member that is meant. Books get its case, Unicode form and folder wrong."""
        meant = self._spellings[_loose(name)] or self._spellings[_loose(posixpath.basename(name))]
        return meant[0] if len(meant) == 1 and name not in self.members else name

    def damaged(self, cause: object) -> InvalidRequestError:
        return InvalidRequestError(f"{self._path} is damaged, or is no {self._kind}: {cause}.")

    def size(self, name: str) -> int:
        """Return a member's unpacked size, or refuse one that cannot be read."""
        if name not in self:
            raise self.damaged(f"it lacks {name}")
        member = self.members[self._find(name)]
        if member.flag_bits & 1 or self._find(name) in self._encrypted:
            raise InvalidRequestError(
                f"{self._path} is encrypted, with DRM or a password. Use a copy that is not."
            )
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise self.damaged(f"{name} is compressed in a way that {self._kind} does not allow")
        return member.file_size

    def check_text_size(self, names: list[str]) -> None:
        if self._text_bytes + sum(map(self.size, names)) > MAX_TEXT_BYTES:
            raise InvalidRequestError(
                f"{self._path} unpacks to more text than the limit, {MAX_TEXT_BYTES >> 20} MiB."
            )

    def read(self, name: str) -> bytes:
        """Return a member's bytes. No more is unpacked than the archive declares."""
        size = self.size(name)
        try:
            with self._file.open(self.members[self._find(name)]) as member:
                return member.read(size + 1)
        except _ZIP_ERRORS as error:
            raise self.damaged(f"{name} cannot be unpacked: {error}") from error

    def xml(self, name: str) -> Element:
        """Parse a member. Slips such as a bare & are forgiven, but a file that is cut is not."""
        data = self._text(name).removeprefix(b"\xef\xbb\xbf").strip(b" \t\r\n")
        if b"\0" not in data[:4]:  # as in UTF-16
            data = _FOREIGN_ENTITY.sub(_as_character_reference, data)
        parser = etree.XMLParser(resolve_entities=False, remove_pis=True, recover=True)
        try:
            root = etree.fromstring(data or b"<empty/>", parser)
        except etree.XMLSyntaxError as error:
            raise self.damaged(f"{name} is not XML: {error.msg}") from error
        faults = [own for own in parser.error_log if own.level_name == "FATAL"]
        if faults and (root is None or not re.search(rb"</\w*:?(?:package|ncx|container)>", data)):
            raise self.damaged(f"{name} is not XML: {faults[0].message.strip()}")
        return root

    def style_sheet(self, name: str) -> str:
        return self._text(name).decode("utf-8-sig", "replace") if name in self else ""

    def html(self, name: str) -> Element:
        place = f"{self._path}, {name}"
        lines = decode_lines(io.BytesIO(self._text(name)), place, self._encoding)
        return parse_html("\n".join(lines), place)

    def _text(self, name: str) -> bytes:
        self.check_text_size([name])
        self._text_bytes += self.size(name)
        return self.read(name)


def _name(member: zipfile.ZipInfo) -> str:
    """Return a member's name, which is UTF-8 even if the packer did not say so."""
    name = member.filename
    if not member.flag_bits & 0x800:
        name = name.encode("cp437", "replace").decode(errors="replace")
    return name.replace("\\", "/")


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name.replace("\\", "/")).lower()


def _as_character_reference(entity: re.Match[bytes]) -> bytes:
    text = html.escape(html.unescape(entity[0].decode()))
    return text.encode("ascii", "xmlcharrefreplace")
