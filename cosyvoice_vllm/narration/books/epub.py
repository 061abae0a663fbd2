"""Reads EPUB 2 and 3: the spine gives the order, and the table of contents the chapters."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cosyvoice_vllm.narration.books import signs
from cosyvoice_vllm.narration.books.archive import Archive, open_archive
from cosyvoice_vllm.narration.books.html_text import (
    Element,
    HtmlReader,
    Place,
    resolve,
    text_of,
    types_of,
)
from cosyvoice_vllm.narration.books.parts import MAX_COVER_BYTES, Block, Details, Kind

_log = logging.getLogger(__name__)
_CHAPTER_DEPTH = 2  # deeper entries of the contents count only if they are plainly chapters
_MATTER = {"cover", "titlepage", "copyrightpage", "dedication", "toc", "colophon", "index", "notes"}


@dataclass(frozen=True)
class _Link:
    """An entry of the table of contents, or a landmark, whose `title` is its type."""

    place: Place
    title: str
    depth: int = 1


def read_epub(path: Path, encoding: str | None) -> tuple[Details, list[Block]]:
    with open_archive(path, encoding) as archive:
        package = _Package(archive)
        spine = package.spine()
        archive.check_text_size(spine)
        contents, landmarks = package.navigation()
        contents = [link for link in contents if link.title and link.place[0] in spine]
        matter = _matter(spine, contents, landmarks)
        reader = HtmlReader(_chapters(contents))
        for name in spine:
            reader.blocks.append(Block(Kind.DOCUMENT))
            reader.read(archive.html(name), name, matter.get(name, ""))
        return package.details(), reader.blocks


class _Package:
    """The OPF file."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        entry = archive.xml("META-INF/container.xml").find(".//{*}rootfile[@full-path]")
        if entry is None:
            raise archive.damaged("its container.xml names no package")
        self._name = resolve(entry.get("full-path", ""), "")[0]
        self._root = archive.xml(self._name)
        self._items = {item.get("id"): item for item in self._root.iterfind("{*}manifest/{*}item")}

    def spine(self) -> list[str]:
        """The documents in reading order, without those that stand outside it, such as notes."""
        names = []
        for entry in self._root.iterfind("{*}spine/{*}itemref"):
            if (item := self._items.get(entry.get("idref"))) is None:
                raise self._archive.damaged(f"its spine names {entry.get('idref')!r}, and no file")
            is_text = not item.get("media-type", "").startswith("image/")
            if is_text and entry.get("linear") != "no":
                names.append(self._file(item))
        return list(dict.fromkeys(names))

    def navigation(self) -> tuple[list[_Link], list[_Link]]:
        """The table of contents and the landmarks, from EPUB 3's files or else from EPUB 2's."""
        contents: list[_Link] = []
        landmarks = [
            _Link(resolve(entry.get("href", ""), self._name), entry.get("type", ""))
            for entry in self._root.iterfind("{*}guide/{*}reference")
        ]
        if name := self._find("properties", "nav"):
            landmarks.append(_Link((name, ""), "toc"))
            for nav in self._archive.html(name).iter("nav"):
                if "landmarks" in types_of(nav):
                    landmarks += _landmarks(nav, name)
                elif not contents and types_of(nav) & {"toc"} == types_of(nav) - {"directory"}:
                    contents = list(_nav_links(nav, name))
        if not contents and (name := self._find("media-type", "application/x-dtbncx+xml")):
            contents = list(_ncx_links(self._archive.xml(name), name))
        return contents, landmarks

    def details(self) -> Details:
        roles = {
            meta.get("refines", "")[1:]: text_of(meta)
            for meta in self._root.iterfind(".//{*}meta[@property='role']")
        }
        creators = list(self._root.iterfind(".//{*}creator"))
        authors = [own for own in creators if _role(own, roles) == "aut"] or creators
        return Details(
            title=text_of(self._root.find(".//{*}title")),
            author=", ".join(map(text_of, authors)),
            language=text_of(self._root.find(".//{*}language")),
            cover=self._cover(),
        )

    def _cover(self) -> bytes:
        name = self._find("properties", "cover-image")
        meta = self._root.find(".//{*}meta[@name='cover']")
        if not name and meta is not None and meta.get("content") in self._items:
            name = self._file(self._items[meta.get("content")])
        if name and (name not in self._archive or self._archive.size(name) > MAX_COVER_BYTES):
            _log.warning("The cover %s is missing or too large, and is left out.", name)
            return b""
        return self._archive.read(name) if name else b""

    def _find(self, attribute: str, value: str) -> str:
        items = (item for item in self._items.values() if value in item.get(attribute, "").split())
        return next(map(self._file, items), "")

    def _file(self, item: Element) -> str:
        return resolve(item.get("href", ""), self._name)[0]


def _role(creator: Element, roles: dict[str, str]) -> str:
    own = creator.get("{http://www.idpf.org/2007/opf}role")
    return own or roles.get(creator.get("id", "-"), "aut")


def _nav_links(nav: Element, name: str) -> Iterator[_Link]:
    for link in nav.iterfind(".//a[@href]"):
        depth = sum(item.find("a") is not None for item in link.iterancestors("li"))
        yield _Link(resolve(link.get("href", ""), name), text_of(link), depth)


def _landmarks(nav: Element, name: str) -> Iterator[_Link]:
    for link in nav.iterfind(".//a[@href]"):
        yield from (_Link(resolve(link.get("href", ""), name), kind) for kind in types_of(link))


def _ncx_links(root: Element, name: str) -> Iterator[_Link]:
    for point in root.iterfind(".//{*}navPoint"):
        if (content := point.find("{*}content")) is not None:
            depth = 1 + len(list(point.iterancestors("{*}navPoint")))
            title = text_of(point.find("{*}navLabel"))
            yield _Link(resolve(content.get("src", ""), name), title, depth)


def _chapters(contents: list[_Link]) -> dict[Place, str]:
    """Of two entries for one place, the inner one gives the title."""
    chapters = {}
    documents = set()
    outer: list[_Link] = []
    for link in contents:
        while outer and outer[-1].depth >= link.depth:
            outer.pop()
        if _is_chapter(link, outer, is_in_new_file=link.place[0] not in documents):
            chapters[link.place] = link.title
        documents.add(link.place[0])
        outer.append(link)
    return chapters


def _is_chapter(link: _Link, outer: list[_Link], *, is_in_new_file: bool) -> bool:
    """What lies within a chapter or a numbered story is only a section of it."""
    if signs.chapter_label(link.title):
        return True
    labels = (signs.chapter_label(own.title) for own in outer)
    if any(label and not signs.PART.match(label) for label in labels):
        return False
    is_in_story = any(signs.opening_number(own.title) for own in outer)
    return is_in_new_file or (link.depth <= _CHAPTER_DEPTH and not is_in_story)


def _matter(spine: list[str], contents: list[_Link], landmarks: list[_Link]) -> dict[str, str]:
    """The documents that the landmarks show to be front or back matter, with what they are."""
    start = next((own.place[0] for own in landmarks if own.title in ("text", "bodymatter")), "")
    matter = dict.fromkeys(spine[: spine.index(start)] if start in spine else [], "front matter")
    for link in landmarks:
        kind = link.title.replace("-", "")
        if kind in _MATTER and not link.place[1] and link.place[0] != start:
            matter[link.place[0]] = kind
    for link in contents:
        is_own = signs.chapter_label(link.title) or signs.OWN_PART.search(link.title)
        if is_own or (link.place[1] and matter.get(link.place[0]) != "front matter"):
            matter.pop(link.place[0], None)
    return matter
